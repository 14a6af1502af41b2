//! A browser tab, as the tests use it.

use std::{fs, sync::LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_browser::Browser;
use serde_json::{Value, json};

use super::PASSWORD;
use crate::harness::*;

static AXE: LazyLock<String> = LazyLock::new(|| {
    let file = source("pkg/console/node_modules/axe-core/axe.min.js");
    fs::read_to_string(file).expect("the tests need axe-core; run `npm ci` in pkg/console")
});

/// Each width is checked in one colour scheme.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Screen {
    LightDesktop,
    DarkPhone,
}

pub const SCREENS: [Screen; 2] = [Screen::LightDesktop, Screen::DarkPhone];

pub struct Tab(Browser);

impl Tab {
    pub fn open() -> Self {
        Self(block_on(Browser::start()).unwrap())
    }

    pub fn reset(&self) {
        self.go("about:blank");
        self.use_screen(Screen::LightDesktop);
        self.forget_errors();
        block_on(self.0.requests()).unwrap();
    }

    pub fn forget_errors(&self) {
        block_on(self.0.errors()).unwrap();
    }

    pub fn use_screen(&self, screen: Screen) {
        let (width, scheme) =
            if screen == Screen::DarkPhone { (375, "dark") } else { (1280, "light") };
        block_on(self.0.resize(width, 800)).unwrap();
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        block_on(self.0.devtools("Emulation.setEmulatedMedia", media)).unwrap();
    }

    pub fn go(&self, url: &str) {
        block_on(self.0.open(url)).unwrap();
    }

    #[track_caller]
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        let script = format!("return (async () => {{ {script} }})()");
        block_on(self.0.run(&script, arguments)).unwrap()
    }

    pub fn url(&self) -> String {
        text(&self.run("return location.href", json!([]))).into()
    }

    /// The visible text of the first match, with single spaces. It is empty while a page is being left.
    pub fn text(&self, selector: &str) -> String {
        let read =
            self.0.run("return document.querySelector(arguments[0])?.innerText", json!([selector]));
        Vec::from_iter(text(&block_on(read).unwrap_or_default()).split_whitespace()).join(" ")
    }

    /// Waits until a part of the page says all this, in either case.
    #[track_caller]
    pub fn sees(&self, selector: &str, expected: &[&str]) -> &Self {
        let has_all = |seen: &str| {
            expected.iter().all(|part| seen.to_lowercase().contains(&part.to_lowercase()))
        };
        let look = || (expected, self.text(selector), self.text("main"));
        until_it(look, |(_, seen, _)| has_all(seen));
        self
    }

    #[track_caller]
    pub fn lacks(&self, unwanted: &[&str]) -> &Self {
        let html = self.run("return document.documentElement.outerHTML", json!([]));
        for part in unwanted {
            assert!(!text(&html).contains(part), "{part:?} is in {}: {html}", self.url());
        }
        self
    }

    /// Clicks the first visible link or button whose text has this, as soon as there is one.
    #[track_caller]
    pub fn click(&self, label: &str) -> &Self {
        let xpath = format!(
            "(//main//a | //main//button | //header//button)[contains(normalize-space(), {label:?})]"
        );
        let click = || (block_on(self.0.act(&xpath, "click", json!({}))), self.text("main"));
        let _ = until_it(click, |(clicked, _)| clicked.is_ok());
        self
    }

    /// Types into a field, chooses among a list's options, or gives a file's path.
    #[track_caller]
    pub fn enter(&self, xpath: &str, keys: &str) -> &Self {
        until_it(|| block_on(self.0.act(xpath, "value", json!({"text": keys}))), Result::is_ok)
            .unwrap();
        self
    }

    #[track_caller]
    pub fn is_live(&self) -> &Self {
        until_it(|| self.text("#connection"), |state| state == "Live");
        self
    }

    /// Fails on a browser's error, a request to another host, a Secret's value, or a page that is wider than the screen.
    #[track_caller]
    pub fn is_clean(&self) -> &Self {
        self.is_live().lacks(&[PASSWORD, BASE64_STANDARD.encode(PASSWORD).trim_end_matches('=')]);
        let (url, errors) = (self.url(), block_on(self.0.errors()).unwrap());
        assert!(errors.is_empty(), "{url}: {errors:?}");
        for request in block_on(self.0.requests()).unwrap() {
            let rest = request
                .split_once("://127.0.0.1:")
                .map(|(_, rest)| rest.trim_start_matches(char::is_numeric));
            assert!(
                rest.is_some_and(|path| path.starts_with("/console/")),
                "{url} asked for {request}"
            );
        }
        let overflow =
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth";
        assert_eq!(self.run(overflow, json!([])), 0, "{url}");
        self
    }

    /// As [`is_clean`](Self::is_clean), and axe-core finds nothing serious.
    #[track_caller]
    pub fn is_accessible(&self) -> &Self {
        let check =
            "const {violations} = await axe.run({preload: false, resultTypes: ['violations']});
            return violations.filter(own => ['serious', 'critical'].includes(own.impact))
                .map(own => [own.id, own.nodes[0].html, own.nodes[0].failureSummary])";
        self.is_clean();
        let script = format!("{}; return (async () => {{ {check} }})()", *AXE);
        assert_eq!(block_on(self.0.run(&script, json!([]))).unwrap(), json!([]), "{}", self.url());
        self
    }
}
