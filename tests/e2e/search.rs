//! Reading real members as one. `demo` follows the guide, with an agent too.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::search::{CACHE_PATH, PROXYING_PATH};
use flotilla_link::relay;
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// Each item of a list, as `CLUSTER/NAME`.
fn found(list: &Value) -> Vec<String> {
    let cluster = |item: &Value| {
        text(&item["metadata"]["annotations"]["resource.karmada.io/cached-from-cluster"]).to_owned()
    };
    list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|item| format!("{}/{}", cluster(item), name_of(item)))
        .collect()
}

fn global_proxy(hub: &HubClient) -> Cluster {
    let (file, server) = (hub.kubeconfig.with_extension("global"), hub.route.endpoint());
    let own = std::fs::read_to_string(&hub.kubeconfig).unwrap();
    std::fs::write(&file, own.replace(&server, &format!("{server}{PROXYING_PATH}karmada/proxy")))
        .unwrap();
    Cluster::new(&file)
}

#[test]
fn kubectl_lists_pages_and_edits_all_members_as_one() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("as-one"));
    for member in fleet.members() {
        hub.until_reachable(&member.name);
        let maps = [empty_map("same"), empty_map(&format!("only-{}", member.name))];
        member.create(ns, &maps.map(|map| labelled(map, json!({"mine": "yes"}))));
    }
    let all = hub.proxied("*");
    let expected = [
        "edge/only-edge",
        "edge/same",
        "member1/only-member1",
        "member1/same",
        "member2/only-member2",
        "member2/same",
    ];
    for size in [0, 1, 2, 3, 500] {
        let list = all
            .try_kubectl(&format!("-n as-one get cm -l mine --chunk-size={size} -o json"))
            .json();
        assert_eq!(found(&list), expected, "{size}");
    }
    let table = all.kubectl("-n as-one get cm --field-selector=metadata.name=same --chunk-size=2");
    let ends = Vec::from_iter(table.lines().map(|row| row.split_whitespace().last().unwrap()));
    assert_eq!(ends, ["CLUSTER", "edge", "member1", "member2"]);
    let one = all.try_kubectl("-n as-one get cm --field-selector=metadata.name=same@edge -o json");
    assert_eq!(found(&one.json()), ["edge/same"]);
    all.try_kubectl("-n as-one get cm -l a=b=c").refused("edge: found '='");

    all.try_kubectl("-n as-one delete cm/same")
        .refused("edge, member1, member2; name one, as in same@edge");
    all.try_kubectl("-n as-one get cm/same@egde").refused(r#"no cluster is named "egde""#);
    all.try_kubectl("-n as-one exec deploy/web@edge -- true").refused("a Pod in any cluster");
    all.try_kubectl("-n as-one create cm new").refused("neither create");
    all.kubectl("-n as-one label cm/only-edge seen=yes");
    assert_eq!(fleet.edge.get("ConfigMap", ns, "only-edge")["metadata"]["labels"]["seen"], "yes");
    let read = merged(
        all.try_kubectl("-n as-one get cm/same@member1 -o json").json(),
        json!({"data": {"a": "b"}}),
    );
    all.pipe("replace", std::slice::from_ref(&read)).ok();
    all.pipe("replace", &[read]).refused("has been modified");
    let stored = fleet.member1.get("ConfigMap", ns, "same");
    assert!(stored["data"]["a"] == "b" && stored["metadata"]["annotations"].is_null(), "{stored}");
    all.kubectl("-n as-one delete cm/same@member2");
    assert_eq!(
        fleet.members().map(|member| member.has("ConfigMap", ns, "same")),
        [true, false, true]
    );

    fleet.edge.until_created(ns, &pod("lonely"));
    fleet.edge.object("Pod", ns, "lonely").until_field("/status/phase", "Running");
    assert_contains(&all.kubectl("-n as-one exec lonely -- echo ahoy"), "ahoy");
    assert_contains(&all.kubectl("-n as-one logs lonely"), "lonely");
}

