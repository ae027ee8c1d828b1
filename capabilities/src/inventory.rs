//! All objects of a Rego policy's kinds, laid out as its mode expects them under `data`.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wasmgate_api::capability::{ContextResource, Grants};
use wasmgate_runtime::{Inventory, InventoryLayout};

use crate::call::{Call, List};
use crate::kubernetes::Kubernetes;

/// Marks a version made from the content, which no sum of the cache's versions reaches.
const FROM_CONTENT: u64 = 1 << 63;

struct Part {
    resource: ContextResource,
    list: String,
    plural: String,
}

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
) -> Result<Option<Inventory>, String> {
    if known.is_some() && known == version(cluster, grants) {
        return Ok(None);
    }

    let parts = grants.resources.iter().map(async |resource| {
        let (list, version) = cluster.list(&everything(resource)).await?;
        let part = Part {
            resource: resource.clone(),
            list,
            plural: cluster
                .plural(&resource.api_version, &resource.kind)
                .await?,
        };
        Ok::<_, String>((part, version))
    });
    let parts: Vec<_> = parts.collect();
    let parts = futures::future::try_join_all(parts).await?;
    let (parts, versions): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let version = versions.into_iter().sum();
    let inventory = tokio::task::spawn_blocking(move || arrange(&parts, layout, version));
    let inventory = inventory.await.map_err(|error| error.to_string())??;
    Ok(Some(inventory).filter(|inventory| Some(inventory.version) != known))
}

/// The inventory made from single calls, in the order in which recordings have them.
pub(crate) async fn by_calls<F: Future<Output = Result<String, String>>>(
    grants: &Grants,
    layout: InventoryLayout,
    answer: impl Fn(Call) -> F,
) -> Result<Inventory, String> {
    let mut parts = Vec::new();
    for resource in &grants.resources {
        parts.push(Part {
            resource: resource.clone(),
            list: answer(Call::KubernetesListResourceAll(everything(resource))).await?,
            plural: String::new(),
        });
    }
    if layout == InventoryLayout::Opa {
        for part in &mut parts {
            let ContextResource { api_version, kind } = part.resource.clone();
            let plural =
                answer(Call::KubernetesGetResourcePluralName { api_version, kind }).await?;
            part.plural = serde_json::from_str(&plural)
                .map_err(|error| format!("a plural name is not a JSON string: {error}"))?;
        }
    }
    arrange(&parts, layout, None)
}

fn everything(resource: &ContextResource) -> List {
    List {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        ..List::default()
    }
}

#[derive(Default, Serialize)]
#[serde(transparent)]
struct Folder<'a>(BTreeMap<String, Node<'a>>);

#[derive(Serialize)]
#[serde(untagged)]
enum Node<'a> {
    Folder(Folder<'a>),
    Object(&'a RawValue),
}

impl<'a> Folder<'a> {
    /// None if an object is in the way, which takes two kinds with one plural.
    fn open(&mut self, path: &[&str]) -> Option<&mut Self> {
        path.iter().try_fold(self, |folder, &name| {
            let entry = folder.0.entry(name.to_owned());
            match entry.or_insert_with(|| Node::Folder(Self::default())) {
                Node::Folder(inner) => Some(inner),
                Node::Object(_) => None,
            }
        })
    }
}

fn arrange(
    parts: &[Part],
    layout: InventoryLayout,
    version: Option<u64>,
) -> Result<Inventory, String> {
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

    let mut root = Folder::default();
    if layout == InventoryLayout::Gatekeeper {
        root.open(&["cluster"]);
        root.open(&["namespace"]);
    }
    for part in parts {
        let ContextResource { api_version, kind } = &part.resource;
        let unreadable = |error| format!("the list of {api_version}/{kind} is not valid: {error}");
        let list: Items<'_> = serde_json::from_str(&part.list).map_err(unreadable)?;
        for object in list.items {
            let Item { metadata } = serde_json::from_str(object.get()).map_err(unreadable)?;
            let namespace = metadata
                .namespace
                .as_deref()
                .filter(|name| !name.is_empty());
            let path: &[&str] = match (layout, namespace) {
                (InventoryLayout::Opa, None) => &[&part.plural],
                (InventoryLayout::Opa, Some(namespace)) => &[&part.plural, namespace],
                (_, None) => &["cluster", api_version, kind],
                (_, Some(namespace)) => &["namespace", namespace, api_version, kind],
            };
            let clash = || format!("two granted kinds are both called {}", part.plural);
            let folder = root.open(path).ok_or_else(clash)?;
            folder.0.insert(metadata.name, Node::Object(object));
        }
    }

    let json = serde_json::to_vec(&root).map_err(|error| error.to_string())?;
    let version = version.unwrap_or_else(|| {
        let hash = digest(&SHA256, &json);
        let start = hash.as_ref().first_chunk().copied().unwrap_or_default();
        u64::from_le_bytes(start) | FROM_CONTENT
    });
    Ok(Inventory { version, json })
}
