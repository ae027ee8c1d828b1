//! Image references, and what their registries say of them.

use serde_json::{Value, json};
use wasmgate_cel::{ClusterReader, Data, Extension, Failure};
use wasmgate_kubernetes::object::text;
use wasmgate_sdk::Image;

use super::{Outcome, ask, failure, function};

pub(crate) const DIGEST_CALL: &str = "oci/v1/manifest_digest";
pub(super) const CALLS: [&str; 3] = [
    DIGEST_CALL,
    "oci/v1/oci_manifest",
    "oci/v1/oci_manifest_config",
];

pub(super) const FUNCTIONS: &[Extension] = &[
    function("image", "(string)Image", |args, _| {
        Ok(parts(&args[0])?.into())
    }),
    function("parseImageReference", "(string)Image", |args, _| {
        Ok(parts(&args[0])?.into())
    }),
    function("isImage", "(string)bool", |args, _| {
        Ok(Image::parse(args[0].text()?).is_ok().into())
    }),
    function("registry", "Image.()string", |args, _| {
        part(args, "registry")
    }),
    function("repository", "Image.()string", |args, _| {
        part(args, "repository")
    }),
    function("identifier", "Image.()string", |args, _| {
        part(args, "identifier")
    }),
    function("tag", "Image.()string", |args, _| part(args, "tag")),
    function("digest", "Image.()string", |args, _| part(args, "digest")),
    function("containsDigest", "Image.()bool", |args, _| {
        Ok((!part(args, "digest")?.text()?.is_empty()).into())
    }),
    function("image.GetMetadata", "(string)dyn", metadata),
    function("image.getMetadata", "(string)dyn", metadata),
];

fn parts(reference: &Data) -> Result<Value, Failure> {
    let image = Image::parse(reference.text()?).map_err(failure)?;
    let tag = image.effective_tag().filter(|_| image.digest().is_none());
    Ok(json!({
        "registry": match image.registry() {
            "docker.io" => "index.docker.io",
            other => other,
        },
        "repository": image.repository(),
        "identifier": image.digest().or(tag),
        "tag": tag.unwrap_or_default(),
        "digest": image.digest().unwrap_or_default(),
    }))
}

fn part(args: &[Data], name: &str) -> Outcome {
    Ok(args[0].json()?[name]
        .as_str()
        .ok_or(Failure::NoOverload)?
        .into())
}

pub(crate) fn metadata(args: &[Data], host: &dyn ClusterReader) -> Outcome {
    let (mut all, image) = (parts(&args[0])?, args[0].json()?);
    let [digest, top, for_platform] = CALLS.map(|call| move || ask(host, call, image));
    let (digest, top, mut for_platform) = (digest()?["digest"].take(), top()?, for_platform()?);
    let name = text(image).split('@').next().unwrap_or_default();
    all["resolvedImage"] = format!("{name}@{}", text(&digest)).into();
    (all["image"], all["digest"]) = (image.clone(), digest);
    all["imageIndex"] = if top.get("manifests").is_some() {
        top
    } else {
        Value::Null
    };
    for field in ["manifest", "config"] {
        all[field] = for_platform[field].take();
    }
    // Kyverno leaves out what is empty.
    all.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, it| !it.is_null() && it != ""));
    Ok(all.into())
}
