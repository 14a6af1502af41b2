//! One container's log, as it is written.

use flotilla_insight::{
    logs::{self, MAX_LINES},
    phrases::shell_word,
    pods,
};
use maud::{Markup, html};

use super::{Focus, Subject};
use crate::{
    context::Context,
    error::{Error, Result},
    urls,
    widgets::{command, empty, select},
};

fn options<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<(String, String)> {
    names.into_iter().map(|name| (name.clone(), name.clone())).collect()
}

pub async fn follow(context: Context, subject: Subject) -> Result<Markup> {
    let ((id, template), Focus { pod, container, .. }) =
        (subject.find(&context).await?, &subject.focus);
    let Some(query) = pods::query(&template) else { return Ok(empty("This kind has no Pods.")) };
    let mut clusters = subject.clusters(&context, &id).await?;
    let Some(cluster) = clusters.first().cloned() else { return Ok(empty("It is in no cluster.")) };
    clusters.sort();
    let (reader, mut choices) = (
        context.reader().await?,
        vec![select("Cluster", "cluster", &cluster, &options(&clusters))],
    );
    let log = async {
        let pods = pods::list(&reader, &cluster, &query).await?;
        let Some(pod) = pods.iter().find(|own| own.name == *pod).or(pods.first()) else {
            return Ok(empty(html! { "It has no Pod in " (cluster) "." }));
        };
        let container =
            pod.containers.iter().find(|own| *own == container).or(pod.containers.first());
        let container = container.map_or("", String::as_str);
        choices.push(select("Pod", "pod", &pod.name, &options(pods.iter().map(|own| &own.name))));
        choices.push(select("Container", "container", container, &options(&pod.containers)));
        let member = context.hub().through_proxy(&cluster);
        let lines =
            logs::tail(&context.subscriptions, member, &query.namespace, &pod.name, container)
                .await?;
        let [pod, container] = [&pod.name, container].map(shell_word);
        Ok::<_, Error>(html! {
            @if lines.is_empty() { (empty("It has written nothing yet.")) } @else {
                .log tabindex="0" role="group" aria-label={ "The last " (MAX_LINES) " lines" } { pre { @for line in &lines { (line) "\n" } } }
            }
            (command(format!("flotilla logs -f -C {cluster} -n {} -c {container} pod/{pod}", query.namespace)))
        })
    };
    // The choices stay, so that a member which fails can be left for another.
    let log = log.await.unwrap_or_else(|error| html! { (error) });
    Ok(html! {
        form .filters action={ (urls::object(&id)) "#logs" } { @for choice in choices { (choice) } button .button { "Show" } }
        (log)
    })
}
