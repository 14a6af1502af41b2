//! The console's pages in Chromium, over a large fleet.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flotilla_api::{Cluster, PropagationPolicy, RolloutPolicy};
use flotilla_browser::Browser;
use flotilla_local::process;
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
    time::sleep,
};

use crate::{
    Figures, Requests, TestEnv,
    figures::percentile,
    manifests::{create_all, deployment, policy},
    process::Usage,
    progress::idle,
    scale::{self, NAMESPACE, Size, cluster},
    test_env::run,
};

const TEAM: &str = "team";
const TEAM_WORKLOADS: usize = 100;
const QUIET: Duration = Duration::from_secs(4);
const CHANGES: usize = 10;
/// The console's watches end within this, once its last page has closed.
const LINGER_SECONDS: usize = 90;

/// Resolves after the first frame in which a part of the page has a text, or no longer has it.
const UNTIL: &str = "const [selector, text, isWanted] = arguments;
    const holds = () => document.querySelector(selector)?.innerText.includes(text) === isWanted;
    return new Promise(resolve => {
        const check = () => holds() && (observer.disconnect(), requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))));
        const observer = new MutationObserver(check);
        observer.observe(document.body, {subtree: true, childList: true, characterData: true});
        check();
    })";

/// A running `flotilla console`.
struct Console {
    process: Child,
    url: String,
    _output: Lines<BufReader<ChildStdout>>,
}

impl Console {
    /// Also signs the browser in, on a page that lists nothing.
    async fn start(env: &TestEnv, browser: &Browser, arguments: &str) -> Result<Self> {
        let mut command = env.command(&format!("console {arguments}"));
        command.stdout(Stdio::piped());
        let mut process = process::spawn(command).await?;
        let mut output = BufReader::new(process.stdout.take().context("no output")?).lines();
        loop {
            let line = output.next_line().await?.context("the console printed no link")?;
            if let Some((url, code)) = line.trim().split_once('?') {
                browser.open(&format!("{url}search?{code}")).await?;
                return Ok(Self { process, url: url.into(), _output: output });
            }
        }
    }

    fn usage(&self) -> Result<Usage> {
        Usage::of(&[self.process.id().context("the console has ended")?])
    }

    /// The time from the start of the navigation until nothing on the page is loading.
    async fn load(&self, browser: &Browser, page: &str) -> Result<Duration> {
        browser.open("about:blank").await?;
        browser.open(&format!("{}{page}", self.url)).await?;
        let shown = browser.run(UNTIL, json!(["main", "Loading", false])).await?;
        let failure = "return document.querySelector('.notice.bad:not([hidden])')?.innerText";
        if let Value::String(failure) = browser.run(failure, json!([])).await? {
            anyhow::bail!("the page {page} failed: {failure}");
        }
        Ok(Duration::from_secs_f64(shown.as_f64().context("the page gave no time")? / 1000.0))
    }

    /// Opens each page in turn, twice. The very first finds no watch running.
    async fn tour(
        &self,
        browser: &Browser,
        user: &str,
        pages: &[(&str, String)],
        figures: &mut Figures,
    ) -> Result<()> {
        let mut first = Vec::new();
        for (_, page) in pages {
            first.push(self.load(browser, page).await?);
        }
        for ((name, page), first) in pages.iter().zip(first) {
            // A page that has just been closed would still be rendered.
            sleep(QUIET).await;
            let again = self.load(browser, page).await?;
            figures.add(
                &format!("{user}, {name}: first visit, and again"),
                format_args!("{first:.2?}, {again:.2?}"),
            );
        }
        Ok(())
    }
}

fn pages(namespace: &str) -> Vec<(&'static str, String)> {
    vec![
        ("overview", String::new()),
        ("cluster", format!("clusters/{}", cluster(0))),
        ("workloads", "workloads".into()),
        ("workload", format!("workloads/{namespace}/deployment.apps/app-0")),
        ("rollout", format!("rollouts/{namespace}/app-0")),
        ("plan", "plan".into()),
        ("teams", "teams".into()),
        ("search", "search?text=app-42".into()),
    ]
}

/// A Tenant on the first group of clusters, and a rollout policy for it and for the large namespace.
async fn add_team(env: &TestEnv) -> Result<()> {
    let hub = &env.apiserver;
    run(&mut env.command(&format!(
        "tenant create {TEAM} --group={TEAM} --selector=group=0 --quota=cpu=100"
    )))
    .await?;
    hub.of::<PropagationPolicy>().create(&policy(TEAM, "all", json!({}), json!({}))).await?;
    let workloads = (0..TEAM_WORKLOADS).map(|index| deployment(TEAM, &format!("app-{index}")));
    create_all(&hub.of::<Deployment>(), workloads).await?;
    let selector = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app-0"});
    let rollout = |namespace| json!({"metadata": {"namespace": namespace, "name": "app-0"}, "spec": {"resourceSelectors": [selector]}});
    create_all(&hub.of::<RolloutPolicy>(), [NAMESPACE, TEAM].map(rollout).into_iter()).await?;
    Requests::at_rest(hub, QUIET).await.map(drop)
}

/// From just before a Cluster is labelled until the overview offers that label.
async fn time_changes(env: &TestEnv, browser: &Browser) -> Result<Vec<Duration>> {
    let (mut times, target) =
        (Vec::new(), ObjectMeta { name: Some(cluster(9)), ..ObjectMeta::default() });
    for number in 0..CHANGES {
        let (label, began) = (format!("change-{number}"), Instant::now());
        env.apiserver
            .of::<Cluster>()
            .patch(&target, json!({"metadata": {"labels": {&label: "yes"}}}))
            .await?;
        browser.run(UNTIL, json!(["#fleet", label, true])).await?;
        times.push(began.elapsed());
    }
    Ok(times)
}

pub async fn measure(env: &mut TestEnv, size: Size) -> Result<Figures> {
    let _fleet = scale::filled_fleet(env, size).await?;
    add_team(env).await?;
    let (mut figures, browser) = (Figures::default(), Browser::start().await?);
    browser.resize(1440, 900).await?;
    let team = Console::start(env, &browser, &format!("--as=ada --as-group={TEAM}")).await?;
    team.tour(&browser, "team", &pages(TEAM), &mut figures).await?;
    drop(team);

    let console = Console::start(env, &browser, "").await?;
    console.tour(&browser, "administrator", &pages(NAMESPACE), &mut figures).await?;
    figures.add_memory("memory with all pages visited", console.usage()?.resident);
    console.load(&browser, "").await?;
    let mut changes = time_changes(env, &browser).await?;
    figures.add_time("a change appears: median", percentile(&mut changes, 50));
    figures.add_time("a change appears: slowest", percentile(&mut changes, 99));

    for state in ["the overview open", "no page open"] {
        if state == "no page open" {
            browser.open("about:blank").await?;
            idle("letting the watches end", LINGER_SECONDS).await;
        }
        let (before, began) = (console.usage()?.cpu, Instant::now());
        idle(state, size.idle as usize).await;
        let share = (console.usage()?.cpu - before).div_duration_f64(began.elapsed());
        figures.add(&format!("CPU with {state}"), format_args!("{:.2}% of a core", share * 100.0));
    }
    Ok(figures)
}
