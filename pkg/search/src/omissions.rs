//! The members that an answer lacks, and why.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_control::Error;
use flotilla_link::{
    Body,
    message::{self, abridge},
};
use http::{Response, StatusCode};

use crate::{Refusal, Reply, Result};

const NAMES_SHOWN: usize = 20;
const CAUSES_SHOWN: usize = 8;
const NOT_READY: &str = "not Ready";

#[derive(Default)]
pub struct Omissions {
    /// By cause.
    clusters: BTreeMap<String, BTreeSet<String>>,
    /// Those that may have what was asked for, as opposed to those that keep it from the caller.
    silent: BTreeSet<String>,
    first_error: Option<Refusal>,
    has_answer: bool,
}

impl Omissions {
    pub fn add_unready(&mut self, cluster: &str) {
        self.clusters.entry(NOT_READY.into()).or_default().insert(cluster.into());
        self.silent.insert(cluster.into());
    }

    /// A member's answer, if it gave one. One that lacks the kind or the object is not left out.
    pub fn take<T>(&mut self, cluster: &str, answer: Result<T, Error>) -> Option<T> {
        let error = match answer {
            Ok(answer) => {
                self.has_answer = true;
                return Some(answer);
            }
            Err(error) => error,
        };
        let cause = abridge(&error.to_string(), 300);
        // A member's 401 must not make the client drop its own credentials.
        let code = error.code().filter(|code| matches!(code, 400 | 403..=405 | 422));
        let status = code.and_then(|code| StatusCode::from_u16(code).ok());
        match status {
            Some(StatusCode::NOT_FOUND) => {
                self.first_error.get_or_insert(Refusal(StatusCode::NOT_FOUND, cause));
                return None;
            }
            Some(StatusCode::FORBIDDEN) => {}
            _ => drop(self.silent.insert(cluster.into())),
        }
        self.first_error.take_if(|first| first.0 == StatusCode::NOT_FOUND);
        let status = status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        self.first_error.get_or_insert_with(|| Refusal(status, format!("{cluster}: {cause}")));
        self.clusters.entry(cause).or_default().insert(cluster.into());
        None
    }

    pub fn silent(&self) -> Option<String> {
        (!self.silent.is_empty()).then(|| first_few(&self.silent))
    }

    /// Fails if members were to be asked, and none answered. An empty list would say that nothing exists.
    pub fn check(&mut self) -> Result<()> {
        let unready = || {
            let names = first_few(self.clusters.get(NOT_READY)?);
            Some(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("no cluster can answer: {names}: {NOT_READY}"),
            ))
        };
        self.first_error.take().or_else(unready).filter(|_| !self.has_answer).map_or(Ok(()), Err)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut causes = self.clusters.iter();
        let line = |(cause, names)| format!("the answer lacks {}: {cause}", first_few(names));
        let mut warnings = Vec::from_iter(causes.by_ref().take(CAUSES_SHOWN).map(line));
        let rest = BTreeSet::from_iter(causes.flat_map(|(_, names)| names).cloned());
        warnings.extend(
            (!rest.is_empty()).then(|| format!("the answer also lacks {}", first_few(&rest))),
        );
        warnings
    }

    pub fn reply(mut self, response: Response<Body>) -> Result<Reply> {
        self.check()?;
        Ok(Reply { response, warnings: self.warnings() })
    }
}

pub fn first_few<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    message::first_few(&Vec::from_iter(names), NAMES_SHOWN)
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn an_answer_from_no_member_is_an_error_and_from_some_a_warning() {
        let cases: [(&[u16], _, _); 7] = [
            (&[], None, 0),
            (&[200, 404], None, 0),
            (&[200, 403, 403, 500], None, 2),
            (&[404, 404], Some(404), 0),
            (&[404, 403], Some(403), 1),
            (&[400, 400], Some(400), 1),
            (&[401], Some(503), 1),
        ];
        for (codes, refusal, warnings) in cases {
            let mut omissions = Omissions::default();
            for (index, code) in codes.iter().enumerate() {
                let error =
                    Error::Api(Box::new(Status::failure(&code.to_string(), "").with_code(*code)));
                omissions.take(&index.to_string(), if *code == 200 { Ok(()) } else { Err(error) });
            }
            let status = omissions.check().err().map(|refusal| refusal.0.as_u16());
            assert_eq!((status, omissions.warnings().len()), (refusal, warnings), "{codes:?}");
        }
    }
}
