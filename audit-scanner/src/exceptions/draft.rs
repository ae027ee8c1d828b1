//! Gathers findings by workload and policy, and words each gathering as a PolicyException.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use wasmgate_dialects::kubewarden::{ExceptionSpec, PolicyException};
use wasmgate_policy::exception::Target;
use wasmgate_policy::violation::{Keys, fingerprint, is_content_key};
use wasmgate_report::Outcome;

use super::binding::Binding;
use super::objects::Objects;
use super::{AUDIT_AGAIN, Remarks, Terms};
use crate::reports::{Basis, Entry, NextResult, ReportScope, StoredKeys};

const GENERATED_LABEL: &str = "wasmgate.dev/generated";
const CONTENT_BOUND_LABEL: &str = "wasmgate.dev/content-bound";
/// With its hash, a name then fits a label's value.
const MAX_READABLE_NAME: usize = 50;
const HASH_LENGTH: usize = 12;

pub(super) struct Drafts<'a> {
    objects: &'a Objects,
    /// The names of the exceptions that count today.
    in_force: &'a BTreeMap<String, Vec<Target>>,
    terms: &'a Terms<'a>,
    /// By the exception's name.
    drafts: BTreeMap<String, Draft<'a>>,
}

struct Draft<'a> {
    binding: Binding<'a>,
    policy: &'a str,
    /// Those that are excepted already are in here too, because the result may replace their exception.
    keys: Keys,
    /// Why there may be more.
    doubts: BTreeSet<String>,
    is_needed: bool,
}

/// A PolicyException, ready to print.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    spec: ExceptionSpec,
}

