//! Finding objects by a part of a name, a label or an image. It needs no registry.

use std::collections::BTreeSet;

use flotilla_api::search::{Match, Matches, TextQuery};
use flotilla_link::relay;
use http::StatusCode;
use regex::RegexBuilder;
use serde_json::json;

use crate::{
    Reply, Result, Search, User, bad_request,
    cached::off_thread,
    members::{Target, target},
    omissions::Omissions,
};

const USUAL_RESOURCES: &str = "deployments.apps,statefulsets.apps,daemonsets.apps,cronjobs.batch,jobs.batch,pods,services,ingresses.networking.k8s.io";
const DEFAULT_LIMIT: usize = 500;
const MAX_LIMIT: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1000;

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|word| !word.is_empty())
}

impl Search {
    pub async fn find(&self, user: &User, query: &str) -> Result<Reply> {
        let query: TextQuery = serde_urlencoded::from_str(query).map_err(bad_request)?;
        let text = query.text.trim();
        if text.is_empty() || text.len() > MAX_TEXT_BYTES || text.contains('\n') {
            return Err(bad_request(format!(
                "the text must be one line of 1 to {MAX_TEXT_BYTES} bytes"
            )));
        }
        if query.limit > MAX_LIMIT {
            return Err(bad_request(format!("the limit may be {MAX_LIMIT} at most")));
        }
        let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
        let pattern = pattern.map_err(bad_request)?;
        let mut omissions = Omissions::default();
        let targets = self.text_targets(&query, &mut omissions).await?;
        let stores = self.stores(user, targets, &mut omissions).await;
        let limit = if query.limit == 0 { DEFAULT_LIMIT } else { query.limit };
        let scan = move || {
            let mut matches = Matches::default();
            for (target, store) in &stores {
                store.for_each(&target.namespace, |key, entry| {
                    let Some(found) = pattern.find(&entry.text) else { return };
                    matches.total += 1;
                    if matches.items.len() < limit {
                        let (field, value) = entry.field_at(found.start());
                        matches.items.push(Match {
                            cluster: target.cluster().into(),
                            api_version: target.resource.api_version.clone(),
                            kind: target.resource.kind.clone(),
                            namespace: key.namespace.clone(),
                            name: key.name.clone(),
                            field: field.into(),
                            value: value.into(),
                        });
                    }
                });
            }
            json!(matches).to_string()
        };
        omissions.reply(relay::json(StatusCode::OK, off_thread(scan).await?))
    }

    async fn text_targets(
        &self,
        query: &TextQuery,
        omissions: &mut Omissions,
    ) -> Result<Vec<Target>> {
        let (mut members, named) =
            (self.fleet().await?.members(), BTreeSet::from_iter(words(&query.clusters)));
        if let Some(unknown) =
            named.iter().find(|name| members.iter().all(|own| own.name() != **name))
        {
            return Err(bad_request(format!("no cluster is named {unknown:?}")));
        }
        members.retain(|member| named.is_empty() || named.contains(member.name()));
        let expanded = |word| words(if word == "all" { USUAL_RESOURCES } else { word });
        let asked = Vec::from_iter(words(&query.resources).flat_map(expanded));
        if let Some(unknown) =
            asked.iter().find(|word| members.iter().all(|own| own.resolve(word).is_none()))
        {
            return Err(bad_request(format!("no cluster has a resource named {unknown:?}")));
        }
        let wanted = if asked.is_empty() { words(USUAL_RESOURCES).collect() } else { asked };
        let (namespace, mut targets) = (&query.namespace, Vec::new());
        for member in &members {
            let mut seen = BTreeSet::new();
            let resources = wanted.iter().filter_map(|word| member.resolve(word));
            let resources = resources.filter(|own| seen.insert((own.group(), &own.plural)));
            targets.extend(
                resources.filter_map(|own| target(member, own, namespace, namespace, omissions)),
            );
            // One that has never been reached has told of no kind.
            if seen.is_empty() && !member.is_ready() {
                omissions.add_unready(member.name());
            }
        }
        Ok(targets)
    }
}
