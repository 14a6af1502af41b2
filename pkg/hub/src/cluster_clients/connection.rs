//! The link to one Push member, and the credentials that it was made from.

use std::{sync::Arc, time::Duration};

use flotilla_api::keys::secret;
use flotilla_control::{
    Client,
    token::{RENEW_TIME, Token},
};
use flotilla_link::{Access, Route, RouteError};
use flotilla_sync::Sampler;
use http::HeaderValue;
use tokio::sync::watch;

pub struct ClusterConnection {
    pub client: Client,
    pub sampler: Sampler,
    pub credentials: watch::Sender<Credentials>,
}

pub struct Credentials {
    main: Access,
    /// The error says why there is no impersonator.
    impersonator: Result<Access, String>,
}

impl Credentials {
    /// The main token and the impersonator's, if the hub renews them.
    pub fn tokens(&self) -> [Option<Token>; 2] {
        [Some(&self.main), self.impersonator.as_ref().ok()]
            .map(|access| Token::read(&access?.secret))
    }
}

impl ClusterConnection {
    /// `timeout` is for a Secret that gives none.
    pub fn new(
        main: Access,
        impersonator: Result<Access, String>,
        timeout: Duration,
    ) -> Result<Arc<Self>, String> {
        let client = route(&main, timeout).and_then(|route| Client::new(&route));
        let client = client.map_err(|error| error.to_string())?;
        Ok(Arc::new(Self {
            sampler: Sampler::new(client.clone()),
            client,
            credentials: watch::Sender::new(Credentials { main, impersonator }),
        }))
    }

    /// Switches to renewed tokens without closing open streams. Returns false after any other
    /// change, and the connection must then be replaced.
    pub fn follow(&self, main: &Access, impersonator: &Result<Access, String>) -> bool {
        let old = self.credentials.borrow();
        let is_continued = is_same_or_renewed(&old.main, main)
            && match (&old.impersonator, impersonator) {
                (Ok(old), Ok(new)) => is_same_or_renewed(old, new),
                (old, new) => old == new,
            };
        let link = self.client.link();
        let reroute = || route(main, link.timeout()).and_then(|route| link.reroute(&route, false));
        if !is_continued || (old.main != *main && reroute().is_err()) {
            return false;
        }
        drop(old);
        self.credentials
            .send_replace(Credentials { main: main.clone(), impersonator: impersonator.clone() });
        true
    }

    /// The Authorization header for users' requests.
    pub fn impersonator(&self) -> Result<HeaderValue, String> {
        let credentials = self.credentials.borrow();
        let token = credentials.impersonator.as_ref()?.token().ok();
        let header = token.and_then(|token| format!("Bearer {token}").parse().ok());
        let mut header: HeaderValue =
            header.ok_or("the impersonator's Secret has no usable token")?;
        header.set_sensitive(true);
        Ok(header)
    }
}

fn route(access: &Access, timeout: Duration) -> Result<Route, RouteError> {
    let mut route = access.route()?;
    route.timeout.get_or_insert(timeout);
    Ok(route)
}

/// A renewal changes exactly the token and its renewal time. `join` or a manual edit does not.
fn is_same_or_renewed(old: &Access, new: &Access) -> bool {
    let rest = |access: &Access| {
        let mut rest = access.clone();
        rest.secret.retain(|key, _| ![secret::TOKEN, RENEW_TIME].contains(&key.as_str()));
        rest
    };
    let times = old.text(RENEW_TIME).zip(new.text(RENEW_TIME));
    old == new || (times.is_some_and(|(old, new)| old != new) && rest(old) == rest(new))
}
