//! Reads the request, the settings and policy resources.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use wasmgate_dialects::PolicyFiles;
use wasmgate_kubernetes::manifests::{Manifest, Manifests};
use wasmgate_kubernetes::review::Request;
use wasmgate_kubernetes::yaml;
use wasmgate_policy::Policy;
use wasmgate_policy::exception::Exception;

use crate::files;

pub(super) fn request(path: &Path, raw: bool) -> Result<Request> {
    #[derive(Deserialize)]
    struct Typed {
        kind: String,
    }
    let in_file = || path.display().to_string();
    let bytes = files::read(path)?;
    // JSON is kept byte for byte. Anything else is read as a manifest.
    let json = match Request::from_raw(&bytes) {
        Ok(clean) => clean.json().to_owned(),
        Err(error) => match yaml::single(&bytes) {
            Ok(Some(document)) if document.value.is_object() => document.value.to_string(),
            _ => return Err(error).with_context(in_file),
        },
    };
    let is_review =
        serde_json::from_str::<Typed>(&json).is_ok_and(|it| it.kind == "AdmissionReview");
    let read = match (raw, is_review) {
        (true, _) => Request::from_raw,
        (false, true) => Request::from_review,
        (false, false) => Request::from_admission_request,
    };
    let is_object = !raw && !is_review && serde_json::from_str::<Typed>(&json).is_ok();
    let request = read(json.as_bytes()).map_err(anyhow::Error::from);
    let request = request.map_err(|error| match is_object {
        true => error.context(
            "it is an object; `wasmgate scaffold admission-request` makes a request of one",
        ),
        false => error,
    });
    request.with_context(in_file)
}

pub(crate) fn settings(path: Option<&Path>, json: Option<&str>) -> Result<Map<String, Value>> {
    let (source, bytes) = match (path, json) {
        (Some(path), _) => (path.display().to_string(), files::read(path)?),
        (None, json) => (
            "--settings-json".to_owned(),
            json.unwrap_or_default().into(),
        ),
    };
    match yaml::single(&bytes)
        .with_context(|| source.clone())?
        .map(|document| document.value)
    {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(settings)) => Ok(settings),
        Some(_) => bail!("{source}: the settings must be a mapping"),
    }
}

/// As `kwctl` does, it tries a policy that a cluster would refuse.
pub(super) fn resources(path: &Path) -> Result<(Vec<Policy>, Vec<Arc<Exception>>)> {
    let files = PolicyFiles::read(Manifests::read(&[path.to_owned()]), "default", None);
    files.problems.into_iter().next().map_or(Ok(()), Err)?;
    for remark in files
        .refusals
        .iter()
        .map(ToString::to_string)
        .chain(files.notes)
    {
        tracing::warn!("{remark}");
    }
    let others = files.others.iter().map(Manifest::type_of);
    for (_, kind) in others.filter(|(_, kind)| *kind != "PolicyServer") {
        tracing::warn!("{}: a {kind} is no policy, and is not used", path.display());
    }
    let mut policies = [files.policies, files.refused].concat();
    policies.sort_by_key(|(_, origin)| origin.place(&[]).line);
    ensure!(!policies.is_empty(), "{} holds no policy", path.display());
    Ok((
        policies.into_iter().map(|(policy, _)| policy).collect(),
        files.exceptions,
    ))
}
