//! The request under review.

use crate::error::fault;
use crate::sorted::Sorted;
use crate::views::{Container, GroupVersionKind, Metadata, Pod, UserInfo};
use crate::{Json, Result, Verdict, rollout};

/// What the client is doing to the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// There is an object and no old one. Audits and scans present objects this way.
    Create,
    /// There is an object and an old one.
    Update,
    /// There is only an old object.
    Delete,
    /// The object holds the options of an `exec`, `attach`, `proxy` or port forward.
    Connect,
}

/// An AdmissionRequest, or any JSON value for a raw policy.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    json: Json<'a>,
    pub(crate) index: &'a [u8],
}

impl<'a> Request<'a> {
    /// For the built-in policies that run CEL: the host's index of the request, or nothing.
    #[doc(hidden)]
    pub fn cel_index(&self) -> &'a [u8] {
        self.index
    }

    /// The whole request.
    pub fn json(&self) -> Json<'a> {
        self.json
    }

    /// The operation.
    pub fn operation(&self) -> Operation {
        match self.json.get("operation").text() {
            "CREATE" => Operation::Create,
            "UPDATE" => Operation::Update,
            "DELETE" => Operation::Delete,
            "CONNECT" => Operation::Connect,
            _ => {
                fault("cannot read operation: expected CREATE, UPDATE, DELETE or CONNECT".into());
                Operation::Create
            }
        }
    }

    /// The type of the object.
    pub fn kind(&self) -> GroupVersionKind<'a> {
        self.json.get("kind").into()
    }

    /// The plural name of the resource, such as `pods`.
    pub fn resource(&self) -> &'a str {
        self.json.at(&["resource", "resource"]).text()
    }

    /// The subresource, such as `ephemeralcontainers`, or the empty string.
    pub fn subresource(&self) -> &'a str {
        self.json.get("subResource").text()
    }

    /// The name of the object. Empty while the API server has yet to generate it.
    pub fn name(&self) -> &'a str {
        match self.json.get("name").text() {
            "" => self.metadata().name(),
            name => name,
        }
    }

    /// The namespace of the object. Empty for cluster-wide objects other than Namespaces.
    pub fn namespace(&self) -> &'a str {
        match self.json.get("namespace").text() {
            "" => self.metadata().namespace(),
            namespace => namespace,
        }
    }

    /// Who is asking.
    pub fn user(&self) -> UserInfo<'a> {
        self.json.get("userInfo").into()
    }

    /// Whether the API server will discard the result.
    pub fn is_dry_run(&self) -> bool {
        self.json.get("dryRun").as_bool() == Some(true)
    }

    /// The object as it would be stored. Unset on deletion.
    pub fn object(&self) -> Json<'a> {
        self.json.get("object")
    }

    /// The object as it is stored now. Unset on creation.
    pub fn old_object(&self) -> Json<'a> {
        self.json.get("oldObject")
    }

    /// The metadata of the object.
    pub fn metadata(&self) -> Metadata<'a> {
        self.object().get("metadata").into()
    }

    /// The object, if the request creates or updates it and is not about its status alone.
    pub fn written_object(&self) -> Option<Json<'a>> {
        let writes = matches!(self.operation(), Operation::Create | Operation::Update);
        if !writes || self.subresource() == "status" {
            return None;
        }
        let object = self.object();
        if !object.is_set() {
            fault("cannot read the request: it has no object".into());
            return None;
        }
        Some(object)
    }

    /// The Pod being written, or the pod template of a workload of any kind.
    ///
    /// Custom resources count as workloads when they have `spec.template.spec.containers`.
    pub fn pod(&self) -> Option<Pod<'a>> {
        Pod::find(self.kind(), self.written_object()?)
    }

    /// The same as [`pod`](Self::pod), from the old object of an update.
    pub fn old_pod(&self) -> Option<Pod<'a>> {
        Pod::find(self.kind(), self.replaced_object()?)
    }

    /// The containers that the request adds to a Pod: all of them on creation, and the new
    /// ephemeral ones on an update. These are the containers that a mutation may change.
    pub fn added_containers(&self) -> impl Iterator<Item = Container<'a>> + Clone + use<'a> {
        let pod = self.pod().filter(|pod| !pod.is_template());
        let old = self.old_pod().filter(|_| pod.is_some()).into_iter();
        let held = old.flat_map(|old| old.spec().all_containers());
        let held = Sorted::new(held.map(Container::name));
        let containers = pod.into_iter().flat_map(|pod| pod.spec().all_containers());
        containers.filter(move |new| !held.contains(&new.name()))
    }

    /// The pod template of a workload, if a mutation may change it: the request writes it anew,
    /// and it is no copy that a controller made of another.
    ///
    /// Changing any other would start a rollout that nobody asked for, make a Deployment create
    /// ReplicaSets without end, or be refused by the API server, as for a Job that exists.
    pub fn editable_template(&self) -> Option<Pod<'a>> {
        let template = self.pod().filter(|pod| pod.is_template())?;
        let kind = (self.kind().group(), self.kind().kind());
        let is_original = matches!(
            kind,
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch", "CronJob")
        );
        // Not every version of `kubectl create job --from` marks the owner as the controller.
        let mut owners = self.metadata().owner_references();
        if !is_original && owners.any(|it| it.controller() == Some(true) || it.kind() == "CronJob")
        {
            return None;
        }
        let is_written = match self.old_pod() {
            Some(old) => kind != ("batch", "Job") && *old != *template,
            None => true,
        };
        is_written.then_some(template)
    }

    /// Runs `check` on the object being written. An update is denied only for violations that
    /// the old object did not have, so an object that is older than the policy can still be
    /// repaired step by step, and can lose its finalizers.
    ///
    /// Violations are compared by their [keys](crate::Violation). Those that are only words are
    /// compared by field and reason, so name the offending value in the reason.
    pub fn check_object(
        &self,
        verdict: &mut Verdict,
        check: impl Fn(Json<'a>, &mut Verdict) -> Result<()>,
    ) -> Result<()> {
        match self.written_object() {
            Some(object) => check_change(object, || self.replaced_object(), verdict, &check),
            None => Ok(()),
        }
    }

    /// Runs `check` on [`pod`](Self::pod), if there is one, and forgives old violations as
    /// [`check_object`](Self::check_object) does.
    ///
    /// An update that makes a workload replace its Pods is forgiven nothing, since the new ones
    /// would be refused. That is any change to its template, be it only an annotation, and one
    /// that lets a rollout go on, such as resuming it or lowering a partition.
    pub fn check_pod(
        &self,
        verdict: &mut Verdict,
        check: impl Fn(Pod<'a>, &mut Verdict) -> Result<()>,
    ) -> Result<()> {
        let Some(pod) = self.pod() else {
            return Ok(());
        };
        let forgivable = |old: &Pod<'a>| {
            !pod.is_template()
                || (**old == *pod && !rollout::replaces_pods(self.old_object(), self.object()))
        };
        check_change(pod, || self.old_pod().filter(forgivable), verdict, &check)
    }

    pub(crate) fn new(json: Json<'a>) -> Self {
        Self { json, index: &[] }
    }

    fn replaced_object(&self) -> Option<Json<'a>> {
        Some(self.old_object()).filter(|old| old.is_set() && self.operation() == Operation::Update)
    }
}

fn check_change<T>(
    new: T,
    old: impl FnOnce() -> Option<T>,
    verdict: &mut Verdict,
    check: &dyn Fn(T, &mut Verdict) -> Result<()>,
) -> Result<()> {
    let before = verdict.violation_count();
    check(new, verdict)?;
    if verdict.violation_count() > before
        && let Some(old) = old()
    {
        // An old object that cannot be read excuses nothing, and must not block its own repair.
        let mut earlier = Verdict::for_comparison();
        if crate::error::catch_faults(|| check(old, &mut earlier)).is_ok() {
            verdict.forgive(before, &earlier);
        }
    }
    Ok(())
}
