//! Why a page, or a part of one, cannot be shown.

use std::{fmt, iter};

use http::StatusCode;
use maud::{Markup, Render, html};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub(crate) kind: Kind,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    SignedOut,
    Forbidden,
    NotFound,
    /// The hub or a member does not answer, so what it last said may still hold.
    Unavailable,
    Invalid,
}

impl Kind {
    fn of(error: &flotilla_control::Error) -> Self {
        match error.code() {
            Some(401) => Self::SignedOut,
            Some(403) => Self::Forbidden,
            Some(404) => Self::NotFound,
            _ if error.is_transient() => Self::Unavailable,
            _ => Self::Invalid,
        }
    }

    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::SignedOut => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::SignedOut => "You are not signed in",
            Self::Forbidden => "You lack the right to this",
            Self::NotFound => "Not found",
            Self::Unavailable => "No answer",
            Self::Invalid => "That did not work",
        }
    }
}

fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

impl Render for Error {
    fn render(&self) -> Markup {
        let tone = match self.kind {
            Kind::Forbidden | Kind::NotFound | Kind::SignedOut => "muted",
            Kind::Unavailable | Kind::Invalid => "bad",
        };
        html! { p .notice .(tone) { strong { (self.kind.title()) ": " } (self.message) } }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<flotilla_control::Error> for Error {
    fn from(error: flotilla_control::Error) -> Self {
        Kind::of(&error).error(error.to_string())
    }
}

impl From<flotilla_insight::Error> for Error {
    fn from(error: flotilla_insight::Error) -> Self {
        use flotilla_insight::Error::{Forbidden, NotFound, UnknownKind, WorksForbidden};
        let kind = match &error {
            Forbidden { .. } | WorksForbidden => Kind::Forbidden,
            NotFound(_) | UnknownKind(_) => Kind::NotFound,
            other => other.request().map_or(Kind::Invalid, Kind::of),
        };
        kind.error(with_causes(&error))
    }
}

impl From<flotilla_actions::Error> for Error {
    fn from(error: flotilla_actions::Error) -> Self {
        use flotilla_actions::Error::{About, Invalid, Request};
        let kind = match &error {
            Request(source) | About { source, .. } => Kind::of(source),
            Invalid(_) => Kind::Invalid,
        };
        kind.error(with_causes(&error))
    }
}

impl From<flotilla_link::RouteError> for Error {
    fn from(error: flotilla_link::RouteError) -> Self {
        Kind::Invalid.error(with_causes(&error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Kind::Invalid.error(error.to_string())
    }
}
