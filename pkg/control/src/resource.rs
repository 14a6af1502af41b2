use std::any::TypeId;

use flotilla_api::group_of;
use k8s_openapi::NamespaceResourceScope;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::form_urlencoded;

use crate::{Error, Query, Result};

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One kind in one API version, and where an apiserver serves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl Resource {
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        Self {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            plural: K::plural(&()).into(),
            is_namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    /// The path of the collection in `namespace`, or across all of them if that is empty.
    pub(crate) fn collection_path(&self, namespace: &str) -> Result<String> {
        let mut path = version_path(&self.api_version)?;
        if self.is_namespaced && !namespace.is_empty() {
            path = format!("{path}/namespaces/{}", segment(namespace)?);
        }
        Ok(format!("{path}/{}", segment(&self.plural)?))
    }

    /// The path of a list or watch, with `more` parameters where they have a value.
    pub fn query_path(&self, query: &Query, more: &[(&str, &str)]) -> Result<String> {
        let selectors =
            [("labelSelector", query.labels.as_str()), ("fieldSelector", &query.fields)];
        let pairs = selectors.iter().chain(more).filter(|(_, value)| !value.is_empty());
        let parameters =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Ok(format!("{}?{parameters}", self.collection_path(&query.namespace)?))
    }

    /// The kind as kubectl prints it before a name: `pod`, `deployment.apps`.
    pub fn label(&self) -> String {
        format!("{}.{}", self.kind.to_lowercase(), self.group()).trim_end_matches('.').into()
    }

    pub fn object_path(&self, namespace: &str, name: &str) -> Result<String> {
        Ok(format!("{}/{}", self.collection_path(namespace)?, segment(name)?))
    }
}

pub(crate) fn version_path(api_version: &str) -> Result<String> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

/// Keeps a name from reaching any other path. The apiserver decodes `%2F` before it routes.
pub fn segment(text: &str) -> Result<String> {
    if ["", ".", ".."].contains(&text) || text.contains('/') {
        return Err(Error::Name(text.into()));
    }
    Ok(utf8_percent_encode(text, PATH_SEGMENT).to_string())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::rbac::v1::Role;

    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let roles = Resource::of::<Role>();
        assert_eq!(
            roles.object_path("shop", "a b?c#").unwrap(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%20b%3Fc%23"
        );
        for name in ["", "..", "../secrets/x"] {
            assert!(roles.object_path("shop", name).is_err(), "{name}");
        }
    }
}
