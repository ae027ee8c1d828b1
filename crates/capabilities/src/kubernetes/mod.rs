//! The Kubernetes host calls, answered from given objects first, and then from a live cluster.

mod api_server;
mod given;
mod live;
mod mask;
mod object;
mod pull_secrets;
mod refusals;
mod schema;
mod store;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;
use wasmgate_kubernetes::kinds::ApiResource;
use wasmgate_kubernetes::matching::{parse_fields, parse_labels};
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::capability::ContextResource;
use wasmgate_policy::host::{HostError, Missing};

pub use self::given::{Given, GivenKind};
use self::given::{IndexedKind, IndexedKinds};
use self::live::LiveCluster;
use self::mask::Mask;
use self::object::{CachedObject, FIELD, quote};
use self::pull_secrets::PullSecretReader;
pub(crate) use self::pull_secrets::PullSecrets;
use crate::call::{CanI, Get, GetSchema, List};
use crate::{ObjectSource, Options, invalid, unavailable};

/// A longer list is put together away from the threads that serve requests.
const QUICK_LIST_BYTES: usize = 256 << 10;
const NO_CLUSTER: &str = "there is no connection to a Kubernetes cluster";

pub(crate) struct Kubernetes {
    given: Option<IndexedKinds>,
    schemas: HashMap<(String, String), String>,
    pub(crate) live: Option<LiveCluster>,
    pull_secrets: Option<PullSecretReader>,
}

/// The objects that a list call selects.
pub(crate) struct Selection {
    pub(crate) objects: Arc<Vec<Arc<CachedObject>>>,
    /// The kind's version, unless the objects came straight from the API server.
    pub(crate) version: Option<u64>,
}

impl Kubernetes {
    pub(crate) fn new(options: Options) -> Self {
        let mut schemas = HashMap::new();
        let (given, client) = match options.objects {
            ObjectSource::None => (None, None),
            ObjectSource::Live(client) => (None, Some(client)),
            ObjectSource::Given(given) => {
                schemas = given.schemas;
                (Some(given::index(given.kinds)), given.fallback)
            }
        };
        let (staleness, bytes) = (options.max_staleness, options.max_bytes_per_kind);
        let live = client.map(|client| LiveCluster::new(client, staleness, bytes));
        let granted = live.as_ref().zip(options.pod_pull_secrets_from);
        Self {
            pull_secrets: granted
                .map(|(live, granted)| PullSecretReader::new(live.api.clone(), granted)),
            given,
            schemas,
            live,
        }
    }

    /// Those of the Pod that the request is about.
    pub(crate) async fn pull_secrets(&self, request: Option<&Request>) -> Arc<PullSecrets> {
        match self.pull_secrets.as_ref().zip(request) {
            Some((reader, request)) => reader.of(request).await.unwrap_or_default(),
            None => Arc::default(),
        }
    }

    pub(crate) async fn select(&self, list: &List) -> Result<Selection, HostError> {
        let namespace = list.namespace.as_deref();
        // An empty name would mean all namespaces, which is another grant.
        if let Some(namespace) = namespace {
            wasmgate_cluster::checked_name(namespace).map_err(invalid)?;
        }
        let [labels, fields] = list.selectors();
        let mut requirements = parse_labels(labels).map_err(invalid)?;
        for mut field in parse_fields(fields).map_err(invalid)? {
            field.key.insert(0, FIELD);
            requirements.push(field);
        }
        if let Some(given) = self.complete(&list.api_version, &list.kind) {
            return given.list(namespace, requirements, list.having.as_ref());
        }
        let live = self.live_for(|| Missing::List(list.kind.clone()))?;
        live.list(list, &requirements).await
    }

    pub(crate) async fn list(&self, list: &List) -> Result<String, HostError> {
        let objects = self.select(list).await?.objects;
        let head = format!(
            r#"{{"apiVersion":{},"kind":{},"metadata":{{}},"items":["#,
            quote(&list.api_version),
            quote(&format!("{}List", list.kind))
        );
        let mask = Mask::new(list.field_masks.as_ref());
        let size: usize = objects.iter().map(|object| object.listed().len() + 1).sum();
        let join = move || join(head, &objects, &mask, size);
        let json = match size {
            ..QUICK_LIST_BYTES => join(),
            _ => (tokio::task::spawn_blocking(join).await).map_err(unavailable)?,
        };
        json.map_err(unavailable)
    }

    pub(crate) async fn get(&self, get: &Get) -> Result<String, HostError> {
        let given = self.given(&get.api_version, &get.kind);
        let missing = || Missing::Object(get.kind.clone(), get.name.clone());
        let whole = match given.and_then(|given| given.get(get)) {
            Some(settled) => settled?,
            None => self.live_for(missing)?.get(get).await?,
        };
        let mask = Mask::new(get.field_masks.as_ref());
        if mask.keeps_everything() {
            return Ok(whole);
        }
        let mut masked = String::new();
        mask.apply(&whole, &mut masked).map_err(unavailable)?;
        Ok(masked)
    }

