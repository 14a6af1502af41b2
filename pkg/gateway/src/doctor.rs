//! `clusters/NAME/doctor`: tests each step of the route from the hub to a member.

use std::time::{Duration, Instant};

use flotilla_link::{
    Body, LinkError,
    cluster_routes::ClusterRoute,
    full,
    relay::{json, read_json},
    tunnel::WALK_PATH,
    walk::{Failure, Walk},
};
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use tokio::time::timeout;

use crate::{
    Caller, Gateway,
    authorize::{Permission, Refusal},
    peers::ToAgent,
};

impl Gateway {
    /// It tells no more than the Ready condition does, so whoever may read the Cluster may ask.
    pub(crate) async fn doctor(
        &self,
        headers: &HeaderMap,
        caller: &Caller,
        cluster: &str,
    ) -> Result<Response<Body>, Refusal> {
        let right = Permission::on_cluster(cluster, "get", "");
        self.upstream.authorize(headers, caller, right).await?;
        let walk = match self.cluster_route(cluster).await? {
            ClusterRoute::Push { link, .. } => link.walk_to_member().await,
            ClusterRoute::Pull { agent: None } => {
                let problem = "no agent has registered, or it was revoked";
                stopped_at("registration", problem, "begin with `flotilla token create`")
            }
            ClusterRoute::Pull { .. } => ask_agent(self.to_agent(cluster).await).await,
            ClusterRoute::Unusable(problem) => {
                let advice = "mend the Cluster or its Secret, or join the cluster again";
                stopped_at("settings", &problem, advice)
            }
        };
        Ok(json(StatusCode::OK, serde_json::json!(walk).to_string()))
    }
}

fn stopped_at(step: &str, problem: &str, advice: &str) -> Walk {
    let mut walk = Walk::default();
    walk.push(step, Duration::ZERO, Some(Failure::new(problem, advice)));
    walk
}

async fn ask_agent(tunnel: Option<ToAgent>) -> Walk {
    const STEP: &str = "agent's tunnel";
    const ADVICE: &str = "check that the agent runs in the member; its log names the hop that fails on its way to the hub";
    let Some(tunnel) = tunnel else {
        return stopped_at(STEP, "the agent has no tunnel open", ADVICE);
    };
    let mut request = Request::new(full(""));
    *request.uri_mut() = Uri::from_static(WALK_PATH);
    let asked = async {
        let reply = tunnel.send(request).await?;
        let unreadable = || LinkError::Refused("the agent's answer is unreadable".into());
        read_json::<Walk>(reply.into_body()).await.ok_or_else(unreadable)
    };
    let (started, limit) = (Instant::now(), tunnel.timeout() * 2);
    let answer = timeout(limit, asked).await.unwrap_or(Err(LinkError::Silence(limit)));
    let mut walk = Walk::default();
    match answer {
        Ok(Walk { steps }) => {
            let theirs = steps.iter().map(|step| step.milliseconds).fold(0, u64::saturating_add);
            walk.push(STEP, started.elapsed().saturating_sub(Duration::from_millis(theirs)), None);
            walk.steps.extend(steps);
        }
        Err(error) => walk.push(STEP, started.elapsed(), Some(Failure::new(error, ADVICE))),
    }
    walk
}
