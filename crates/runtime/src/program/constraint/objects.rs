//! The objects that a constraint is about, and the form in which its template sees them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use wasmgate_gatekeeper::{Fit, Metadata, Origin, Place, Subject, expand};
use wasmgate_kubernetes::json::{self, Shape};
use wasmgate_kubernetes::matching::Labels;
use wasmgate_kubernetes::object::{group_and_version, labels_of, meta, null_as_default, type_of};
use wasmgate_kubernetes::review::{Envelope, Request};
use wasmgate_policy::verdict::{Failure, FailureKind, Lookups};

use super::Review;
use crate::guest::Fault;
use crate::sandbox::Terms;
use crate::{BULKY, HostCall, step_aside};

/// An object's own tree, what it expands to, and the copy that each round of mutators takes.
const TREES_TO_EXPAND: usize = 4;

fn failed(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        FailureKind::Guest,
        format!("unable to match constraints: {cause}"),
    )
}

fn envelope(request: &Request) -> Result<&Envelope, Failure> {
    request
        .envelope()
        .ok_or_else(|| failed("it is no admission request"))
}

/// Empty for a cluster-scoped object, such as a Namespace.
fn namespace_of(envelope: &Envelope) -> &str {
    let name = envelope.namespace.as_deref().unwrap_or_default();
    if is_namespace(envelope) { "" } else { name }
}

fn is_namespace(envelope: &Envelope) -> bool {
    envelope.kind.group.is_empty() && envelope.kind.kind == "Namespace"
}

