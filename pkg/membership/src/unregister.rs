//! Taking a Pull cluster out of the federation.

use flotilla_api::names;
use flotilla_link::Route;

use crate::{Error, Progress, Result, Unjoin, apiserver::Apiserver, installation::Installation};

/// The request's namespace is the agent's.
pub async fn unregister(request: &Unjoin, progress: Progress<'_>) -> Result<()> {
    let (hub, name) = (Apiserver::hub(&request.hub)?, &request.name);
    let cluster = hub.cluster(name).await?;
    if cluster.as_ref().is_some_and(|cluster| !cluster.is_pull()) {
        return Err(Error::IsPush(name.clone()));
    }
    let member = request.checked_member(cluster.as_ref(), progress).await?;
    let namespace = request.namespace.as_deref().unwrap_or(names::SYSTEM_NAMESPACE);
    let mut installation = member.as_ref().map(|member| Installation { member, namespace });
    if let Some(found) = &installation
        && !found.is_present_for(name, Some(&hub.hub_id().await?)).await?
    {
        installation = None;
    }
    if cluster.is_none() && installation.is_none() {
        return Err(Error::NotJoined(name.clone()));
    }
    if request.dry_run {
        return request.report_dry_run(&hub, cluster.as_ref(), progress).await;
    }

    // The agent must outlive the Cluster, since it does the withdrawing.
    if let Some(cluster) = &cluster {
        request.delete_cluster(&hub, cluster, progress).await?;
    }
    match (installation, &member) {
        (Some(installation), _) => installation.remove(progress).await?,
        (None, Some(_)) => {
            progress(&format!("the member has no agent in {namespace}; --namespace names another"))
        }
        (None, None) => progress(&format!(
            "the agent stays in the member, without rights; `flotilla unregister {name} --agent-only` removes it"
        )),
    }
    progress(&format!("{name} has left"));
    Ok(())
}

/// Removes just the agent, for a site that has no rights in the hub.
pub async fn remove_agent(
    member: &Route,
    name: &str,
    namespace: &str,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<()> {
    let installation = Installation { member: &Apiserver::member(member)?, namespace };
    if !installation.is_present_for(name, None).await? {
        return Err(Error::NoAgent(namespace.into()));
    }
    if dry_run {
        progress(&format!("the agent of {name} can be removed (dry run: nothing was written)"));
        return Ok(());
    }
    installation.remove(progress).await?;
    progress(&format!("removed the agent of {name}; what it placed stays"));
    Ok(())
}
