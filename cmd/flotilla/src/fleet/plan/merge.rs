//! Has kubectl merge files with the objects that the hub has, in a dry run.

use std::{collections::BTreeMap, io::Write, process::Stdio};

use anyhow::{Context, Result, bail};
use flotilla_actions::admit::Manifest;
use flotilla_api::{ObjectId, size};
use serde_json::Value;

use crate::fleet::{Hub, kubectl::Kubectl};

/// What each object would become. The user's own kubectl is the one that will apply them.
pub async fn merge(hub: &Hub, inputs: &[&Manifest]) -> Result<BTreeMap<ObjectId, Value>> {
    if inputs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let kubectl = Kubectl::find(hub).await?;
    // Client-side apply keeps the manifest in an annotation, so a large one can only be applied server-side.
    let (small, large): (Vec<_>, Vec<_>) = inputs
        .iter()
        .partition(|input| size::stored_bytes(&input.document.value) < size::MAX_ANNOTATION_BYTES);
    let mut merged = merge_with(&kubectl, &[], &small)?;
    merged.extend(merge_with(&kubectl, &["--server-side", "--force-conflicts"], &large)?);
    Ok(merged)
}

fn merge_with(
    kubectl: &Kubectl,
    flags: &[&str],
    inputs: &[&Manifest],
) -> Result<BTreeMap<ObjectId, Value>> {
    if inputs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let error = match dry_apply(kubectl, flags, inputs)? {
        Ok(merged) => return Ok(merged),
        Err(error) => error,
    };
    for input in inputs {
        if let Err(why) = dry_apply(kubectl, flags, &[input])? {
            bail!("{}: {}: {why}", input.document.origin, input.id);
        }
    }
    bail!(error)
}

/// The inner error is why the objects were refused.
fn dry_apply(
    kubectl: &Kubectl,
    flags: &[&str],
    inputs: &[&Manifest],
) -> Result<Result<BTreeMap<ObjectId, Value>, String>> {
    // For a List, kubectl would download the hub's whole OpenAPI v2 document, and may time out.
    let stream =
        String::from_iter(inputs.iter().map(|input| format!("{}\n", input.document.value)));
    let mut command = kubectl.command(None, "apply");
    command.args(["--dry-run=server", "--output=json", "--show-managed-fields", "--filename=-"]);
    command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run kubectl")?;
    let mut stdin = child.stdin.take().context("kubectl has no input")?;
    // If kubectl stops reading, its own error says why.
    std::thread::spawn(move || drop(stdin.write_all(stream.as_bytes())));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Ok(Err(cause(&String::from_utf8_lossy(&output.stderr))));
    }
    let mut listed: Value =
        serde_json::from_slice(&output.stdout).context("kubectl did not list the objects")?;
    let objects = match listed["kind"] == "List" {
        true => serde_json::from_value(listed["items"].take())?,
        false => vec![listed],
    };
    let with_id = |object| Some((ObjectId::of(&object)?, object));
    Ok(Ok(objects.into_iter().filter_map(with_id).collect()))
}

/// kubectl's complaint without the patch and the object that it quotes, which may be a Secret.
fn cause(stderr: &str) -> String {
    let text = stderr.rsplit("\nfor: ").next().unwrap_or_default();
    let lines = text.lines().filter(|line| !line.starts_with("Warning: "));
    let text = Vec::from_iter(lines).join(" ");
    let quotes_object = text.contains("patch: Invalid value: ");
    let separator = if quotes_object { "\": " } else { "\"STDIN\": " };
    let text = text.rsplit(separator).next().unwrap_or_default();
    // Server-side apply quotes a value of the wrong type.
    text.split(", got &").next().unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_that_server_side_apply_refuses_is_not_quoted() {
        let why = "Error from server: failed to create typed patch object (shop/key; /v1, Kind=Secret): .stringData.pin: expected string";
        let stderr = format!("{why}, got &value.valueUnstructured{{Value:987654}}\n");
        assert_eq!(super::cause(&stderr), why);
    }
}
