use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Reads and edits the optional fields of [`ObjectMeta`] without ceremony.
pub trait MetaExt {
    /// The name, or the empty string.
    fn name(&self) -> &str;
    /// The namespace, or the empty string.
    fn namespace(&self) -> &str;
    /// The UID, or the empty string.
    fn uid(&self) -> &str;
    /// The value of a label.
    fn label(&self, key: &str) -> Option<&str>;
    /// The value of an annotation.
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Sets a label, or with `None` removes it.
    fn set_label(&mut self, key: &str, value: Option<&str>);
    /// Sets an annotation, or with `None` removes it.
    fn set_annotation(&mut self, key: &str, value: Option<&str>);
    /// Whether a finalizer is present.
    fn has_finalizer(&self, finalizer: &str) -> bool;
    /// Adds a finalizer unless it is present or the object is being deleted.
    fn add_finalizer(&mut self, finalizer: &str);
    /// Whether deletion has been requested.
    fn is_deleting(&self) -> bool;
    /// Whether `flotilla migrate` has copied it, and the hub must not act on it yet.
    fn is_migrating(&self) -> bool {
        self.annotation(crate::keys::annotation::MIGRATING).is_some()
    }
}

type Strings = Option<std::collections::BTreeMap<String, String>>;

fn set(map: &mut Strings, key: &str, value: Option<&str>) {
    let mut entries = map.take().unwrap_or_default();
    match value {
        Some(value) => entries.insert(key.into(), value.into()),
        None => entries.remove(key),
    };
    // The apiserver never returns an empty map, and metadata is compared with what it returns.
    *map = (!entries.is_empty()).then_some(entries);
}

impl MetaExt for ObjectMeta {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn set_label(&mut self, key: &str, value: Option<&str>) {
        set(&mut self.labels, key, value);
    }

    fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        set(&mut self.annotations, key, value);
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().flatten().any(|present| present == finalizer)
    }

    fn add_finalizer(&mut self, finalizer: &str) {
        if !self.has_finalizer(finalizer) && !self.is_deleting() {
            self.finalizers.get_or_insert_default().push(finalizer.into());
        }
    }

    fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}
