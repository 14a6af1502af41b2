//! Calling interpreter webhooks, for decisions that do no I/O.
//!
//! A decision that needs a response which is not in memory is thrown away, and made again once that
//! has come. So nothing waits for a webhook, and one that hangs holds up no other kind.

mod connection;

use std::{
    cell::RefCell,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::ResourceInterpreterWebhookConfiguration as Configuration;
use flotilla_control::{Client, Store};
use flotilla_interpreter::{
    Interpreter, lua,
    webhook::{Caller, Hook},
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::connection::Connections;

/// A webhook that was upgraded has its say after this at the latest.
const RESPONSE_LIFETIME: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(4);

type Response = Shared<BoxFuture<'static, Result<Arc<Value>, String>>>;

struct Call {
    response: Response,
    started: Instant,
    /// It stands until the retry ends. A decision with several slow calls could otherwise never be made.
    earlier_failure: Option<String>,
    _expiry: AbortOnDropHandle<()>,
}

/// What one decision met.
#[derive(Default)]
struct Calls {
    pending: Vec<Response>,
    failure: Option<lua::Error>,
}

thread_local! {
    /// Those of the decision that this thread is making.
    static CALLS: RefCell<Calls> = RefCell::default();
}

/// A decision for which every webhook has responded or failed.
pub struct Decided<T> {
    pub outcome: T,
    /// The first failure. Parts of the outcome may then rest on a guess.
    pub failure: Option<lua::Error>,
}

pub struct Webhooks {
    pub configurations: Arc<Store<Configuration>>,
    connections: Arc<Connections>,
    /// By a hash of the webhook's version and the request.
    responses: Arc<Mutex<HashMap<u64, Call>>>,
    hasher: RandomState,
}

impl Webhooks {
    /// `hub` is where a webhook's Service is looked up, if this program may do that.
    pub fn new(configurations: Arc<Store<Configuration>>, hub: Option<Client>) -> Arc<Self> {
        let (responses, hasher) = Default::default();
        Arc::new(Self {
            configurations,
            connections: Arc::new(Connections::new(hub)),
            responses,
            hasher,
        })
    }

    pub fn extend(self: &Arc<Self>, interpreter: Interpreter) -> Interpreter {
        interpreter.with_webhooks(&self.configurations.all(), self.clone())
    }

    /// `None` while a response is still to come. `requeue` is given the delay after which to decide again.
    pub fn decide<T>(
        requeue: impl FnOnce(Duration) + Send + 'static,
        decide: impl FnOnce() -> T,
    ) -> Option<Decided<T>> {
        CALLS.take();
        let outcome = decide();
        let Calls { pending, failure } = CALLS.take();
        if pending.is_empty() {
            if failure.is_some() {
                requeue(RETRY_DELAY);
            }
            return Some(Decided { outcome, failure });
        }
        tokio::spawn(join_all(pending).map(|_| requeue(Duration::ZERO)));
        None
    }

    fn start(
        &self,
        key: u64,
        hook: &Hook,
        request: &Value,
        earlier_failure: Option<String>,
    ) -> Call {
        let call = self.connections.clone().call(hook.clone(), request.clone());
        let (response, responses) = (call.boxed().shared(), self.responses.clone());
        let running = response.clone();
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            running.then(|_| sleep(RESPONSE_LIFETIME)).await;
            responses.lock().remove(&key);
        }));
        Call { response, started: Instant::now(), earlier_failure, _expiry }
    }
}

impl Caller for Webhooks {
    fn response(&self, hook: &Hook, request: &Value) -> Result<Arc<Value>, String> {
        let metadata = &hook.configuration.metadata;
        let key = self.hasher.hash_one((
            &metadata.uid,
            metadata.generation,
            &hook.webhook().name,
            request,
        ));
        let mut responses = self.responses.lock();
        let call = responses.entry(key).or_insert_with(|| self.start(key, hook, request, None));
        if let Some(Err(failure)) = call.response.peek()
            && call.started.elapsed() >= RETRY_DELAY
        {
            *call = self.start(key, hook, request, Some(failure.clone()));
        }
        let known = call.response.peek().cloned().or_else(|| call.earlier_failure.clone().map(Err));
        known.unwrap_or_else(|| {
            CALLS.with_borrow_mut(|calls| calls.pending.push(call.response.clone()));
            Err("it has yet to respond".into())
        })
    }

    fn failed(&self, error: &lua::Error) {
        CALLS.with_borrow_mut(|calls| _ = calls.failure.get_or_insert_with(|| error.clone()));
    }
}
