//! A part of a page that loads, fails and changes by itself.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use maud::{Markup, html};
use tokio::sync::watch::{Receiver, Sender};

use crate::{
    context::Context,
    error::{Kind, Result},
    session::Session,
};

/// Bridges the time from a page's load to its event stream.
const LINGER: Duration = Duration::from_secs(3);

type Render = dyn Fn(Context) -> BoxFuture<'static, Result<Markup>> + Send + Sync;

#[derive(Clone)]
pub struct Section {
    id: &'static str,
    title: Option<&'static str>,
    render: Arc<Render>,
}

impl Section {
    pub fn new<A, F>(id: &'static str, arguments: &A, render: fn(Context, A) -> F) -> Self
    where
        A: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Markup>> + Send + 'static,
    {
        let arguments = arguments.clone();
        let render = Arc::new(move |context| render(context, arguments.clone()).boxed());
        Self { id, title: None, render }
    }

    pub fn titled(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }

    /// Renders it once, for a preview, which must not change between reading it and confirming it.
    pub async fn once(&self, session: &Arc<Session>) -> Markup {
        let content = self.render(Context::new(session)).await;
        self.framed(content.unwrap_or_else(|error| html! { (error) }), false)
    }

    /// Its HTML, which is rendered again whenever something that it read through its [`Context`] changes.
    /// The pages that a user has open on one URL share it.
    pub fn subscribe(&self, session: &Arc<Session>, url: &str) -> Receiver<Option<Arc<str>>> {
        let (section, own) = (self.clone(), session.clone());
        let key = format!("{} {url}", self.id);
        session.cache.subscribe(key, LINGER, |sender| section.run(own, sender))
    }

    pub fn loading(&self) -> Markup {
        self.framed(html! { p .loading { "Loading…" } }, false)
    }

    /// A panic must not leave a page that looks live, and is not.
    async fn render(&self, context: Context) -> Result<Markup> {
        let rendered = AssertUnwindSafe((self.render)(context)).catch_unwind().await;
        rendered.unwrap_or_else(|_| Err(Kind::Invalid.error("the console failed to draw this.")))
    }

    fn framed(&self, content: Markup, is_stale: bool) -> Markup {
        html! {
            section #(self.id) .stale[is_stale] {
                @if let Some(title) = self.title { h2 { (title) } }
                (content)
            }
        }
    }

    async fn run(self, session: Arc<Session>, sender: Sender<Option<Arc<str>>>) {
        let mut last_good = None;
        loop {
            let (context, began) = (Context::new(&session), Instant::now());
            let outcome = self.render(context.clone()).await;
            let framed = match &outcome {
                Ok(content) => self.framed(last_good.insert(content.clone()).clone(), false),
                Err(error) => {
                    last_good.take_if(|_| error.kind != Kind::Unavailable);
                    let content = html! {
                        (error)
                        @if let Some(content) = &last_good { p .hint { "This is what was last known." } (content) }
                    };
                    self.framed(content, last_good.is_some())
                }
            };
            let new = Some(Arc::from(framed.into_string()));
            if *sender.borrow() != new {
                sender.send_replace(new);
            }
            context.outdated(began, &outcome).await;
        }
    }
}