impl Review<'_> {
    /// Whether the object does, as it is or as it was.
    pub(super) async fn matches(
        &mut self,
        request: &Request,
        origin: Origin,
    ) -> Result<bool, Failure> {
        #[derive(Default, Deserialize)]
        struct Object {
            #[serde(default, deserialize_with = "null_as_default")]
            metadata: Metadata,
        }
        let (matching, envelope) = (&self.of.constraint.matching, envelope(request)?);
        let (group, kind, namespace) = (
            &*envelope.kind.group,
            &*envelope.kind.kind,
            namespace_of(envelope),
        );
        if !matching.has_kind(group, kind) {
            return Ok(false);
        }
        for object in [request.subject(), request.old_object()]
            .into_iter()
            .flatten()
        {
            let mut read = Object::default();
            if matching.needs_metadata(kind) {
                step_aside(object.len()).await;
                read = serde_json::from_str(object).map_err(failed)?;
            }
            match matching.fit(Subject {
                group,
                kind,
                namespace,
                metadata: &read.metadata,
                origin,
            }) {
                Fit::No => {}
                Fit::Yes => return Ok(true),
                Fit::IfSelected(selector) => match selector.matches_namespace_name(namespace) {
                    Some(is_selected) => return Ok(is_selected),
                    None => {
                        return Ok(
                            selector.matches_namespace(namespace, &self.labels(namespace).await?)
                        );
                    }
                },
            }
        }
        Ok(false)
    }

    /// The request as Gatekeeper shows it, if that differs.
    pub(super) async fn for_template(
        &mut self,
        request: &Request,
    ) -> Result<Option<Request>, Failure> {
        let (envelope, mut changes) = (envelope(request)?, Vec::new());
        if is_namespace(envelope) && envelope.namespace.is_some() {
            changes.push(("namespace", "null"));
        }
        if envelope.operation == "DELETE" && self.of.is_rego() {
            changes.extend(request.old_object().map(|it| ("object", it)));
        }
        let namespace = Some(namespace_of(envelope))
            .filter(|it| !it.is_empty() && self.of.constraint.reads_namespace);
        if changes.is_empty() && namespace.is_none() {
            return Ok(None);
        }
        step_aside(request.json().len()).await;
        let mut changed = request.with_fields(&changes).map_err(failed)?;
        if let Some(name) = namespace {
            changed.add_field("namespaceObject", self.namespace(name).await?);
        }
        Ok(Some(changed))
    }

    /// A request for each object that this one expands to, with the index of the expansion that made it.
    pub(super) async fn generated(&mut self) -> Result<Vec<(Request, usize)>, Failure> {
        let (constraint, request) = (self.of.constraint.clone(), self.request.clone());
        let (kind, namespace) =
            envelope(&request).map(|it| (&it.kind, namespace_of(it).to_owned()))?;
        if !constraint
            .expansions
            .iter()
            .any(|it| it.applies_to([&kind.group, &kind.version, &kind.kind]))
        {
            return Ok(Vec::new());
        }
        let is_asked = !namespace.is_empty()
            && constraint
                .mutators
                .iter()
                .any(|it| !it.matching.namespace_selector.is_empty());
        let labels = if is_asked {
            self.labels(&namespace).await?
        } else {
            Labels::new()
        };
        let work = move || {
            let object = json::parse(request.subject().or(request.old_object()).unwrap_or("null"))
                .map_err(failed)?;
            let place = Place {
                namespace: &namespace,
                labels: &|| Ok(labels.clone()),
            };
            let made = expand(&object, place, &constraint.expansions, &constraint.mutators);
            let made = made.map_err(|cause| Failure::new(FailureKind::Guest, cause))?;
            let position = |by| constraint.expansions.element_offset(by).unwrap_or_default();
            made.iter()
                .map(|it| Ok((about(&request, &it.object)?, position(it.by))))
                .collect()
        };
        if self.request.json().len() <= BULKY {
            return work();
        }
        step_aside(self.request.json().len()).await;
        let (configured, json, call) = (
            self.of.template.configured(),
            self.request.json(),
            self.call,
        );
        let (setup, work) = (&configured.setup, &Arc::new(work));
        let within_share = |allowance| async move {
            let _trees = setup
                .room_for(
                    || TREES_TO_EXPAND * Shape::of(json.as_bytes()).tree_size,
                    &allowance,
                )
                .await?;
            let work = work.clone();
            setup
                .sandbox
                .unpausable(call.holder, move || work())
                .await
                .ok_or(Fault::Crowded)
        };
        let terms = Terms {
            holder: call.holder,
            limit: configured.timeout,
            deadline: call.deadline,
            thread: crate::Thread::Own,
        };
        Box::pin(setup.sandbox.run(terms, within_share))
            .await
            .0
            .map_err(Fault::into_failure)?
    }

    async fn labels(&mut self, namespace: &str) -> Result<Labels, Failure> {
        Ok(labels_of(
            &json::parse(self.namespace(namespace).await?).map_err(failed)?,
        ))
    }

    async fn namespace(&mut self, name: &str) -> Result<&str, Failure> {
        if self.namespace.is_none() {
            let (client, Self { call, .. }) =
                (self.of.template.configured().setup.client.clone(), &*self);
            let payload =
                json!({"api_version": "v1", "kind": "Namespace", "name": name}).to_string();
            let question = HostCall {
                request: None,
                namespace: "kubernetes",
                operation: "get_resource",
                payload: payload.as_bytes(),
                grants: &client.grants,
                deadline: call.deadline,
                holder: call.holder,
            };
            let reply = client
                .host
                .as_ref()
                .ok_or_else(|| failed("there is no host"))?
                .call(question);
            let reply = match call.deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), reply)
                    .await
                    .map_err(|_| Failure::timeout())?,
                None => reply.await,
            };
            self.outside_data = true;
            self.lookups.add(
                reply
                    .as_ref()
                    .err()
                    .map_or(Lookups::Answered, Lookups::from),
            );
            self.namespace = Some(String::from_utf8_lossy(&reply.map_err(failed)?).into_owned());
        }
        Ok(self.namespace.as_deref().unwrap_or_default())
    }
}

/// Nobody makes this request, so it has only the operation of the real one.
fn about(parent: &Request, object: &Value) -> Result<Request, Failure> {
    let ((api_version, kind), envelope) = (type_of(object), envelope(parent)?);
    let (group, version) = group_and_version(api_version);
    let field = if envelope.operation == "DELETE" {
        "oldObject"
    } else {
        "object"
    };
    let request = json!({
        "uid": "",
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": "", "version": "", "resource": ""},
        "name": meta(object, "name"),
        "namespace": object["metadata"]["namespace"],
        "operation": envelope.operation,
        "userInfo": {},
        field: object,
    });
    Request::from_admission_request(request.to_string().as_bytes()).map_err(failed)
}
