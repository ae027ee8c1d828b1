//! All objects of a Rego policy's kinds, each with its place under `data`.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use serde::Deserialize;
use serde_json::value::RawValue;
use wasmgate_kubernetes::object::group_and_version;
use wasmgate_policy::capability::{ContextResource, Grants};
use wasmgate_policy::host::HostError;
use wasmgate_runtime::{Inventory, InventoryLayout};

use crate::call::{DecodedCall, List};
use crate::kubernetes::Kubernetes;
use crate::{invalid, unavailable};

/// Marks a version made from the content, which no sum of the cache's versions reaches.
const FROM_CONTENT: u64 = 1 << 63;

type Objects = BTreeMap<Vec<String>, Arc<str>>;

/// Each kind's version only grows, so their sum changes when any of them does.
pub(crate) fn version(cluster: &Kubernetes, grants: &Grants) -> Option<u64> {
    let kinds = grants.resources.iter();
    kinds
        .map(|each| cluster.version(&each.api_version, &each.kind))
        .sum()
}

/// The inventory, unless it is still at the `known` version.
pub(crate) async fn current(
    cluster: &Kubernetes,
    grants: &Grants,
    layout: InventoryLayout,
    known: Option<u64>,
) -> Result<Option<Inventory>, HostError> {
    if known.is_some() && known == version(cluster, grants) {
        return Ok(None);
    }
    let (resources, lacking) = cluster.spelled_out(&grants.resources)?;
    let kinds = resources.iter().map(async |resource| {
        let listing = cluster.select(&everything(resource)).await?;
        let plural = cluster
            .plural(&resource.api_version, &resource.kind)
            .await?;
        Ok::<_, HostError>((resource.clone(), plural, listing))
    });
    let kinds: Vec<_> = kinds.collect();
    let kinds = futures::future::try_join_all(kinds).await?;
    if layout == InventoryLayout::Opa {
        check_plurals(
            kinds
                .iter()
                .map(|(resource, plural, _)| (resource, plural.as_str())),
        )?;
    }

    let inventory = tokio::task::spawn_blocking(move || {
        let objects = kinds.iter().flat_map(|(resource, plural, listing)| {
            listing.objects.iter().map(move |object| {
                let path = path(layout, resource, plural, object.namespace_and_name());
                (path, object.listed().clone())
            })
        });
        let version = kinds.iter().map(|(_, _, listing)| listing.version).sum();
        let objects: Objects = objects.collect();
        complete(objects, version).map(|it| Inventory { lacking, ..it })
    });
    let inventory = inventory.await.map_err(unavailable)??;
    Ok(Some(inventory).filter(|inventory| Some(inventory.version) != known))
}

/// The inventory made from single calls, in the order in which recordings have them. A recording
/// holds each policy's inventory once, however often the policy then runs.
pub(crate) async fn by_calls<F: Future<Output = Result<String, HostError>>>(
    grants: &Grants,
    layout: InventoryLayout,
    known: Option<u64>,
    answer: impl Fn(DecodedCall) -> F,
) -> Result<Option<Inventory>, HostError> {
    #[derive(Deserialize)]
    struct Items<'a> {
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Item {
        metadata: Names,
    }
    #[derive(Deserialize)]
    struct Names {
        name: String,
        namespace: Option<String>,
    }

    if known.is_some() {
        return Ok(None);
    }
    let mut lists = Vec::new();
    for resource in &grants.resources {
        lists.push(answer(DecodedCall::KubernetesListResourceAll(everything(resource))).await?);
    }
    let mut objects = Objects::new();
    for (resource, list) in grants.resources.iter().zip(lists) {
        let ContextResource { api_version, kind } = resource.clone();
        let about = format!("{api_version}/{kind}");
        let unreadable = |error| invalid(format!("a reply about {about} is not valid: {error}"));
        let mut plural = String::new();
        if layout == InventoryLayout::Opa {
            let reply =
                answer(DecodedCall::KubernetesGetResourcePluralName { api_version, kind }).await?;
            plural = serde_json::from_str(&reply).map_err(unreadable)?;
        }
        let Items { items } = serde_json::from_str(&list).map_err(unreadable)?;
        for object in items {
            let Item { metadata } = serde_json::from_str(object.get()).map_err(unreadable)?;
            let namespace = metadata.namespace.unwrap_or_default();
            let names = (&*namespace, &*metadata.name);
            objects.insert(path(layout, resource, &plural, names), object.get().into());
        }
    }
    complete(objects, None).map(Some)
}

fn everything(resource: &ContextResource) -> List {
    List {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        ..List::default()
    }
}

fn path(
    layout: InventoryLayout,
    ContextResource { api_version, kind }: &ContextResource,
    plural: &str,
    (namespace, name): (&str, &str),
) -> Vec<String> {
    let keys: &[&str] = match (layout, namespace) {
        (InventoryLayout::Opa, "") => &[plural, name],
        (InventoryLayout::Opa, _) => &[plural, namespace, name],
        (InventoryLayout::Gatekeeper, "") => &["cluster", api_version, kind, name],
        (InventoryLayout::Gatekeeper, _) => &["namespace", namespace, api_version, kind, name],
    };
    keys.iter().map(|&key| key.to_owned()).collect()
}

fn complete(objects: Objects, version: Option<u64>) -> Result<Inventory, HostError> {
    let mut neighbours = objects.keys().zip(objects.keys().skip(1));
    if let Some((path, _)) = neighbours.find(|(path, next)| next.starts_with(path)) {
        let path = path.join("/");
        let cause = format!("two granted kinds both have a place at {path}");
        return Err(invalid(cause));
    }
    let version = version.unwrap_or_else(|| {
        let mut hash = Context::new(&SHA256);
        objects
            .values()
            .for_each(|json| hash.update(json.as_bytes()));
        let start = hash.finish().as_ref().first_chunk().copied();
        u64::from_le_bytes(start.unwrap_or_default()) | FROM_CONTENT
    });
    Ok(Inventory {
        version,
        objects,
        lacking: Vec::new(),
    })
}

/// In `opa` mode a kind's key is its plural, so an object could hide that of another group.
fn check_plurals<'a>(
    kinds: impl Iterator<Item = (&'a ContextResource, &'a str)>,
) -> Result<(), HostError> {
    let mut seen = BTreeMap::new();
    for (resource, plural) in kinds {
        let (ours, theirs) = (
            &resource.api_version,
            *seen.entry(plural).or_insert(&resource.api_version),
        );
        if group_and_version(ours).0 != group_and_version(theirs).0 {
            return Err(invalid(format!(
                "the {plural} of {theirs} and of {ours} would hide each other in data.kubernetes; grant one of them, or use the gatekeeper mode"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_may_share_a_plural_only_within_a_group() {
        let check = |versions: [&str; 2]| {
            let kinds = versions.map(|it| ContextResource {
                api_version: it.into(),
                kind: "Service".into(),
            });
            check_plurals(kinds.iter().map(|it| (it, "services")))
        };
        assert!(check(["example.com/v1", "example.com/v2"]).is_ok());
        let error = check(["v1", "example.com/v1"]).unwrap_err().to_string();
        assert!(error.contains("of v1 and of example.com/v1"), "{error}");
    }
}
