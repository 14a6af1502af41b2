//! kubectl and other clients through the gateway.

use flotilla_control::Client;
use flotilla_link::{Link, Route, full};
use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::harness::{manifests::*, *};

const FORGED: [(&str, &str); 3] = [
    ("X-Remote-User", "system:admin"),
    ("X-Remote-Group", "system:masters"),
    ("X-Remote-Extra-Scopes", "all"),
];

fn who_am_i(route: &Route, headers: &[(&str, &str)]) -> String {
    let review = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;
    let reply =
        send(route, "/apis/authentication.k8s.io/v1/selfsubjectreviews", headers, Some(review));
    let body: Value = serde_json::from_str(&read(reply).1).unwrap();
    body["status"].get("userInfo").unwrap_or(&body["message"]).to_string()
}

#[test]
fn a_caller_is_who_its_credential_says_whatever_its_headers_claim() {
    let hub = &shared_federation().hub;
    // A certificate from the hub's own signer.
    let key = rcgen::KeyPair::generate().unwrap();
    let mut subject = rcgen::CertificateParams::default();
    subject.distinguished_name.push(rcgen::DnType::CommonName, "ada");
    subject.distinguished_name.push(rcgen::DnType::OrganizationName, "engineers");
    let request = ByteString(subject.serialize_request(&key).unwrap().pem().unwrap().into());
    let spec = json!({"request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
    hub.apply("", &[json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "ada"}, "spec": spec})]);
    hub.kubectl("certificate approve ada");
    let signed =
        hub.object("CertificateSigningRequest", "", "ada").until_set("/status/certificate");
    let certificate: ByteString =
        serde_json::from_value(signed["status"]["certificate"].clone()).unwrap();
    let ada = hub.route.with_certificate(&certificate.0, key.serialize_pem().as_bytes());
    let der = flotilla_link::certificates(&certificate.0).unwrap().remove(0);
    let id =
        format!("X509SHA256={}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &der)));
    let expected = json!({
        "username": "ada",
        "groups": ["engineers", "system:authenticated"],
        "extra": {"authentication.kubernetes.io/credential-id": [id]},
    });
    assert_eq!(serde_json::from_str::<Value>(&who_am_i(&ada, &FORGED)).unwrap(), expected);
    assert_contains(&who_am_i(&ada, &[("Connection", "X-Remote-User")]), r#""username":"ada""#);
    assert_contains(&who_am_i(&ada, &[("Impersonate-User", "system:admin")]), "cannot impersonate");

    // Kubernetes' signer drops a UID, so this one comes straight from the authority.
    let pki =
        |name| std::fs::read_to_string(hub.kubeconfig.with_file_name("pki").join(name)).unwrap();
    let ca_key = rcgen::KeyPair::from_pem(&pki("ca.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&pki("ca.crt"), ca_key).unwrap();
    let uid_attribute = rcgen::DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]);
    subject.distinguished_name.push(uid_attribute, "u-1");
    let certificate = subject.signed_by(&key, &issuer).unwrap().pem();
    let with_uid =
        hub.route.with_certificate(certificate.as_bytes(), key.serialize_pem().as_bytes());
    assert_contains(&who_am_i(&with_uid, &[("X-Remote-Uid", "forged")]), r#""uid":"u-1""#);

    hub.kubectl("create serviceaccount visitor");
    let bearer = format!("Bearer {}", hub.kubectl("create token visitor").trim());
    let headers = [FORGED.as_slice(), &[("Authorization", &bearer)]].concat();
    let visitor = who_am_i(&hub.route.anonymous(), &headers);
    assert_contains(&visitor, "system:serviceaccount:default:visitor");
    assert!(!visitor.contains("system:masters"));
    assert_contains(&who_am_i(&hub.route.anonymous(), &FORGED), "system:anonymous");

    let stranger = &shared_federation().member1.sandbox.plane.admin;
    let stranger =
        hub.route.with_certificate(stranger.certificate.as_bytes(), stranger.key.as_bytes());
    assert!(
        block_on(async { Client::new(&stranger).unwrap().get_text("/version").await }).is_err()
    );
}

#[test]
fn kubectl_works_with_a_certificate_and_with_a_token() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("kubectl"));
    hub.kubectl("-n kubectl create serviceaccount robot");
    hub.grant_role(ns, "system:serviceaccount:kubectl:robot", "edit");
    let token = hub.kubectl("-n kubectl create token robot");
    let robot = folder("gateway").join("robot");
    std::fs::copy(&hub.kubeconfig, &robot).unwrap();
    Cluster::new(&robot).kubectl(&format!("config set-credentials robot --token={token}"));
    Cluster::new(&robot).kubectl("config set-context --current --user=robot");
    let robot = Cluster::new(&robot);
    assert_contains(&robot.kubectl("auth whoami"), "system:serviceaccount:kubectl:robot");

    for (user, name) in [(&hub.0, "by-certificate"), (&robot, "by-token")] {
        let watch = user.command("-n kubectl get configmaps --watch -o yaml");
        let mut watch = Daemon::start(watch, &folder("gateway").join(name));
        let create = format!("-n kubectl create configmap {name} --from-literal=colour=red -v=8");
        let created = user.try_kubectl(&create);
        assert_contains(&created.stderr, "Content-Type: application/vnd.kubernetes.protobuf");
        created.ok();
        watch.until_it_says(&format!("name: {name}"));
        let mut edit = user.command(&format!("-n kubectl edit configmap/{name}"));
        edit.env("KUBE_EDITOR", format!("sed -i s/red$/edited-{name}/"));
        run(edit, "").ok();
        watch.until_it_says(&format!("colour: edited-{name}"));
        user.apply(ns, &[service(name)]);
        let explain = || user.try_kubectl("explain pp.spec.placement").stdout;
        until_it(explain, |text| text.contains("The clusters to consider"));
    }
}

