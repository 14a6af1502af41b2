//! `flotilla explain`: why an object is, or is not, in each cluster.

mod tree;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use flotilla_insight::explain::{Report, explain};

use super::{Hub, kubectl};
use crate::terminal::{Format, say};

#[derive(clap::Args)]
#[command(
    override_usage = "flotilla explain KIND/NAME [OPTIONS]\n       flotilla explain TYPE[.FIELD] [KUBECTL_ARGS]",
    mut_arg("for_kubectl", |arg| arg.value_name("WHAT").help("An object, such as deploy/web; or a type, for `kubectl explain`"))
)]
pub struct Args {
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<String>,
    #[command(flatten)]
    rest: kubectl::Args,
}

pub async fn run(Args { namespace, output, mut rest }: Args) -> Result<()> {
    let words =
        Vec::from_iter(rest.for_kubectl.iter().map(|word| word.to_string_lossy().into_owned()));
    let is_flag = |word: &str| word.starts_with('-');
    let object = words.first().filter(|word| !is_flag(word)).and_then(|word| word.split_once('/'));
    let (kind, name) = match &words[..] {
        [_] if let Some(object) = object => object,
        [_, other, ..] if object.is_some() => {
            bail!("explain takes one object, and does not know {other:?}")
        }
        [kind, name] if !is_flag(kind) && !is_flag(name) => (kind.as_str(), name.as_str()),
        _ => {
            rest.for_kubectl.extend(output.map(|format| format!("--output={format}").into()));
            return kubectl::run("explain", rest).await;
        }
    };
    ensure!(
        rest.cluster.is_none(),
        "an object is explained for all clusters at once; leave out -C"
    );
    let format = output.map(|name| Format::from_str(&name, false)).transpose();
    let format = format.ok().context("--output takes json or yaml")?;

    let hub = Hub::connect(&rest.hub).await?;
    let namespace = namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let explanation = explain(hub.reader().await?, kind, namespace, name).await?;
    match (format, &explanation) {
        (Some(format), _) => format.print(&explanation)?,
        (None, Report::Template(template)) => say(tree::of(template).to_string().trim_end()),
        (None, Report::Policy(policy)) => say(tree::of_policy(policy).to_string().trim_end()),
    }
    Ok(())
}
