use flotilla_api::{
    MetaExt,
    selector::{LabelOperator, LabelSelector},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub fn matches(selector: &LabelSelector, object: &ObjectMeta) -> bool {
    selector.match_labels.iter().all(|(key, value)| object.label(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| {
            let value = object.label(&requirement.key);
            let listed = requirement.values.iter().any(|listed| Some(listed.as_str()) == value);
            match requirement.operator {
                LabelOperator::In => listed,
                LabelOperator::NotIn => !listed,
                LabelOperator::Exists => value.is_some(),
                LabelOperator::DoesNotExist => value.is_none(),
            }
        })
}