#[test]
fn registries_serve_just_what_they_select_and_callers_see_just_what_they_may() {
    let fleet = shared_federation();
    let (hub, ns, other) = (&fleet.hub, fleet.namespace("found"), fleet.namespace("unfound"));
    for member in [&fleet.member1, &fleet.edge] {
        hub.until_reachable(&member.name);
        member
            .pipe(
                "apply -n found",
                &[labelled(secret("key", "hunter2"), json!({"in": member.name}))],
            )
            .ok();
        member.create(other, &[secret("key", "hunter2")]);
    }
    hub.until_reachable("member2");
    let cached = |client: &HubClient, path: &str| {
        client.try_kubectl(&format!("get --raw {CACHE_PATH}/api/v1/{path}"))
    };
    assert_eq!(found(&cached(hub, "namespaces/found/secrets").json()), [""; 0]);
    hub.create("", &[registry(ns, "v1", "Secret"), registry(ns, "v1", "Absent")]);
    hub.object("ResourceRegistry", "", "found-absent").until_false("Ready", "serves Absent in v1");
    hub.run_cli("explain resourceregistry/found-absent").says("Ready=False: none of its clusters");
    let list = until_it(
        || cached(hub, "secrets").json(),
        |list| found(list) == ["edge/key", "member1/key"],
    );
    assert!(
        list["kind"] == "SecretList"
            && !list.to_string().contains("hunter2")
            && list["items"][0]["data"].is_null(),
        "{list}"
    );
    assert_eq!(
        found(&cached(hub, "namespaces/found/secrets/key?labelSelector=in!=edge").json()),
        ["member1/key"]
    );
    let first = cached(hub, "secrets?limit=1").json();
    let second =
        cached(hub, &format!("secrets?limit=1&continue={}", text(&first["metadata"]["continue"])))
            .json();
    assert_eq!([found(&first), found(&second)].concat(), ["edge/key", "member1/key"]);
    assert_eq!(second["metadata"]["continue"], "");
    let proxy = global_proxy(hub);
    assert_eq!(
        found(&proxy.try_kubectl("get secrets -A -o json").json()),
        ["edge/key", "member1/key"]
    );
    proxy.try_kubectl("-n unfound get secret/key").refused("NotFound");
    assert_contains(&proxy.kubectl("get clusters"), "member2");

    hub.kubectl("-n found create serviceaccount seeker");
    let seeker = hub.with_token("seeker", hub.kubectl("-n found create token seeker").trim());
    cached(&seeker, "secrets").refused("Forbidden");
    hub.kubectl("create clusterrolebinding seeker --clusterrole=flotilla:search --serviceaccount=found:seeker");
    fleet.edge.grant(ns, "system:serviceaccount:found:seeker", &["list"], &["Secret"]);
    let partial = until_it(|| cached(&seeker, "secrets"), |reply| reply.status.success());
    assert_contains(
        &partial.stderr,
        "lacks member1, member2: system:serviceaccount:found:seeker may not list secrets",
    );
    assert_eq!(found(&partial.json()), ["edge/key"]);
    seeker.run_cli("search key --kind secrets").refused("may not list secrets in all namespaces");
    let rows = seeker.run_cli("search IN=E --kind secrets -n found").ok();
    assert_eq!(
        Vec::from_iter(rows.split_whitespace().skip(5)),
        ["edge", "found", "Secret", "key", "label", "in=edge"]
    );
    let proxy = global_proxy(&seeker);
    let live = until_it(
        || proxy.try_kubectl("-n found get secrets -o json"),
        |reply| reply.status.success(),
    );
    assert_eq!(found(&live.json()), ["edge/key"]);
    proxy.try_kubectl("-n found get secrets --watch").refused("cannot watch");
    proxy.try_kubectl("get clusters").refused("Forbidden");
    hub.run_cli("search key --kind nothings")
        .refused(r#"no cluster has a resource named "nothings""#);
    hub.kubectl("delete clusterrolebinding/seeker resourceregistries/found-secret resourceregistries/found-absent");
    until(|| found(&cached(hub, "secrets").json()).is_empty());
}

#[test]
fn a_member_that_is_lost_is_named_ends_watches_and_makes_writes_name_their_cluster() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("watched"));
    let members = [&fleet.member1, &fleet.edge];
    members.iter().for_each(|member| hub.until_reachable(&member.name));
    members.iter().for_each(|member| drop(member.create(ns, &[empty_map("first")])));
    let (all, path) = (
        hub.proxied("*"),
        "/apis/cluster.karmada.io/v1alpha1/clusters/*/proxy/api/v1/namespaces/watched/configmaps",
    );
    let page: Value =
        read(send(&hub.route, &format!("{path}?limit=1"), &[], None)).1.parse().unwrap();
    let watch =
        format!("{path}?watch=1&resourceVersion={}", text(&page["metadata"]["resourceVersion"]));
    fleet.member1.kubectl("-n watched delete cm/first");
    let mut events = send(&hub.route, &watch, &[], None);
    assert!(hears(&mut events, "DELETED"));
    fleet.edge.create(ns, &[empty_map("second")]);
    assert!(hears(&mut events, "second"));
    let mut table =
        Daemon::start(all.command("-n watched get cm --watch"), &folder("watched").join("table"));
    table.until_it_says("second");
    fleet.member1.create(ns, &[empty_map("third")]);
    assert!(
        table
            .until_it_says("third")
            .lines()
            .any(|row| row.starts_with("third") && row.ends_with("member1"))
    );

    fleet.edge.proxy().set_open(false);
    hub.cluster("edge").until_condition("Ready", "False");
    assert!(!hears(&mut events, "nothing more"));
    assert_eq!(read(send(&hub.route, &watch, &[], None)).0, 410);
    let next = format!("{path}?limit=1&continue={}", text(&page["metadata"]["continue"]));
    assert_eq!(read(send(&hub.route, &next, &[], None)).0, 410);
    let partial = until_it(
        || all.try_kubectl("-n watched get cm"),
        |list| list.stderr.contains("lacks edge: not Ready"),
    );
    assert_contains(&partial.ok(), "third");
    assert_contains(&hub.run_cli("search third --kind cm").stderr, "lacks edge: not Ready");
    all.try_kubectl("-n watched delete cm/third")
        .refused("edge did not answer and may have it too");
    all.kubectl("-n watched delete cm/third@member1");
}

