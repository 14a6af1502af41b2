//! `flotilla promote`: making a member's own object a template, without disturbing it.

mod dependencies;

use anyhow::{Context, Result, bail, ensure};
use flotilla_actions::documents::type_of;
use flotilla_api::{
    ObjectId,
    keys::{annotation, label},
};
use flotilla_control::{Api, Client, Partial, discovery::Catalog};
use flotilla_insight::phrases::named;
use flotilla_link::kubeconfig;
use serde_json::{Value, json};

use super::{Hub, get_object, list_of, policy_for};
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
    terminal::{Format, note, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// The object's type, such as deployment; or TYPE/NAME
    #[arg(value_name = "TYPE")]
    kind: String,
    /// The object's name
    name: Option<String>,
    /// The member that has it
    #[arg(short = 'C', long, value_name = "NAME", value_parser = cluster_name)]
    cluster: String,
    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Make a policy that keeps it in that member
    #[arg(long, go_switch = true)]
    auto_create_policy: bool,
    /// That policy's name [default: the object's, with a hash]
    #[arg(long, value_name = "NAME")]
    policy_name: Option<String>,
    /// Also promote what it refers to in its namespace, and have the policy send those with it
    #[arg(short, long, go_switch = false)]
    dependencies: bool,
    /// Print the template and the policy, and write nothing
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    /// Read the object with this kubeconfig, rather than through the hub
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<std::path::PathBuf>,
    /// The context in that kubeconfig [default: the cluster's name]
    #[arg(long, value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

impl Args {
    fn kind_and_name(&self) -> Result<(&str, &str)> {
        let named = self.name.as_deref().map(|name| (self.kind.as_str(), name));
        named.xor(self.kind.split_once('/')).context("give the object as TYPE NAME or TYPE/NAME")
    }
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    hub.check_exists(&args.cluster).await?;
    let member = Source::connect(&args, &hub).await?;
    let template = template_from(read(&args, &hub, &member).await?);
    let id = ObjectId::of(&template).context("the member's answer is not an object")?;
    let can_leave = flotilla_policy::is_within_reach(&id);
    ensure!(can_leave, "{id} is of a kind or in a namespace that is never propagated");
    ensure!(!is_managed(&template), "a federation already manages {id}");
    let policy = args.auto_create_policy.then(|| policy(&args, &template, &id));
    let needed = match args.dependencies {
        true => dependencies::of(&template, &hub, &member).await?,
        false => Vec::new(),
    };
    let needed = Vec::from_iter(needed.into_iter().map(template_from));
    if let Some(format) = args.output {
        let items = Vec::from_iter(needed.into_iter().chain([template]).chain(policy));
        return format.print(&list_of(&items));
    }

    let catalog = Catalog::fetch(&hub.client).await.context("cannot use the hub")?;
    let templates = api_for(&hub, &catalog, &template)?;
    let namespace = id.namespace.as_deref().unwrap_or_default();
    // With a policy, the hub's object would overwrite the member's.
    if templates.get::<Partial>(namespace, &id.name).await?.is_some() {
        note(format_args!(
            "warning: the hub already has {id}, so nothing was written; edit it or its policy there"
        ));
        return Ok(());
    }
    templates.try_create(&template).await.with_context(|| format!("the hub refuses {id}"))?;
    let mut absent = Vec::new();
    for object in &needed {
        let api = api_for(&hub, &catalog, object)?;
        absent.extend(dependencies::is_absent(&api, object).await?.then_some((api, object)));
    }
    // The policy goes first, so that a second run finishes an interrupted one.
    if let Some(policy) = &policy {
        create_policy(&api_for(&hub, &catalog, policy)?, policy, args.dry_run).await?;
    }
    if args.dry_run {
        say(format_args!("{id} can be promoted (dry run: nothing was written)"));
        return Ok(());
    }
    for (api, object) in absent {
        let created = api.create(object).await;
        created.with_context(|| format!("cannot create a dependency of {id} in the hub"))?;
    }
    templates.create(&template).await.with_context(|| format!("cannot create {id} in the hub"))?;
    say(format_args!("{id} is promoted from {}", args.cluster));
    Ok(())
}

/// The member that has the object.
struct Source {
    client: Client,
    catalog: Catalog,
}

impl Source {
    async fn connect(args: &Args, hub: &Hub) -> Result<Self> {
        let client = match &args.cluster_kubeconfig {
            Some(file) => {
                let context = args.cluster_context.as_deref().unwrap_or(&args.cluster);
                Client::new(&kubeconfig::load(Some(file), Some(context)).await?)?
            }
            None => hub.client.through_proxy(&args.cluster),
        };
        let catalog = Catalog::fetch(&client).await.with_context(|| args.cluster.clone())?;
        Ok(Self { client, catalog })
    }
}

async fn read(args: &Args, hub: &Hub, member: &Source) -> Result<Value> {
    let (cluster, (kind, name)) = (&args.cluster, args.kind_and_name()?);
    let [resource] = member.catalog.resolve(kind)[..] else {
        bail!("{cluster} has no single type named {kind:?}")
    };
    let namespace = args.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let found = member.client.api(resource.clone()).get(namespace, name).await;
    let found = found.with_context(|| cluster.clone())?;
    found.with_context(|| format!("{cluster} has no {}", named(resource, namespace, name)))
}

fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"][label::MANAGED] == "true"
}

fn template_from(mut object: Value) -> Value {
    flotilla_interpreter::prune_for_promotion(&mut object);
    if let Some(Value::Object(metadata)) = object.get_mut("metadata")
        && let Value::Object(annotations) = metadata.entry("annotations").or_insert(json!({}))
    {
        annotations.entry(annotation::CONFLICT_RESOLUTION).or_insert("overwrite".into());
    }
    object
}

fn policy(args: &Args, template: &Value, id: &ObjectId) -> Value {
    let api_version = template["apiVersion"].as_str().unwrap_or_default();
    let mut policy = policy_for(api_version, id, std::slice::from_ref(&args.cluster));
    policy["spec"]["conflictResolution"] = "Overwrite".into();
    policy["spec"]["preserveResourcesOnDeletion"] = true.into();
    if args.dependencies {
        policy["spec"]["propagateDeps"] = true.into();
    }
    if let Some(name) = &args.policy_name {
        policy["metadata"]["name"] = json!(name);
    }
    policy
}

fn api_for(hub: &Hub, catalog: &Catalog, object: &Value) -> Result<Api> {
    let (api_version, kind) = type_of(object);
    let served = catalog.exact(api_version, kind).with_context(|| {
        format!("the hub does not serve {kind} in {api_version}; promote its CRD first")
    })?;
    Ok(hub.client.api(served.resource.clone()))
}

async fn create_policy(api: &Api, policy: &Value, dry_run: bool) -> Result<()> {
    let id = ObjectId::of(policy).context("the policy needs a name")?;
    if let Some(old) = get_object(api, &id).await? {
        let essence = [
            "/spec/resourceSelectors",
            "/spec/placement/clusterAffinity",
            "/spec/preserveResourcesOnDeletion",
        ];
        let is_same = essence.iter().all(|path| old.pointer(path) == policy.pointer(path));
        ensure!(is_same, "the hub has a different {id}; choose another --policy-name");
        return Ok(());
    }
    let created = if dry_run { api.try_create(policy).await } else { api.create(policy).await };
    created.with_context(|| format!("cannot create {id}"))?;
    if !dry_run {
        say(format_args!("{id} created"));
    }
    Ok(())
}
