//! Tells a field that a module removed from one that it lost.
//!
//! A module that decodes objects into old Kubernetes types returns them without the fields that those
//! types lack. It is found out by its replies to altered objects: it drops a made-up field too, and it
//! does not mind nonsense in the field in question, though it minds nonsense right beside it.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use wasmgate_kubernetes::text;

use super::reply::{mutated_object, verdict_between};
use super::{Answer, Verdict};

const MADE_UP: &str = "wasmgateUnknownField";
/// Each takes two more runs of the module. Any further fields are only named.
const MOST_TRIED: usize = 256;
const MOST_NAMED: usize = 10;

/// A mutation that lacks fields of the original. Run the module on each [`probe`](Self::probe), pass
/// its reply to [`hear`](Self::hear), and then [`settle`](Self::settle) the answer.
pub struct Dropped {
    original: Value,
    changed: Value,
    /// Those still in question, the next one last.
    open: Vec<Field>,
    doubtful: Vec<String>,
    stage: Stage,
}

/// One field, in every item of the lists that lead to it.
struct Field {
    /// Such as `spec.initContainers[].restartPolicy`.
    name: String,
    key: String,
    /// The pointer of each parent, in the original and in the changed object.
    parents: Vec<[String; 2]>,
}

/// What the next probe asks.
#[derive(Clone, Copy)]
enum Stage {
    KeepsUnknownFields,
    KnowsField,
    ChecksTypes,
}

/// What a module made of a probe.
enum Seen {
    NoMutation,
    KeptMadeUp,
    DroppedMadeUp,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    /// An item's index in the original and in the changed object.
    Item([usize; 2]),
}

impl Dropped {
    pub(super) fn between(original: Value, changed: Value) -> Option<Self> {
        let mut found = BTreeMap::new();
        find(&original, &changed, &mut Vec::new(), &mut found);
        let mut open = Vec::from_iter(found.into_values());
        let untried = open.split_off(open.len().min(MOST_TRIED));
        (!open.is_empty()).then(|| Self {
            original,
            changed,
            open,
            doubtful: untried.into_iter().map(|field| field.name).collect(),
            stage: Stage::KeepsUnknownFields,
        })
    }

    /// The next object to run the module on, if a question is left.
    pub fn probe(&self) -> Option<String> {
        let (field, mut object) = (self.open.last()?, self.original.clone());
        // No type of Kubernetes' can be read from this.
        let nonsense = || json!([[true]]);
        if let Stage::KeepsUnknownFields = self.stage {
            object[MADE_UP] = "1".into();
        }
        for [parent, _] in &field.parents {
            let parent = object.pointer_mut(parent)?;
            match self.stage {
                Stage::KeepsUnknownFields => break,
                Stage::KnowsField => {
                    (parent[&field.key], parent[MADE_UP]) = (nonsense(), "1".into())
                }
                Stage::ChecksTypes if field.name == field.key => parent["metadata"] = nonsense(),
                Stage::ChecksTypes => *parent = nonsense(),
            }
        }
        Some(object.to_string())
    }

    /// Takes the module's reply to the probe. That is `None` if it reported an error or trapped.
    pub fn hear(&mut self, reply: Option<&[u8]>) {
        let seen = match reply.and_then(mutated_object) {
            None => Seen::NoMutation,
            Some(object) if object.contains(MADE_UP) => Seen::KeptMadeUp,
            Some(_) => Seen::DroppedMadeUp,
        };
        let stage = std::mem::replace(&mut self.stage, Stage::KnowsField);
        match (stage, &seen) {
            (Stage::KeepsUnknownFields, Seen::DroppedMadeUp) => return,
            (Stage::KeepsUnknownFields, _) => {
                return (self.open, self.doubtful) = Default::default();
            }
            (Stage::KnowsField, Seen::DroppedMadeUp) => return self.stage = Stage::ChecksTypes,
            _ => {}
        }
        let Some(field) = self.open.pop() else { return };
        match (stage, seen) {
            (Stage::ChecksTypes, Seen::NoMutation) => self.keep(&field),
            (Stage::ChecksTypes, _) => self.doubtful.push(field.name),
            // Go's types leave out `false` and 0 even where those differ from the default.
            (_, Seen::NoMutation) if self.is_zero(&field) => self.doubtful.push(field.name),
            _ => {}
        }
    }

