//! Looks up what exceptions need to know beside the request: a Pod's owners, and its Namespace.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wasmgate_kubernetes::json;
use wasmgate_policy::capability::{ContextResource, Grants};
use wasmgate_policy::exception::{Owner, Relative};
use wasmgate_policy::host::HostError;
use wasmgate_runtime::{Call, HostCall, HostCalls};

const LOOKUP_LIMIT: Duration = Duration::from_secs(3);
/// Long enough for the Pods of one scale-up to cause one lookup.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
const MOST_REMEMBERED: usize = 4096;

/// ReplicaSets and Jobs by their namespace and reference, and when each was looked up.
type Known = HashMap<(String, Owner), (Instant, Arc<Relative>)>;

pub(crate) struct Relatives {
    host: Arc<dyn HostCalls>,
    known: Mutex<Known>,
}

impl Relatives {
    pub(crate) fn new(host: Arc<dyn HostCalls>) -> Self {
        Self {
            host,
            known: Mutex::default(),
        }
    }

    /// `None` if there is no such object.
    pub(crate) async fn find(
        &self,
        wanted: &Owner,
        namespace: &str,
        call: Call,
    ) -> Result<Option<Arc<Relative>>, HostError> {
        let key = (namespace.to_owned(), wanted.clone());
        let known = self.known().get(&key).cloned();
        if let Some((_, relative)) = known.filter(|(at, _)| at.elapsed() < REMEMBERED_FOR) {
            return Ok(Some(relative));
        }
        let object = self.look_up(wanted, namespace, call).await?;
        let found = object.and_then(|object| Relative::read(&object, wanted).map(Arc::new));
        // An edit to a CronJob or a Namespace counts at once. A Pod can claim any uid, so finding
        // nothing for one must not be remembered either.
        if let Some(found) = found.as_ref().filter(|_| wanted.is_intermediary()) {
            let mut known = self.known();
            if known.len() >= MOST_REMEMBERED {
                known.clear();
            }
            known.insert(key, (Instant::now(), found.clone()));
        }
        Ok(found)
    }

    async fn look_up(
        &self,
        wanted: &Owner,
        namespace: &str,
        call: Call,
    ) -> Result<Option<Value>, HostError> {
        let question = json!({
            "api_version": wanted.api_version, "kind": wanted.kind, "name": wanted.name,
            "namespace": (!wanted.is_namespace()).then_some(namespace), "disable_cache": true,
        });
        let payload = question.to_string();
        let grants = Grants {
            resources: [ContextResource::new(&wanted.api_version, &wanted.kind)].into(),
            ..Grants::default()
        };
        let limit = Instant::now() + LOOKUP_LIMIT;
        let until = call.deadline.map_or(limit, |theirs| theirs.min(limit));
        let call = self.host.call(HostCall {
            request: None,
            namespace: "kubernetes",
            operation: "get_resource",
            payload: payload.as_bytes(),
            grants: &grants,
            deadline: Some(until),
            holder: call.holder,
        });
        match tokio::time::timeout_at(until.into(), call).await {
            Ok(Ok(object)) => Ok(json::parse(&object).ok()),
            Ok(Err(HostError::NotFound(_))) => Ok(None),
            Ok(Err(cause)) => Err(cause),
            Err(_) => Err(HostError::Unavailable(format!(
                "the API server is too slow to show the {} {}",
                wanted.kind, wanted.name
            ))),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
