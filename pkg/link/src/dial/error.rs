//! Which hop failed, how, and what to change.

use std::{io, time::Duration};

use http::StatusCode;
use rustls::CertificateError;

use crate::describe;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hop {
    ProxyDns,
    ProxyTcp,
    ProxyTls,
    Connect,
    Dns,
    Tcp,
    Tls,
}

impl Hop {
    /// `peer` is what to call the far end, such as `member`.
    pub fn name(self, peer: &str) -> String {
        match self {
            Self::ProxyDns => "proxy DNS".into(),
            Self::ProxyTcp => "proxy TCP".into(),
            Self::ProxyTls => "proxy TLS".into(),
            Self::Connect => "CONNECT".into(),
            Self::Dns => format!("{peer} DNS"),
            Self::Tcp => format!("{peer} TCP"),
            Self::Tls => format!("{peer} TLS"),
        }
    }
}

/// The cause of a hop's failure.
#[derive(Debug, thiserror::Error)]
pub enum HopError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Silence(Duration),
    #[error("{0}")]
    Status(StatusCode),
    /// A SOCKS5 proxy's refusal, with the HTTP status that means the same.
    #[error("{0}")]
    Socks(&'static str, StatusCode),
    #[error("{0}")]
    Protocol(String),
}

impl From<hyper::Error> for HopError {
    fn from(error: hyper::Error) -> Self {
        Self::Protocol(describe(&error))
    }
}

/// A connection could not be made.
#[derive(Debug, thiserror::Error)]
#[error("{}; {}", self.problem(), self.advice())]
pub struct DialError {
    pub(super) hop: Hop,
    pub(super) cause: HopError,
    /// Without credentials.
    pub(super) proxy: String,
    pub(super) address: String,
}

impl DialError {
    pub fn problem(&self) -> String {
        let Self { proxy, address, cause, .. } = self;
        match (self.hop, cause) {
            (Hop::ProxyDns, _) => format!("cannot resolve the proxy {proxy}: {cause}"),
            (Hop::ProxyTcp, _) => format!("cannot connect to the proxy {proxy}: {cause}"),
            (Hop::ProxyTls, _) => format!("TLS with the proxy {proxy} failed: {cause}"),
            (Hop::Connect, HopError::Status(status)) => {
                format!("the proxy {proxy} answered {status} to CONNECT {address}")
            }
            (Hop::Connect, _) => {
                format!("the proxy {proxy} opened no tunnel to {address}: {cause}")
            }
            (Hop::Dns, _) => format!("cannot resolve {address}: {cause}"),
            (Hop::Tcp, _) => format!("cannot connect to {address}: {cause}"),
            (Hop::Tls, _) => format!("TLS with {address} failed: {cause}"),
        }
    }

    /// The advice names only flags that `join` and `register` share, so it fits either direction.
    pub fn advice(&self) -> &'static str {
        use CertificateError::*;
        match (self.hop, self.certificate_error(), &self.cause) {
            (Hop::ProxyDns, ..) => "check the host name in the proxy's URL",
            (Hop::ProxyTcp, ..) => {
                "check the proxy's host and port, that it runs, and any firewall before it"
            }
            (Hop::Dns, ..) => "check the host name, or give the proxy that knows it (--proxy-url)",
            (Hop::Tcp, ..) => {
                "check the address, that the server runs, and whether it takes a proxy to reach (--proxy-url)"
            }
            (_, Some(Expired | ExpiredContext { .. }), _) => {
                "renew that certificate, or check the clock"
            }
            (_, Some(NotValidYet | NotValidYetContext { .. }), _) => {
                "check the clocks at both ends"
            }
            (Hop::ProxyTls, Some(NotValidForName | NotValidForNameContext { .. }), _) => {
                "use a name in the proxy's URL that its certificate has"
            }
            (Hop::ProxyTls, Some(_), _) => {
                "give the authority of the proxy's certificate (--proxy-ca)"
            }
            (Hop::ProxyTls, ..) => {
                "check that the proxy speaks TLS on this port; if not, its URL starts with http://"
            }
            (Hop::Tls, Some(NotValidForName | NotValidForNameContext { .. }), _) => {
                "use a name that the certificate has, or expect one with tls-server-name; a hub gets more names from --tls-san"
            }
            (Hop::Tls, Some(_), _) => {
                "give the authority of the server's certificate, and exempt the server from any TLS inspection"
            }
            (Hop::Tls, _, HopError::Silence(_)) => {
                "check that nothing on the way blocks TLS, or allow a slow link more time (--link-timeout)"
            }
            (Hop::Tls, ..) => {
                "check that this address is the apiserver's, and that nothing on the way blocks TLS"
            }
            (Hop::Connect, _, HopError::Status(status) | HopError::Socks(_, status)) => {
                match status.as_u16() {
                    401 | 407 => {
                        "give the user and password that the proxy expects (--proxy-url); an http or https one may want a header instead (--proxy-header)"
                    }
                    403 => {
                        "have the proxy allow this host and port (many allow only port 443), or send the header that it requires (--proxy-header)"
                    }
                    500.. => "check the address, and that the proxy can resolve and reach it",
                    _ => "check that the proxy's URL leads to a proxy that allows CONNECT",
                }
            }
            (Hop::Connect, _, HopError::Silence(_)) => {
                "check the scheme in the proxy's URL and that the proxy can reach the address, or allow a slow link more time (--link-timeout)"
            }
            (Hop::Connect, ..) => {
                "check that the proxy's URL has the right port and scheme (http, https or socks5)"
            }
        }
    }

    fn certificate_error(&self) -> Option<&CertificateError> {
        let HopError::Io(error) = &self.cause else { return None };
        match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(error) => Some(error),
            _ => None,
        }
    }
}