    /// Gives `answer` a patch that spares the lost fields, and a warning of those in doubt.
    pub fn settle(mut self, answer: &mut Answer) {
        answer.verdict = verdict_between(&self.original, &self.changed);
        answer.object = (answer.verdict != Verdict::Allow).then(|| self.changed.to_string());
        let mut names = self.doubtful;
        names.extend(self.open.drain(..).map(|field| field.name));
        if names.is_empty() {
            return;
        }
        names.sort();
        let more = match names.split_off(names.len().min(MOST_NAMED)).len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let names = Vec::from_iter(names.iter().map(|name| text::shorten(name, 200))).join(", ");
        answer.warnings.get_or_insert_default().push(format!(
            "the policy removed {names}{more}; if that is not its purpose, its Kubernetes types are too old"
        ));
    }

    fn values<'a>(&'a self, field: &'a Field) -> impl Iterator<Item = (&'a Value, &'a String)> {
        let value = |parent| self.original.pointer(parent)?.get(&field.key);
        (field.parents.iter()).filter_map(move |[was, is]| Some((value(was)?, is)))
    }

    fn is_zero(&self, field: &Field) -> bool {
        (self.values(field)).any(|(value, _)| *value == false || *value == 0)
    }

    fn keep(&mut self, field: &Field) {
        let lost = self
            .values(field)
            .map(|(value, is)| (value.clone(), is.clone()));
        for (value, parent) in Vec::from_iter(lost) {
            if let Some(parent) = self.changed.pointer_mut(&parent) {
                parent[&field.key] = value;
            }
        }
    }
}

fn find<'a>(
    original: &'a Value,
    changed: &Value,
    path: &mut Vec<Step<'a>>,
    found: &mut BTreeMap<String, Field>,
) {
    match (original, changed) {
        // No type has these as fields.
        _ if matches!(
            path[..],
            [
                ..,
                Step::Key("metadata"),
                Step::Key("labels" | "annotations")
            ]
        ) => {}
        (Value::Object(was), Value::Object(is)) => {
            for (key, value) in was {
                path.push(Step::Key(key));
                match is.get(key) {
                    Some(changed) => find(value, changed, path, found),
                    None if is_empty(value) => {}
                    None => note(path, key, found),
                }
                path.pop();
            }
        }
        (Value::Array(was), Value::Array(is)) => {
            let named =
                (is.iter().enumerate()).filter_map(|(at, it)| Some((it["name"].as_str()?, at)));
            let named: HashMap<_, _> = named.collect();
            for (index, item) in was.iter().enumerate() {
                let same_place = is.get(index).filter(|it| it["name"] == item["name"]);
                let at = match item["name"].as_str() {
                    Some(name) if same_place.is_none() => named.get(name).copied(),
                    // With no name, only an item of which nothing else differs is surely the same.
                    None => same_place.filter(|it| is_part(it, item)).map(|_| index),
                    Some(_) => Some(index),
                };
                if let Some(at) = at {
                    path.push(Step::Item([index, at]));
                    find(item, &is[at], path, found);
                    path.pop();
                }
            }
        }
        _ => {}
    }
}

/// Whether every plain field that both have is equal.
fn is_part(part: &Value, whole: &Value) -> bool {
    let mut fields = part.as_object().into_iter().flatten();
    fields.all(|(key, it)| {
        it.is_object() || it.is_array() || whole.get(key).is_none_or(|was| was == it)
    })
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(Value::is_null),
        Value::Array(items) => items.is_empty(),
        other => other.is_null() || other == "",
    }
}

