use serde_json::json;

use super::*;

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const JSON_MAP: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Document>> {
    objects("f", bytes.as_ref())
}

#[test]
fn every_form_that_kubectl_reads_gives_the_same_objects_with_their_lines() {
    let utf16 = format!("\u{feff}{MAP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = format!("apiVersion: v1\nkind: List\nitems: [{JSON_MAP}, {JSON_MAP}]");
    let typed_list = "apiVersion: v1\nkind: ConfigMapList\nitems: [metadata: {name: a}]";
    let cases: [(Vec<u8>, &[&str]); 9] = [
        (format!("{MAP}---\n{MAP}").into(), &["f:1", "f:5"]),
        (format!("---\n# nothing\n---\n\n---\n{MAP}---\n").into(), &["f:6"]),
        (format!("\u{feff}{}", MAP.replace('\n', "\r\n")).into(), &["f:1"]),
        (utf16, &["f:1"]),
        (format!("{JSON_MAP}\n\n{JSON_MAP}").into(), &["f:1", "f:3"]),
        (format!("{JSON_MAP}\n---\n{MAP}").into(), &["f:1", "f:3"]),
        (list.into(), &["f:1, item 1", "f:1, item 2"]),
        (typed_list.into(), &["f:1, item 1"]),
        ("# only a comment\n".into(), &[]),
    ];
    for (bytes, origins) in cases {
        let objects = read(&bytes).unwrap();
        assert_eq!(Vec::from_iter(objects.iter().map(|object| &object.origin)), origins);
        assert!(objects.iter().all(|object| object.value == JSON_MAP.parse::<Value>().unwrap()));
    }
}

#[test]
fn scalars_and_anchors_mean_what_they_do_to_kubectl() {
    let spec = "spec:\n  mode: 0644\n  quoted: '0644'\n  flag: yes\n  9000: port\n  day: 2026-01-02\n  a: &base {x: 1, z: 1}\n  b: {<<: *base, z: 2}\n";
    let expected = json!({
        "mode": 420, "quoted": "0644", "flag": true, "9000": "port", "day": "2026-01-02",
        "a": {"x": 1, "z": 1}, "b": {"x": 1, "z": 2},
    });
    assert_eq!(read([MAP, spec].concat()).unwrap()[0].value["spec"], expected);
    assert_eq!(read(format!("{MAP}---\n").repeat(2000)).unwrap().len(), 2000);
}

#[test]
fn what_cannot_be_read_is_named_with_its_line_and_not_quoted() {
    let cases: [(Vec<u8>, &str); 6] = [
        (format!("{MAP}data:\n  key: hunter2\n   more: x\n").into(), "f:6: "),
        (format!("{MAP}---\nkind: Secret\n").into(), "f:5: the object needs apiVersion"),
        (format!("{MAP}---\nhunter2\n").into(), "f:5: this is not a Kubernetes object"),
        ("{\n\"a\": \"hunter2\"\n\"b\"".into(), "f:3: "),
        ([MAP.as_bytes(), b"x: \xe9"].concat(), "f:4: this is not UTF-8"),
        (format!("a: {}", "[".repeat(100_000)).into(), "f:1: "),
    ];
    for (bytes, start) in cases {
        let error = read(bytes).unwrap_err().to_string();
        assert!(error.starts_with(start) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_file_and_its_expansion_have_limits_that_are_told_in_plain_words() {
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(100));
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(10));
    let nested = format!("a0: &a0 x\n{}", String::from_iter((0..9).map(level)));
    let deep = |levels| format!("a: {}{}", "[".repeat(levels), "]".repeat(levels));
    for (yaml, expected) in [
        (wide, "with its aliases expanded, the file is over the limit of 32 MiB"),
        (nested, "its aliases repeat too much"),
        (deep(110), "this is nested more than 100 levels deep"),
    ] {
        let error = read([MAP, &yaml].concat()).unwrap_err().to_string();
        assert!(error.starts_with("f:") && error.ends_with(expected), "{error}");
    }
    read([MAP, &deep(99)].concat()).unwrap();
}
