//! Whether an agent's certificate request may be approved. Each error is a reason to deny it.

use flotilla_api::{
    Cluster, MetaExt,
    agent::{self, Applicant},
    cluster::{ClusterSpec, SyncMode},
    keys::{annotation, label},
};
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequestSpec as Spec,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use x509_parser::{
    certification_request::X509CertificationRequest, pem::parse_x509_pem, prelude::FromDer,
    x509::AttributeTypeAndValue,
};

const TOKEN_USER_PREFIX: &str = "system:bootstrap:";
const USAGES: [&str; 3] = ["client auth", "digital signature", "key encipherment"];

#[derive(Debug, PartialEq)]
pub enum Requester<'a> {
    /// With the token's ID.
    Token(&'a str),
    Agent {
        user: &'a str,
        cluster: &'a str,
    },
}

/// `None` for a request that is somebody else's to approve.
pub fn requester(spec: &Spec) -> Option<Requester<'_>> {
    let user = spec.username.as_deref()?;
    let has_token = spec.groups.iter().flatten().any(|group| group == agent::TOKEN_GROUP);
    match user.strip_prefix(TOKEN_USER_PREFIX) {
        Some(id) => has_token.then_some(Requester::Token(id)),
        None => agent::cluster_of(user).map(|cluster| Requester::Agent { user, cluster }),
    }
}

/// The user that the certificate would name, provided that it would be an agent's and no more.
pub fn requested_user(spec: &Spec) -> Result<String, String> {
    if spec.usages.iter().flatten().any(|usage| !USAGES.contains(&usage.as_str())) {
        return Err("an agent's certificate is for client authentication only".into());
    }
    let unreadable = || "the request cannot be read".to_owned();
    // The signer reads the first PEM block. Allowing only one ensures that it signs what we checked.
    let pem = spec.request.0.trim_ascii();
    let is_one_block = pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----")
        && pem.windows(5).filter(|dashes| dashes == b"-----").count() == 4;
    let (_, pem) = parse_x509_pem(pem).ok().filter(|_| is_one_block).ok_or_else(unreadable)?;
    let (_, request) =
        X509CertificationRequest::from_der(&pem.contents).map_err(|_| unreadable())?;
    let info = &request.certification_request_info;
    let text =
        |attribute: Option<&AttributeTypeAndValue>| Some(attribute?.as_str().ok()?.to_owned());
    let is_plain = info.subject.iter_attributes().count() == 2
        && info.attributes().is_empty()
        && text(info.subject.iter_organization().next()).as_deref() == Some(agent::GROUP);
    let user = text(info.subject.iter_common_name().next());
    user.filter(|user| is_plain && agent::cluster_of(user).is_some()).ok_or_else(|| {
        format!("the request must name one agent, the group {}, and nothing else", agent::GROUP)
    })
}

