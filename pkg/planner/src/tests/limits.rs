//! A template past a limit is refused at once, and its copies stay as they were.

use flotilla_api::size::MAX_ANNOTATION_BYTES;

use super::*;

#[test]
fn a_template_that_is_too_large_too_deep_or_too_annotated_is_held_with_the_cause() {
    let mut noise = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..1_530_000).map(|_| noise.alphanumeric()));
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    let annotated = "its own annotations take 262124 bytes and Flotilla's";
    let annotations = json!({"a": "x".repeat(MAX_ANNOTATION_BYTES - 21)});
    for (edit, expected) in [
        (json!({"blob": noise}), "KiB, and the limit is 1472"),
        (json!({"deep": deep}), "nested more than 100 levels deep"),
        (json!({"annotations": annotations}), annotated),
    ] {
        let mut hub = Hub::with("Pod", "web", pod("v1"));
        hub.govern("web", &["a"], json!({}));
        hub.settle();
        let mut object = hub.template("web").manifest.to_value();
        object["metadata"]["uid"] = "web".into();
        object["spec"]["containers"][0]["image"] = "v2".into();
        match edit.get("annotations") {
            Some(annotations) => object["metadata"]["annotations"] = annotations.clone(),
            None => object["spec"]["extra"] = edit,
        }
        hub.add(object);
        assert_eq!((hub.settle(), hub.image_in("a")), ("a/web".into(), "v1".into()));
        let error = hub.plan("web").errors.remove(0);
        assert!(error.reason == "TooLarge" && error.cause.contains(expected), "{error}");
    }
}
