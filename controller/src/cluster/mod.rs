//! The Kubernetes API, with objects as plain JSON.

mod cache;
mod resource;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

pub(crate) use self::cache::Cache;
pub(crate) use self::resource::Resource;
use crate::names::{CONTROLLER, meta};

/// Above the longest that a webhook may hold a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const JSON: &str = "application/json";

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub(crate) struct Error {
    action: String,
    /// The API server's own words, if it answered.
    cause: String,
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
}

impl Error {
    /// The object changed or went since we saw it, and the watch is about to tell us.
    pub(crate) fn is_stale(&self) -> bool {
        matches!(self.code, 404 | 409)
    }

    /// Why the API server will never take this object, if that is what it said.
    pub(crate) fn refusal(&self) -> Option<&str> {
        let fields = self
            .cause
            .split_once("is invalid: ")
            .map(|(_, fields)| fields);
        matches!(self.code, 400 | 413 | 422).then(|| fields.unwrap_or(&self.cause))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Patch {
    Merge,
    /// A JSON patch on the status subresource.
    Status,
}

/// What it writes goes into its cache at once, so that no decision is made on an older state.
#[derive(Clone)]
pub(crate) struct Cluster {
    client: kube::Client,
    pub cache: Arc<Cache>,
}

impl Cluster {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self {
            client,
            cache: Arc::default(),
        }
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Posts a question about our own rights.
    pub(crate) async fn review(&self, path: String, review: Value) -> Result<Value, Error> {
        let action = "review access".to_owned();
        self.send(action, Method::POST, path, JSON, Some(&review))
            .await
    }

    pub(crate) async fn get(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, Error> {
        let path = format!("{}/{name}", resource.path(namespace));
        self.send(
            format!("read {} {name}", resource.kind()),
            Method::GET,
            path,
            JSON,
            None,
        )
        .await
    }

    /// `selector` is a label selector that needs no escaping.
    pub(crate) async fn list(
        &self,
        resource: Resource,
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<Value>, Error> {
        let path = format!("{}?labelSelector={selector}", resource.path(namespace));
        let mut list = self
            .send(
                format!("list {}", resource.plural()),
                Method::GET,
                path,
                JSON,
                None,
            )
            .await?;
        Ok(list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default())
    }

    /// Server-side apply.
    pub(crate) async fn apply(
        &self,
        resource: Resource,
        object: &Value,
    ) -> Result<Arc<Value>, Error> {
        let (collection, name) = (
            resource.path(meta(object, "namespace")),
            meta(object, "name"),
        );
        let path = format!("{collection}/{name}?fieldManager={CONTROLLER}&force=true");
        let action = format!("apply {} {name}", resource.kind());
        let content_type = "application/apply-patch+yaml";
        let stored = self
            .send(
                action,
                Method::PATCH,
                path,
                content_type,
                Some(&typed(resource, object)),
            )
            .await?;
        Ok(self.cache.remember(resource, stored))
    }

    /// Asks whether the API server would take the object.
    pub(crate) async fn try_create(&self, resource: Resource, object: &Value) -> Result<(), Error> {
        self.send_create(resource, object, "&dryRun=All")
            .await
            .map(drop)
    }

    pub(crate) async fn create(
        &self,
        resource: Resource,
        object: &Value,
    ) -> Result<Arc<Value>, Error> {
        let stored = self.send_create(resource, object, "").await?;
        Ok(self.cache.remember(resource, stored))
    }

    /// Creates the object, or replaces the whole of the version that is in the cache.
    pub(crate) async fn put(
        &self,
        resource: Resource,
        object: &Value,
    ) -> Result<Arc<Value>, Error> {
        let (namespace, name) = (meta(object, "namespace"), meta(object, "name"));
        let Some(live) = self.cache.get(resource, namespace, name) else {
            return self.create(resource, object).await;
        };
        let mut object = typed(resource, object);
        object["metadata"]["resourceVersion"] = json!(meta(&live, "resourceVersion"));
        let path = format!(
            "{}/{name}?fieldManager={CONTROLLER}",
            resource.path(namespace)
        );
        let action = format!("update {} {name}", resource.kind());
        let stored = self
            .send(action, Method::PUT, path, JSON, Some(&object))
            .await?;
        Ok(self.cache.remember(resource, stored))
    }

    pub(crate) async fn patch(
        &self,
        resource: Resource,
        object: &Value,
        kind: Patch,
        patch: &Value,
    ) -> Result<(), Error> {
        let (subresource, content_type) = match kind {
            Patch::Merge => ("", "application/merge-patch+json"),
            Patch::Status => ("/status", "application/json-patch+json"),
        };
        let name = meta(object, "name");
        let path = format!(
            "{}/{name}{subresource}?fieldManager={CONTROLLER}",
            resource.path(meta(object, "namespace"))
        );
        let action = format!("patch {} {name}{subresource}", resource.kind());
        let stored = self
            .send(action, Method::PATCH, path, content_type, Some(patch))
            .await?;
        self.cache.remember(resource, stored);
        Ok(())
    }

    /// Succeeds if the object is already gone.
    pub(crate) async fn delete(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<(), Error> {
        let path = format!("{}/{name}", resource.path(namespace));
        let action = format!("delete {} {name}", resource.kind());
        match self.send(action, Method::DELETE, path, JSON, None).await {
            Err(error) if error.code != 404 => return Err(error),
            _ => self.cache.forget(resource, namespace, name),
        }
        Ok(())
    }

    async fn send_create(
        &self,
        resource: Resource,
        object: &Value,
        options: &str,
    ) -> Result<Value, Error> {
        let path = format!(
            "{}?fieldManager={CONTROLLER}{options}",
            resource.path(meta(object, "namespace"))
        );
        let action = format!("create {} {}", resource.kind(), meta(object, "name"));
        self.send(
            action,
            Method::POST,
            path,
            JSON,
            Some(&typed(resource, object)),
        )
        .await
    }

    async fn send(
        &self,
        action: String,
        method: Method,
        path: String,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let failed = |code, cause: String| Error {
            action: action.clone(),
            cause,
            code,
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(|error| failed(0, error.to_string()))?;
        match tokio::time::timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(text)) => {
                serde_json::from_str(&text).map_err(|error| failed(0, error.to_string()))
            }
            Ok(Err(kube::Error::Api(status))) => Err(failed(status.code, status.message)),
            Ok(Err(error)) => Err(failed(0, error.to_string())),
            Err(_) => Err(failed(
                0,
                format!("the API server did not answer in {REQUEST_TIMEOUT:?}"),
            )),
        }
    }
}

/// A patch for [`Patch::Status`], which only applies to this very version of the object.
pub(crate) fn status_patch(object: &Value, status: Value) -> Value {
    json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": meta(object, "resourceVersion")},
        {"op": "add", "path": "/status", "value": status},
    ])
}

fn typed(resource: Resource, object: &Value) -> Value {
    let mut object = object.clone();
    object["apiVersion"] = json!(resource.api_version());
    object["kind"] = json!(resource.kind());
    object
}