/// The Cluster as a registration would leave it. `token` and `request` are those objects' metadata.
pub fn admitted(
    user: &str,
    token: Option<&ObjectMeta>,
    request: &ObjectMeta,
    clusters: &[&Cluster],
    hub_cluster_id: &str,
) -> Result<Cluster, String> {
    let token = token.ok_or("the token has expired or was deleted")?;
    let name = token.label(label::CLUSTER).ok_or("the token names no cluster")?;
    if agent::cluster_of(user) != Some(name) {
        return Err(format!("the token is for the cluster {name}"));
    }
    if token.annotation(annotation::SPENT_ON).is_some_and(|uid| uid != request.uid()) {
        return Err("the token has been used; make another with `flotilla token create`".into());
    }
    let Applicant { id, provider, region, zones, namespaces } = (request
        .annotation(annotation::APPLICANT))
    .and_then(|json| serde_json::from_str(json).ok())
    .filter(|applicant: &Applicant| !applicant.id.is_empty())
    .ok_or("the request does not give the cluster's ID")?;
    if id == hub_cluster_id {
        return Err("that cluster is the hub itself; give the member's --kubeconfig".into());
    }
    let (named, others): (Vec<&Cluster>, Vec<_>) =
        clusters.iter().partition(|cluster| cluster.metadata.name() == name);
    if let Some(twin) = others.iter().find(|other| other.spec.id.as_ref() == Some(&id)) {
        return Err(format!("this cluster has already joined as {}", twin.metadata.name()));
    }
    let fresh =
        || Cluster::new(name, ClusterSpec { sync_mode: SyncMode::Pull, ..ClusterSpec::default() });
    let mut cluster = named.first().map_or_else(fresh, |&existing| existing.clone());
    if cluster.is_leaving() {
        return Err(format!("the cluster {name} is still leaving"));
    }
    if !cluster.is_pull() || *cluster.spec.id.get_or_insert_with(|| id.clone()) != id {
        return Err(format!("the name {name} is taken by another cluster, or by one in Push mode"));
    }
    let spec = &mut cluster.spec;
    spec.provider = provider.or(spec.provider.take());
    spec.region = region.or(spec.region.take());
    if !zones.is_empty() {
        spec.zones = zones;
    }
    if !namespaces.is_empty() {
        cluster.metadata.set_annotation(annotation::NAMESPACES, Some(&namespaces.join(",")));
    }
    Ok(cluster)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
    use serde_json::{Value, from_value, json};

    use super::*;

    const USER: &str = "system:karmada:agent:ship:a1";

    fn spec(subject: &[(DnType, &str)], hosts: &[&str]) -> Spec {
        let hosts = Vec::from_iter(hosts.iter().map(|host| host.to_string()));
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name = DistinguishedName::new();
        subject.iter().for_each(|(kind, name)| params.distinguished_name.push(kind.clone(), *name));
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        Spec { request: ByteString(pem.into()), ..Spec::default() }
    }

    #[test]
    fn only_an_agents_exact_subject_is_accepted() {
        let (user, group) = ((DnType::CommonName, USER), (DnType::OrganizationName, agent::GROUP));
        let good = spec(&[user.clone(), group.clone()], &[]);
        assert_eq!(requested_user(&good).unwrap(), USER);
        let masters = (DnType::OrganizationName, "system:masters");
        let second_group = (DnType::CustomDnType(vec![2, 5, 4, 10]), "system:masters");
        let bad = [
            spec(&[user.clone(), masters], &[]),
            spec(&[user.clone(), group.clone(), second_group], &[]),
            spec(&[(DnType::CommonName, "system:admin"), group.clone()], &[]),
            spec(&[user, group], &["hub.example"]),
            Spec { usages: Some(vec!["server auth".into()]), ..good.clone() },
            Spec { request: ByteString(good.request.0.repeat(2)), ..Spec::default() },
            Spec::default(),
        ];
        for (index, spec) in bad.iter().enumerate() {
            assert!(requested_user(spec).is_err(), "{index}");
        }
    }

    #[test]
    fn a_token_admits_its_own_cluster_once() {
        let cluster = |name: &str, spec: Value| -> Cluster {
            from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        let admit = |token_for: &str, spent_on: Option<&str>, id: &str, existing: &[&Cluster]| {
            let (mut token, mut request) = <(ObjectMeta, ObjectMeta)>::default();
            token.set_label(label::CLUSTER, Some(token_for));
            token.set_annotation(annotation::SPENT_ON, spent_on);
            request.uid = Some("this".into());
            request.set_annotation(annotation::APPLICANT, Some(&json!({"id": id}).to_string()));
            admitted(USER, Some(&token), &request, existing, "hub")
        };
        let prepared = cluster("ship", json!({"syncMode": "Pull", "region": "sea"}));
        let adopted = admit("ship", Some("this"), "x", &[&prepared]).unwrap().spec;
        assert_eq!((adopted.id.unwrap(), adopted.region.unwrap()), ("x".into(), "sea".into()));

        let pushed = cluster("ship", json!({"syncMode": "Push", "id": "x"}));
        let other = cluster("ship", json!({"syncMode": "Pull", "id": "y"}));
        let twin = cluster("dock", json!({"syncMode": "Pull", "id": "x"}));
        let refusals = [
            (admit("dock", None, "x", &[]), "is for the cluster dock"),
            (admit("ship", Some("earlier"), "x", &[]), "has been used"),
            (admit("ship", None, "", &[]), "does not give"),
            (admit("ship", None, "hub", &[]), "the hub itself"),
            (admit("ship", None, "x", &[&pushed]), "is taken"),
            (admit("ship", None, "x", &[&other]), "is taken"),
            (admit("ship", None, "x", &[&twin]), "already joined as dock"),
        ];
        for (outcome, expected) in refusals {
            assert!(outcome.unwrap_err().contains(expected), "{expected}");
        }
    }
}