#[test]
fn a_registry_keeps_its_objects_in_opensearch_and_says_when_it_cannot() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("exported"));
    let documents = Arc::new(Mutex::new(BTreeMap::new()));
    let stored = documents.clone();
    let (port, _server) = serve(None, move |request| {
        let stored = stored.clone();
        async move {
            // `ada:hunter2`.
            if request
                .headers()
                .get("authorization")
                .is_none_or(|own| own != "Basic YWRhOmh1bnRlcjI=")
            {
                return relay::json(StatusCode::UNAUTHORIZED, "{}");
            }
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let mut lines =
                serde_json::Deserializer::from_slice(&body).into_iter::<Value>().flatten();
            while let Some(action) = lines.next() {
                match (&action["index"], &action["delete"]) {
                    (Value::Null, deleted) => stored.lock().remove(text(&deleted["_id"])),
                    (added, _) => stored.lock().insert(
                        text(&added["_id"]).to_owned(),
                        (added["_index"].clone(), lines.next().unwrap()),
                    ),
                };
            }
            relay::json(StatusCode::OK, r#"{"acknowledged": true, "items": []}"#)
        }
    });
    let login = |password| {
        object(
            "v1",
            "Secret",
            "login",
            json!({"stringData": {"username": "ada", "password": password}}),
        )
    };
    hub.apply(ns, &[login("wrong")]);
    let web = fleet.edge.create(ns, &[service("web")]).remove(0);
    let store = json!({"addresses": [format!("http://127.0.0.1:{port}")], "secretRef": {"namespace": ns, "name": "login"}});
    hub.create(
        "",
        &[with_spec(registry(ns, "v1", "Service"), json!({"backendStore": {"openSearch": store}}))],
    );
    let exporting = hub.object("ResourceRegistry", "", "exported-service");
    exporting.until_false("Exported", "401");
    hub.apply(ns, &[login("hunter2\n")]);
    exporting.until_condition("Exported", "True");
    let (index, document) = documents.lock()[uid(&web)].clone();
    assert!(
        index == "kubernetes-service" && text(&document["spec"]).contains("clusterIP"),
        "{document}"
    );
    fleet.edge.kubectl("-n exported delete service/web");
    until(|| documents.lock().is_empty());
    hub.kubectl("delete resourceregistries/exported-service");
}
