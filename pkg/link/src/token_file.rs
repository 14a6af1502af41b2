//! A kubeconfig's `tokenFile`. kube's own reader keeps the final newline, which no header can hold.

use std::{
    fs,
    time::{Duration, Instant},
};

use http::HeaderValue;
use parking_lot::Mutex;

use crate::RouteError;

const RELOAD_INTERVAL: Duration = Duration::from_secs(60);

pub struct TokenFile {
    path: String,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    pub fn open(path: String) -> Result<Self, RouteError> {
        Ok(Self { last: Mutex::new((read(&path)?, Instant::now())), path })
    }

    /// The Authorization header. If the file has become unusable, its last token stays in use.
    pub fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *self.last.lock();
        if read_at.elapsed() >= RELOAD_INTERVAL {
            *read_at = Instant::now();
            if let Ok(new) = read(&self.path) {
                *header = new;
            }
        }
        header.clone()
    }
}

fn read(path: &str) -> Result<HeaderValue, RouteError> {
    let unusable = |why: String| RouteError::Credentials(format!("the tokenFile {path}: {why}"));
    let token = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let header = header.ok().filter(|_| !token.trim().is_empty());
    let mut header = header.ok_or_else(|| unusable("it must hold one token".into()))?;
    header.set_sensitive(true);
    Ok(header)
}
