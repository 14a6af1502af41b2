//! What the gateway adds to a read.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flotilla_control::Client;
use flotilla_link::full;
use http::Request;
use http_body_util::BodyExt;

use crate::{Figures, TestEnv, figures::percentile, progress::Progress};

const SMALL_OBJECT: &str = "/api/v1/namespaces/default";
const READS: usize = 2000;

pub async fn measure(env: &TestEnv) -> Result<Figures> {
    let mut figures = Figures::default();
    let ways = [(&env.apiserver, SMALL_OBJECT), (&env.gateway, SMALL_OBJECT)];
    let ([direct, relayed], _) = medians("reading", READS, ways).await?;
    figures.add_time("a read from the apiserver, median", direct);
    figures.add_time("added by the gateway", relayed.saturating_sub(direct));

    Ok(figures)
}

/// The median time of a GET over each connection, and its size. They are measured in random order,
/// so that neither is always the one that meets a garbage collection.
pub(crate) async fn medians(
    what: &str,
    rounds: usize,
    ways: [(&Client, &str); 2],
) -> Result<([Duration; 2], usize)> {
    let (mut progress, mut times, mut bytes) =
        (Progress::new(what, rounds), [Vec::new(), Vec::new()], 0);
    for round in 1..=rounds {
        let first = fastrand::usize(..2);
        for index in [first, 1 - first] {
            let (client, path) = ways[index];
            let began = Instant::now();
            let mut response = client.link().send(Request::get(path).body(full(""))?).await?;
            ensure!(response.status().is_success(), "{path} answered {}", response.status());
            bytes = 0;
            while let Some(frame) = response.frame().await {
                bytes += frame?.data_ref().map_or(0, |data| data.len());
            }
            times[index].push(began.elapsed());
        }
        progress.set(round);
    }
    Ok((times.map(|mut times| percentile(&mut times, 50)), bytes))
}