#[test]
fn an_upgraded_connection_carries_a_watch() {
    let hub = &shared_federation().hub;
    let websocket = [
        ("Connection", "Upgrade"),
        ("Upgrade", "websocket"),
        ("Sec-WebSocket-Version", "13"),
        ("Sec-WebSocket-Key", "c2l4dGVlbiBieXRlcyEhIQ=="),
        ("Origin", "https://localhost"),
    ];
    let path = "/api/v1/namespaces?watch=true&fieldSelector=metadata.name%3Ddefault";
    let reply = send(&hub.route, path, &websocket, None);
    assert_eq!(reply.status(), 101);
    let mut frame = [0; 64];
    block_on(async {
        TokioIo::new(hyper::upgrade::on(reply).await.unwrap()).read_exact(&mut frame).await.unwrap()
    });
    assert_contains(&String::from_utf8_lossy(&frame), "ADDED");
}

#[test]
fn a_watch_without_a_version_starts_from_the_present() {
    let hub = &shared_federation().hub;
    // A write to another kind puts etcd ahead of the apiserver's cache of this one.
    hub.kubectl("create configmap ahead");
    let reply =
        send(&hub.route, "/apis/apiregistration.k8s.io/v1/apiservices?watch=true", &[], None);
    let first = block_on(reply.into_body().frame()).unwrap().unwrap().into_data().unwrap();
    assert_contains(&String::from_utf8_lossy(&first), r#"{"type":"ADDED""#);
}

#[test]
fn more_watches_than_one_connection_holds_block_nothing() {
    let hub = &shared_federation().hub;
    let link = Link::new(&hub.route).unwrap();
    let path = "/api/v1/namespaces/kube-public/pods?watch=true&resourceVersion=0";
    let open = |_| block_on(link.send(Request::get(path).body(full("")).unwrap())).unwrap();
    let watches: Vec<_> = (0..250).map(open).collect();
    assert!(watches.iter().all(|watch| watch.status() == 200));
    hub.kubectl("get clusters");
}
