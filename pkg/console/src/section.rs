//! A part of a page that loads, fails and changes by itself.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use maud::{Markup, html};
use tokio::{
    sync::watch::{Receiver, Sender},
    time::{sleep, timeout},
};

use crate::{
    context::Context,
    error::{Kind, Result},
    session::Session,
};

/// For ages, and for what cannot be watched.
const REFRESH_PERIOD: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Bridges the time from a page's load to its event stream.
const LINGER: Duration = Duration::from_secs(3);
/// Changes that come together are rendered together. A slow section gets a longer pause.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(400);

type Render = dyn Fn(Context) -> BoxFuture<'static, Result<Markup>> + Send + Sync;

#[derive(Clone)]
pub struct Section {
    id: &'static str,
    title: Option<&'static str>,
    is_live: bool,
    render: Arc<Render>,
}

impl Section {
    /// It is rendered again whenever something that it read through its [`Context`] changes.
    pub fn live<A, F>(id: &'static str, arguments: &A, render: fn(Context, A) -> F) -> Self
    where
        A: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Markup>> + Send + 'static,
    {
        let arguments = arguments.clone();
        let render = Arc::new(move |context| render(context, arguments.clone()).boxed());
        Self { id, title: None, is_live: true, render }
    }

    pub fn titled(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }

    /// For a preview, which must not change between reading it and confirming it.
    pub fn frozen(self) -> Self {
        Self { is_live: false, ..self }
    }

    /// Its HTML. The pages that a user has open on one URL share it.
    pub fn subscribe(&self, session: &Arc<Session>, url: &str) -> Receiver<Option<Arc<str>>> {
        let (section, own) = (self.clone(), session.clone());
        let key = format!("{} {url}", self.id);
        session.cache.subscribe(key, LINGER, |sender| section.run(own, sender))
    }

    pub fn loading(&self) -> Markup {
        self.framed(html! { p .loading { "Loading…" } })
    }

    fn framed(&self, content: Markup) -> Markup {
        html! {
            section #(self.id) {
                @if let Some(title) = self.title { h2 { (title) } }
                (content)
            }
        }
    }

    async fn run(self, session: Arc<Session>, sender: Sender<Option<Arc<str>>>) {
        let mut last_good = None;
        loop {
            let (context, began) = (Context::new(&session), Instant::now());
            let (content, refresh) = match (self.render)(context.clone()).await {
                Ok(content) => {
                    (last_good.insert(content).clone(), self.is_live.then_some(REFRESH_PERIOD))
                }
                Err(error) if error.kind == Kind::Unavailable => {
                    let stale = html! {
                        (error)
                        @if let Some(content) = &last_good {
                            p .hint { "This is what was last known." }
                            .stale { (content) }
                        }
                    };
                    (stale, Some(RETRY_DELAY))
                }
                Err(error) => {
                    last_good = None;
                    (html! { (error) }, self.is_live.then_some(REFRESH_PERIOD))
                }
            };
            let new = Some(Arc::from(self.framed(content).into_string()));
            if *sender.borrow() != new {
                sender.send_replace(new);
            }
            let Some(refresh) = refresh else { return };
            sleep((began.elapsed() * 2).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            let _ = timeout(refresh, context.subscriptions.changed()).await;
        }
    }
}