/// `path` ends in `key`.
fn note(path: &[Step<'_>], key: &str, found: &mut BTreeMap<String, Field>) {
    let (mut name, mut parents) = (String::new(), [String::new(), String::new()]);
    for step in &path[..path.len() - 1] {
        match step {
            Step::Key(key) => name.extend([".", key]),
            Step::Item(_) => name += "[]",
        }
        for (side, pointer) in parents.iter_mut().enumerate() {
            *pointer += &match step {
                Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
                Step::Item(indexes) => format!("/{}", indexes[side]),
            };
        }
    }
    let name = format!("{name}.{key}")[1..].to_owned();
    let field = found
        .entry(format!("{name} {key}"))
        .or_insert_with(|| Field {
            name,
            key: key.to_owned(),
            parents: Vec::new(),
        });
    field.parents.push(parents);
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct OldPod {
        metadata: BTreeMap<String, String>,
        spec: OldSpec,
    }

    #[derive(Serialize, Deserialize)]
    struct OldSpec {
        containers: Vec<OldContainer>,
    }

    #[derive(Default, Serialize, Deserialize)]
    struct OldContainer {
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        privileged: Option<bool>,
    }

    /// Puts a sidecar first, and takes privileges away.
    fn typed(object: Value) -> Option<Value> {
        let mut pod: OldPod = serde_json::from_value(object).ok()?;
        pod.spec
            .containers
            .iter_mut()
            .for_each(|it| it.privileged = None);
        pod.spec.containers.insert(0, OldContainer::default());
        Some(json!(pod))
    }

    fn pod() -> Value {
        let container = json!({"name": "a", "privileged": true, "restartPolicy": "Always"});
        json!({"metadata": {}, "spec": {"containers": [container], "hostUsers": false}, "novel": 1})
    }

    /// The object after the module's mutation, and the warnings.
    fn mutate(mut object: Value, module: impl Fn(Value) -> Option<Value>) -> (Value, String) {
        let changed = module(object.clone()).unwrap();
        let mut dropped = Dropped::between(object.clone(), changed).unwrap();
        while let Some(probe) = dropped.probe() {
            let object = module(serde_json::from_str(&probe).unwrap());
            let reply = json!({"accepted": true, "mutated_object": object}).to_string();
            dropped.hear(Some(reply.as_bytes()));
        }
        let mut answer = Answer::allow();
        dropped.settle(&mut answer);
        if let Verdict::Mutate(patch) = answer.verdict {
            let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
            let passed_on: Value = serde_json::from_str(&answer.object.unwrap()).unwrap();
            assert_eq!(passed_on, object);
        }
        (object, answer.warnings.unwrap_or_default().concat())
    }

    #[test]
    fn what_old_types_lack_is_kept_and_what_they_remove_is_not() {
        let mut expected = pod();
        expected["spec"]["containers"] =
            json!([{"name": ""}, {"name": "a", "restartPolicy": "Always"}]);
        assert_eq!(mutate(pod(), typed), (expected, String::new()));
    }

    #[test]
    fn many_lost_fields_are_all_kept() {
        let mut object = pod();
        (0..40).for_each(|nth| object["spec"][format!("novel{nth}")] = 1.into());
        let (mutated, warnings) = mutate(object, typed);
        assert_eq!(
            (mutated["spec"].as_object().unwrap().len(), &*warnings),
            (42, "")
        );
    }

    #[test]
    fn a_module_that_keeps_unknown_fields_means_what_it_removes() {
        let (object, warnings) = mutate(pod(), |mut object| {
            object["spec"] = json!({});
            Some(object)
        });
        assert_eq!((&object["spec"], warnings.as_str()), (&json!({}), ""));
    }

    #[test]
    fn what_cannot_be_told_is_removed_and_named() {
        let fixed = typed(pod());
        let (object, warnings) = mutate(pod(), |_| fixed.clone());
        assert_eq!(Some(object), fixed);
        let names =
            "novel, spec.containers[].privileged, spec.containers[].restartPolicy, spec.hostUsers;";
        assert!(warnings.contains(names), "{warnings}");
    }

    #[test]
    fn labels_empty_fields_and_whole_items_are_never_in_question() {
        let original =
            json!({"metadata": {"labels": {"a": "b"}}, "list": [{"x": 1, "y": 1}], "status": {}});
        let changed = json!({"metadata": {"labels": {}}, "list": [{"x": 2}]});
        assert!(Dropped::between(original, changed).is_none());
    }
}
