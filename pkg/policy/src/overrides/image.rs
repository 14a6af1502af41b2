//! The overrider of image names: `[registry/]repository[:tag][@digest]`.

use std::fmt;

use flotilla_api::overrides::{ImageComponent, ImageOverrider, Operator};
use serde_json::Value;

use super::{fields, patch};

pub fn apply(
    manifest: &mut Value,
    list: Option<&str>,
    edit: &ImageOverrider,
) -> Result<(), String> {
    if let Some(predicate) = &edit.predicate {
        let path = &predicate.path;
        return rewrite(patch::find(manifest, path)?, edit).map_err(|why| format!("{path} {why}"));
    }
    for container in fields::containers(manifest, list) {
        let name = container.get("name").cloned().unwrap_or_default();
        if let Some(image) = container.get_mut("image") {
            rewrite(image, edit)
                .map_err(|why| format!("the image of the container {name} {why}"))?;
        }
    }
    Ok(())
}

fn rewrite(field: &mut Value, edit: &ImageOverrider) -> Result<(), String> {
    let mut image = field.as_str().and_then(Image::parse).ok_or("is not an image name")?;
    let value = edit.value.as_deref().unwrap_or_default();
    let edited = |old: &str| match edit.operator {
        Operator::Add => format!("{old}{value}"),
        Operator::Replace => value.into(),
        Operator::Remove => String::new(),
    };
    match edit.component {
        ImageComponent::Registry => image.registry = edited(&image.registry),
        ImageComponent::Repository => image.repository = edited(&image.repository),
        ImageComponent::Tag => match edited(&image.tag) {
            digest if is_digest(&digest) => image.digest = digest,
            // A runtime goes by the digest, so with the old one a new tag would have no effect.
            tag if edit.operator != Operator::Add => (image.tag, image.digest) = (tag, "".into()),
            tag => image.tag = tag,
        },
    }
    let name = image.to_string();
    if Image::parse(&name).is_none() {
        // The value may be a Secret's.
        return Err(format!("would not be an image name with the new {:?}", edit.component));
    }
    *field = name.into();
    Ok(())
}

/// A part that is absent is empty.
struct Image {
    registry: String,
    repository: String,
    tag: String,
    digest: String,
}

impl Image {
    fn parse(text: &str) -> Option<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (registry, path) = (name.split_once('/'))
            .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or(("", name));
        let (repository, tag) = path.split_once(':').map_or((path, None), |(a, b)| (a, Some(b)));
        let is_valid = is_made_of(registry, ".-:[]")
            && repository.split('/').all(is_path_part)
            && tag.is_none_or(is_tag)
            && digest.is_none_or(is_digest);
        is_valid.then(|| Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.unwrap_or_default().into(),
            digest: digest.unwrap_or_default().into(),
        })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { registry, repository, tag, digest } = self;
        let mark = |mark, part: &str| if part.is_empty() { "" } else { mark };
        let (slash, colon, at) = (mark("/", registry), mark(":", tag), mark("@", digest));
        write!(f, "{registry}{slash}{repository}{colon}{tag}{at}{digest}")
    }
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_path_part(part: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    is_made_of(part, "._-")
        && part.starts_with(is_edge)
        && part.ends_with(is_edge)
        && !part.contains(char::is_uppercase)
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len()) && is_made_of(tag, "._-") && !tag.starts_with(['.', '-'])
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        !algorithm.is_empty()
            && is_made_of(algorithm, "+._-")
            && hex.len() >= 32
            && hex.chars().all(|c| c.is_ascii_hexdigit())
    })
}
