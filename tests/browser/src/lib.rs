//! Headless Chromium, driven over WebDriver. Internal to Flotilla.
//!
//! It can resolve no name, so nothing that it does leaves loopback.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use flotilla_link::{Link, Route, full};
use flotilla_local::{ports, process};
use http::Request;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

const MISSING: &str = "this needs Chromium; on Debian: apt install chromium chromium-driver";
const POLL: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(150);
/// WebDriver's name for an element's ID.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Chromium then ends with its driver.
    "--remote-debugging-pipe",
];

pub struct Browser {
    driver: Link,
    session: String,
    _process: Child,
    _profile: TempDir,
}

async fn post(driver: &Link, path: &str, parameters: &Value) -> Result<Value> {
    let request = Request::post(path).body(full(parameters.to_string()))?;
    let (head, body) = timeout(TIMEOUT * 2, driver.send(request)).await??.into_parts();
    let value = serde_json::from_slice::<Value>(&body.collect().await?.to_bytes())?["value"].take();
    ensure!(head.status.is_success(), "{}", value["message"].as_str().unwrap_or_default());
    Ok(value)
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let (port, profile) = (ports::pick()?, TempDir::with_prefix("flotilla-browser-")?);
        let mut command = Command::new(which::which("chromedriver").context(MISSING)?);
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut process = process::spawn(command).await?;
        let route = Route::new(kube::Config::new(format!("http://127.0.0.1:{port}").parse()?));
        let driver = Link::http1(&route)?;
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            ensure!(process.try_wait()?.is_none(), "chromedriver has ended");
            sleep(POLL).await;
        }
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let capabilities = json!({
            // The hubs and the OpenID provider of the tests have authorities of their own.
            "acceptInsecureCerts": true,
            "timeouts": {"script": TIMEOUT.as_millis()},
            "goog:chromeOptions": {"args": Vec::from_iter(FLAGS.into_iter().chain(as_root))},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        });
        let request = json!({"capabilities": {"alwaysMatch": capabilities}});
        let reply = post(&driver, "/session", &request).await.context("cannot start Chromium")?;
        let session = reply["sessionId"].as_str().context("no session began")?.into();
        Ok(Self { driver, session, _process: process, _profile: profile })
    }

    /// Any of WebDriver's commands that is a POST.
    pub async fn command(&self, path: &str, parameters: Value) -> Result<Value> {
        post(&self.driver, &format!("/session/{}/{path}", self.session), &parameters).await
    }

    /// A command of Chromium's own protocol.
    pub async fn devtools(&self, name: &str, parameters: Value) -> Result<Value> {
        self.command("goog/cdp/execute", json!({"cmd": name, "params": parameters})).await
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.command("url", json!({"url": url})).await.map(drop)
    }

    /// Runs a function's body in the page, and waits for its result if that is a promise.
    pub async fn run(&self, script: &str, arguments: Value) -> Result<Value> {
        self.command("execute/sync", json!({"script": script, "args": arguments})).await
    }

    /// Sends `click`, `clear` or `value` to the first element at an XPath.
    pub async fn act(&self, xpath: &str, action: &str, parameters: Value) -> Result<()> {
        let found = self.command("element", json!({"using": "xpath", "value": xpath})).await?;
        let element = found[ELEMENT].as_str().context("no such element")?;
        self.command(&format!("element/{element}/{action}"), parameters).await.map(drop)
    }

    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    /// The errors and warnings in its console since the last call.
    pub async fn errors(&self) -> Result<Vec<String>> {
        let entries = self.log("browser").await?.into_iter();
        let errors =
            entries.filter(|entry| entry["level"] == "SEVERE" || entry["level"] == "WARNING");
        Ok(errors.map(|entry| entry["message"].to_string()).collect())
    }

    /// The URLs that pages have asked for since the last call.
    pub async fn requests(&self) -> Result<Vec<String>> {
        let url = |entry: Value| {
            let event: Value = entry["message"].as_str()?.parse().ok()?;
            let is_request = event["message"]["method"] == "Network.requestWillBeSent";
            event["message"]["params"]["request"]["url"]
                .as_str()
                .filter(|_| is_request)
                .map(Into::into)
        };
        Ok(self.log("performance").await?.into_iter().filter_map(url).collect())
    }

    async fn log(&self, name: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.command("se/log", json!({"type": name})).await?)?)
    }
}