impl<'a> Drafts<'a> {
    pub(super) fn new(
        objects: &'a Objects,
        in_force: &'a BTreeMap<String, Vec<Target>>,
        terms: &'a Terms<'a>,
    ) -> Self {
        Self {
            objects,
            in_force,
            terms,
            drafts: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, subject: &ReportScope, entry: &'a Entry, remarks: &mut Remarks) {
        let policy = entry.provenance.policy.as_str();
        let is_needed =
            !(entry.provenance.exception()).is_some_and(|it| self.in_force.contains_key(it));
        let lineage = self.objects.lineage(subject);
        let Some(binding) = Binding::of(&lineage, self.terms.controllers) else {
            if is_needed && !lineage.is_empty() {
                remarks.note(subject, "left out, as it does not run; the exception of its workload, if it has one, covers what that makes");
            }
            return;
        };
        if let Some(operator) = binding.unknown_operator.filter(|_| is_needed) {
            let kind = &operator.kind;
            remarks.warn(operator, format!("the Pods that its operator makes next are not covered; name the operator's user with --controller {kind}=USER"));
        } else if is_needed && !subject.is_part() && !subject.is_workload() {
            for owner in lineage.iter().flat_map(|object| &object.owner) {
                let text = format!(
                    "covered, but not one that its {} makes under another name",
                    owner.kind
                );
                remarks.note(subject, text);
            }
        }
        let draft = self.drafts.entry(name(binding.object, policy));
        let draft = draft.or_insert_with(|| Draft {
            binding,
            policy,
            keys: Keys::new(),
            doubts: BTreeSet::new(),
            is_needed: false,
        });
        draft.keys.extend(entry.detail.keys.all());
        draft.doubts.extend(doubt(entry));
        draft.is_needed |= is_needed;
    }

    pub(super) fn manifests(self, remarks: &mut Remarks) -> Vec<Manifest> {
        let mut manifests = Vec::new();
        for (name, draft) in self.drafts.into_iter().filter(|(_, it)| it.is_needed) {
            let policy = draft.policy;
            for doubt in &draft.doubts {
                remarks.warn(
                    draft.binding.object,
                    format!("not covered for {policy}, as {doubt}"),
                );
            }
            // Without keys, it would cover any violation.
            if draft.keys.is_empty() {
                continue;
            }
            // The audit may be older than an exception that this command has made.
            let covers = |target: &Target| {
                let keys = target
                    .keys
                    .clone()
                    .filter(|keys| draft.keys.is_subset(keys));
                keys.is_some()
                    && *target
                        == Target {
                            keys,
                            ..draft.binding.target()
                        }
            };
            match self.in_force.get(&name) {
                Some(targets) if targets.iter().any(covers) => continue,
                Some(_) => remarks.note(
                    &name,
                    "it replaces the exception of that name, with its reason and expiry",
                ),
                None => {}
            }
            let mut labels = json!({GENERATED_LABEL: "true"});
            if draft.keys.iter().any(|key| is_content_key(key)) {
                labels[CONTENT_BOUND_LABEL] = "true".into();
                remarks.note(&name, format!("content-bound, as {policy} gives only a message: it holds while the object's labels, annotations and spec stay as they are"));
            }
            manifests.push(Manifest {
                api_version: PolicyException::API_VERSION,
                kind: PolicyException::KIND,
                metadata: json!({"name": name, "namespace": self.terms.namespace, "labels": labels}),
                spec: ExceptionSpec {
                    reason: self.terms.reason.to_owned(),
                    expires: self.terms.expires,
                    policies: vec![policy.to_owned()],
                    objects: vec![Target {
                        keys: Some(draft.keys),
                        ..draft.binding.target()
                    }],
                },
            });
        }
        manifests
    }
}

/// Why a result may not have all the keys that admission will find, and what to do.
fn doubt(entry: &Entry) -> Option<String> {
    let is_unjudged = entry.outcome == Outcome::Error
        || entry.basis == Basis::Stale
        || entry.detail.next_result() == Some(NextResult::Unknown);
    let by_hand = "write this exception by hand";
    Some(match entry.detail.keys {
        _ if is_unjudged => format!(
            "the policy gave no verdict; mend the cause that `wasmgate report` shows, and {AUDIT_AGAIN}"
        ),
        StoredKeys::Whole(_) => return None,
        StoredKeys::Withheld => {
            format!("its keys could quote a Secret and are withheld; {by_hand}")
        }
        StoredKeys::TooLarge => {
            format!("its keys are too many for a report; {by_hand}, with `checks`")
        }
        StoredKeys::None => {
            format!("its result is from an earlier release and has no keys; {AUDIT_AGAIN}")
        }
    })
}

/// The same on every run and for the workload made again, so that applying the output replaces the
/// earlier exceptions.
fn name(object: &ReportScope, policy: &str) -> String {
    let short_policy = policy.strip_prefix("clusterwide-").unwrap_or(policy);
    let words = format!("{} {} {short_policy}", object.namespace, object.name).to_lowercase();
    let words = words.split(|c: char| !c.is_ascii_alphanumeric());
    let mut readable = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    readable.truncate(MAX_READABLE_NAME);
    let identity = json!([
        object.namespace,
        object.group(),
        object.kind,
        object.name,
        policy
    ]);
    let hash = fingerprint(&identity.to_string());
    format!(
        "{}-{}",
        readable.trim_end_matches('-'),
        &hash[..HASH_LENGTH]
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::objects::LiveObject;
    use super::*;
    use crate::reports::{Detail, Provenance};

    fn failure(keys: &[&str], exception: Option<&str>) -> Entry {
        let provenance = Provenance {
            policy: "clusterwide-baseline".into(),
            ..Provenance::default()
        };
        let excepted = exception.map(|name| provenance.excepted_by(name.into()));
        Entry {
            provenance: Arc::new(excepted.unwrap_or(provenance)),
            outcome: exception.map_or(Outcome::Fail, |_| Outcome::Skip),
            message: "".into(),
            detail: Arc::new(Detail {
                keys: StoredKeys::of(&keys.iter().map(ToString::to_string).collect()),
                ..Detail::default()
            }),
            seconds: 0,
            basis: Basis::SubjectAlone,
        }
    }

    /// For a StatefulSet's result and its Pod's: the keys of each exception, and the warnings.
    fn generated(entries: [Entry; 2]) -> (Value, usize) {
        let live = [("StatefulSet/db", ""), ("Pod/db-0", "StatefulSet/db")]
            .map(|(object, owner)| LiveObject::named(object, owner));
        let mut objects = Objects::default();
        live.iter().for_each(|object| objects.add(object.clone()));
        let terms = Terms {
            namespace: "wasmgate",
            reason: "no",
            expires: jiff::Timestamp::UNIX_EPOCH,
            policies: &[],
            namespaces: &[],
            controllers: &[],
        };
        let (in_force, mut remarks) = ([("old".to_owned(), Vec::new())].into(), Remarks::default());
        let mut drafts = Drafts::new(&objects, &in_force, &terms);
        for (object, entry) in live.iter().zip(&entries) {
            drafts.add(&object.scope, entry, &mut remarks);
        }
        let manifests = drafts.manifests(&mut remarks).into_iter();
        let read = manifests.map(|it| PolicyException::from_value(&json!(it)).unwrap());
        let keys = read.map(|it| json!(it.spec.objects[0].keys)).collect();
        (keys, remarks.warnings().len())
    }

    #[test]
    fn an_exception_has_every_key_or_comes_with_a_warning() {
        for (own, pod, keys, warnings) in [
            (
                failure(&["a"], Some("old")),
                failure(&["b"], None),
                json!([["a", "b"]]),
                0,
            ),
            (
                failure(&["a"], Some("old")),
                failure(&[], Some("old")),
                json!([]),
                0,
            ),
            (
                failure(&["a"], Some("old")),
                failure(&["a"], Some("expired")),
                json!([["a"]]),
                0,
            ),
            (failure(&["a"], None), failure(&[], None), json!([["a"]]), 1),
            (failure(&[], None), failure(&[], None), json!([]), 1),
        ] {
            assert_eq!(generated([own, pod]), (keys, warnings));
        }
    }

    #[test]
    fn any_object_gives_a_valid_name_of_its_own_whatever_its_uid() {
        let long = format!("System:{}", "é.x".repeat(90));
        let [a, b, c] = [("DaemonSet", "a"), ("DaemonSet", "b"), ("Deployment", "a")]
            .map(|(kind, end)| LiveObject::named(&format!("{kind}/{long}{end}"), "").scope);
        let again = ReportScope {
            uid: "another".into(),
            ..a.clone()
        };
        let names = [a, again, b, c].map(|object| name(&object, "p"));
        assert_eq!(
            (&names[0], BTreeSet::from_iter(&names).len()),
            (&names[1], 3)
        );
        assert!(names[0].len() <= 63 && names[0].starts_with("shop-system-x-x"));
    }
}
