//! Answering for a page: with its HTML or, at the same URL, with a stream of its changes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::body::Body;
use axum::response::{
    Html, IntoResponse, Redirect, Response, Sse,
    sse::{Event, KeepAlive},
};
use flotilla_insight::cache::current;
use futures::{
    Stream, StreamExt,
    future::join_all,
    stream::{self, select_all},
};
use http::{HeaderMap, header::ACCEPT, request::Parts};
use maud::{Markup, PreEscaped, html};
use serde_json::json;
use tokio::{sync::watch::Receiver, time::timeout};

use crate::{
    error::Result,
    layout::{self, Tab},
    section::Section,
    session::Session,
};

/// A section that takes longer shows as loading, and arrives in the stream.
const FIRST_PAINT: Duration = Duration::from_millis(400);
/// The script takes a longer silence for a lost connection.
const PING_PERIOD: Duration = Duration::from_secs(5);

pub struct Page {
    pub tab: Tab,
    pub title: String,
    /// Below the title. It never changes.
    pub intro: Markup,
    pub sections: Vec<Section>,
}

impl Page {
    pub fn new(tab: Tab, title: impl Into<String>, sections: impl Into<Vec<Section>>) -> Self {
        Self { tab, title: title.into(), intro: html! {}, sections: sections.into() }
    }

    pub fn with_intro(self, intro: Markup) -> Self {
        Self { intro, ..self }
    }
}

/// A request of a user who has signed in.
#[derive(Clone)]
pub struct Visit {
    pub session: Arc<Session>,
    pub has_single_sign_on: bool,
    url: String,
    wants_events: bool,
}

pub fn wants_events(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).is_some_and(|accept| accept == "text/event-stream")
}

/// JSON keeps the data on one line, whatever it holds.
fn event(name: &str, data: &str) -> Event {
    Event::default().event(name).data(json!(data).to_string())
}

/// A stream that only tells the page why it gets no more.
pub fn last_event(name: &str, why: &str) -> Response {
    Sse::new(stream::iter([Ok::<_, Infallible>(event(name, why))])).into_response()
}

/// The present value, and each later one.
fn values<T: Clone + Send + Sync>(mut receiver: Receiver<Option<T>>) -> impl Stream<Item = T> {
    receiver.mark_changed();
    stream::unfold(receiver, |mut receiver| async {
        receiver.changed().await.ok()?;
        Some((current(&mut receiver).await, receiver))
    })
}

impl Visit {
    pub fn new(session: Arc<Session>, request: &Parts, has_single_sign_on: bool) -> Self {
        let url = request.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        Self { session, has_single_sign_on, url, wants_events: wants_events(&request.headers) }
    }

    /// For a page whose one section is rendered only once. What comes before it is sent at once.
    pub fn show_once(&self, tab: Tab, title: String, section: Section) -> Response {
        let page = Page::new(tab, title, []);
        if self.wants_events {
            return self.stream(&page);
        }
        let (waiting, session) =
            (html! { p .loading .waiting { "Loading…" } }, self.session.clone());
        let mut head = layout::page(self, &page, &[waiting]).into_string();
        let tail = head.split_off(head.rfind("</main>").unwrap_or(head.len()));
        let rest = async move { section.once(&session).await.into_string() + &tail };
        let parts = stream::iter([head]).chain(stream::once(rest)).map(Ok::<_, Infallible>);
        Html(Body::from_stream(parts)).into_response()
    }

    pub async fn show(&self, page: Page) -> Response {
        if self.wants_events {
            return self.stream(&page);
        }
        drop(self.session.heartbeat());
        let first = page.sections.iter().map(|section| async {
            let mut html = section.subscribe(&self.session, &self.url);
            match timeout(FIRST_PAINT, current(&mut html)).await {
                Ok(rendered) => PreEscaped(rendered.to_string()),
                Err(_) => section.loading(),
            }
        });
        let sections = join_all(Vec::from_iter(first)).await;
        Html(layout::page(self, &page, &sections).into_string()).into_response()
    }

    fn stream(&self, page: &Page) -> Response {
        let can_sign_in = self.has_single_sign_on;
        let heartbeat = values(self.session.heartbeat()).map(move |answer| match answer {
            Ok(()) => event("hub", ""),
            // The next request finds out whether the sign-in has ended.
            Err(error) if error.code() == Some(401) && can_sign_in => {
                event("retry", &error.to_string())
            }
            Err(error) => event("hub", &error.to_string()),
        });
        let sections = page.sections.iter().map(|section| {
            values(section.subscribe(&self.session, &self.url))
                .map(|html| event("section", &html))
                .boxed()
        });
        let events = select_all(sections.chain([heartbeat.boxed()])).map(Ok::<_, Infallible>);
        let pings = KeepAlive::new().interval(PING_PERIOD).event(event("ping", ""));
        Sse::new(events).keep_alive(pings).into_response()
    }
}

/// Ends an action: on the page that shows its progress, or with why it failed.
pub fn conclude(outcome: Result<()>, next: &str) -> Response {
    match outcome {
        Ok(()) => Redirect::to(next).into_response(),
        Err(error) => {
            let content = html! { (error) p { a .button href=(next) { "Go back" } } };
            (error.kind.status(), layout::plain("The action failed", content)).into_response()
        }
    }
}