    pub(crate) async fn can_i(&self, question: &CanI) -> Result<Value, HostError> {
        if self.given.is_none() && self.live.is_none() {
            return Err(unavailable(format!("{NO_CLUSTER}, which can_i needs")));
        }
        self.live_for(|| Missing::Authorization)?
            .can_i(question)
            .await
    }

    pub(crate) async fn schema(&self, question: &GetSchema) -> Result<String, HostError> {
        let GetSchema {
            api_version,
            kind,
            required,
        } = question;
        if let Some(given) = self.schemas.get(&(api_version.clone(), kind.clone())) {
            return Ok(given.clone());
        }
        let missing = || Missing::Object("CustomResourceDefinition of".into(), kind.clone());
        let published = async { self.live_for(missing)?.schema(api_version, kind).await };
        match published.await {
            Err(error)
                if !required
                    && (self.live.is_none() || matches!(error, HostError::NotFound(_))) =>
            {
                Ok("null".into())
            }
            published => Ok(published?.to_string()),
        }
    }

    pub(crate) async fn plural(&self, api_version: &str, kind: &str) -> Result<String, HostError> {
        if let Some(given) = self.complete(api_version, kind) {
            return Ok(given.resource.plural.clone());
        }
        let live = self.live_for(|| Missing::List(kind.to_owned()))?;
        live.plural(api_version, kind).await
    }

    /// The kinds to list, with each that [`ContextResource::ALL_GIVEN`] stands for, and the names of
    /// the alternatives that have to be done without.
    pub(crate) fn spelled_out(
        &self,
        kinds: &BTreeSet<ContextResource>,
    ) -> Result<(BTreeSet<ContextResource>, Vec<String>), HostError> {
        let mut named = kinds.clone();
        if named
            .extract_if(.., |it| it.kind == ContextResource::ALL_GIVEN)
            .count()
            == 0
        {
            return Ok((named, Vec::new()));
        }
        let is_lacking = |it: &ContextResource| {
            self.live.is_none() && self.complete(&it.api_version, &it.kind).is_none()
        };
        let lacking = Vec::from_iter(named.extract_if(.., is_lacking).map(|it| it.kind));
        if let Some(first) = lacking.first().filter(|_| named.is_empty()) {
            return Err(HostError::NotGiven(Missing::List(first.clone())));
        }
        let complete = self.given.iter().flatten().filter(|(_, it)| it.complete);
        named.extend(
            complete.map(|((api_version, kind), _)| ContextResource::new(api_version, kind)),
        );
        match named.is_empty() {
            true => Err(HostError::NotGiven(Missing::List("other".into()))),
            false => Ok((named, lacking)),
        }
    }

    /// What [`Self::select`] would report, without waiting for anything.
    pub(crate) fn version(&self, api_version: &str, kind: &str) -> Option<u64> {
        match self.complete(api_version, kind) {
            Some(_) => Some(0),
            None => self.live.as_ref()?.version(api_version, kind),
        }
    }

    fn given(&self, api_version: &str, kind: &str) -> Option<&IndexedKind> {
        let all = self.given.as_ref()?;
        let by_plural = || {
            all.iter()
                .find(|(key, it)| key.0 == api_version && it.resource.plural == kind)
        };
        all.get(&(api_version.into(), kind.into()))
            .or_else(|| Some(by_plural()?.1))
    }

    fn complete(&self, api_version: &str, kind: &str) -> Option<&IndexedKind> {
        self.given(api_version, kind).filter(|kind| kind.complete)
    }

    /// The cluster, for a question that given objects have not settled.
    fn live_for(&self, missing: impl FnOnce() -> Missing) -> Result<&LiveCluster, HostError> {
        self.live.as_ref().ok_or_else(|| match self.given {
            Some(_) => HostError::NotGiven(missing()),
            None => unavailable(NO_CLUSTER),
        })
    }
}

fn join(
    mut json: String,
    objects: &[Arc<CachedObject>],
    mask: &Mask,
    size: usize,
) -> serde_json::Result<String> {
    if mask.keeps_everything() {
        json.reserve(size + 2);
    }
    for (index, object) in objects.iter().enumerate() {
        if index > 0 {
            json.push(',');
        }
        mask.apply(object.listed(), &mut json)?;
    }
    Ok(json + "]}")
}

fn check_scope(resource: &ApiResource, namespace: Option<&str>) -> Result<(), HostError> {
    if namespace.is_some() && !resource.namespaced {
        return Err(invalid(format!(
            "resource {} is cluster wide, so it cannot be listed in a namespace",
            type_name(resource)
        )));
    }
    Ok(())
}

fn namespace_of<'a>(resource: &ApiResource, get: &'a Get) -> Result<Option<&'a str>, HostError> {
    match get.namespace.as_deref() {
        _ if !resource.namespaced => Ok(None),
        None | Some("") => Err(invalid(format!(
            "Resource {} is namespaced, but no namespace was provided",
            type_name(resource)
        ))),
        namespace => Ok(namespace),
    }
}

/// A kind as messages name it, such as `apps/v1/Deployment`.
fn type_name(resource: &ApiResource) -> String {
    format!("{}/{}", resource.api_version(), resource.kind)
}
