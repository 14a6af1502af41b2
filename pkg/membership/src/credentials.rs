//! What goes into a Cluster's Secret.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::keys::secret;
use flotilla_link::Route;
use k8s_openapi::ByteString;
use secrecy::ExposeSecret;

use crate::account::Tokens;

pub fn secret_data(member: &Route, tokens: &Tokens) -> BTreeMap<&'static str, ByteString> {
    let config = &member.config;
    let bytes = |text: &str| ByteString(text.into());
    // What the kubeconfig trusts is right for its endpoint, which may be a front end with an
    // authority of its own. With none, that is the system's roots.
    let ca = match &config.root_cert {
        Some(roots) => Some(bytes(&roots.iter().map(|der| pem(der)).collect::<String>())),
        None => tokens.ca.clone().filter(|_| config.accept_invalid_certs),
    };
    let credentials = member.proxy.as_ref().and_then(|proxy| proxy.credentials.as_ref());
    let entries = [
        (secret::TOKEN, Some(tokens.controller.clone())),
        (secret::CA_BUNDLE, ca),
        (secret::TLS_SERVER_NAME, config.tls_server_name.as_deref().map(bytes)),
        (secret::PROXY_USERNAME, credentials.map(|given| bytes(&given.username))),
        (secret::PROXY_PASSWORD, credentials.map(|given| bytes(given.password.expose_secret()))),
    ];
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn pem(certificate: &[u8]) -> String {
    // 48 bytes make one line of 64 characters.
    let lines: String =
        certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
