//! What is unwise in a chain of mutations, though no cluster objects to it.

use std::collections::BTreeMap;

use serde_json::Value;
use wasmgate_kubernetes::defaults;
use wasmgate_kubernetes::review::Draft;
use wasmgate_policy::Decision;
use wasmgate_policy::verdict::Verdict;

use crate::{Admission, Chain, Defaults, Evaluate, patched};

/// By the way to each, the values that a mutation sets, or `None` for those that it removes.
type Writes = BTreeMap<Vec<Step>, Option<Value>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Field(String),
    /// By its name, or else by all that is in it, so that another's position makes no difference.
    Item(String),
}

impl<P: Evaluate> Chain<P> {
    /// Warns of two policies that write one field, and of each that changes its own result again.
    /// It runs the mutating policies of an admission a few more times.
    pub async fn hazards(&self, admission: &Admission, defaults: Defaults<'_>) -> Vec<String> {
        let Some([original, _]) = &admission.change else {
            return Vec::new();
        };
        let filled = |mut object: Value| {
            if let Defaults::Filled(resource) = defaults {
                defaults::fill(&mut object, resource, &self.surroundings.kinds);
            }
            object
        };
        let name = |index: usize| &self.policies[index].policy.name;
        let (mut object, mut earlier, mut found) =
            (original.clone(), Vec::<(usize, Writes)>::new(), Vec::new());
        for index in self.hooks(&Vec::from_iter(0..self.policies.len())).concat() {
            let after = self
                .trial(index, &admission.request, &object)
                .await
                .and_then(Result::ok);
            let own = after
                .as_ref()
                .map(|after| writes(&object, after))
                .unwrap_or_default();
            // One that only fills a gap does nothing once another has, so their order matters too.
            let alone = match earlier.is_empty() {
                true => None,
                false => self
                    .trial(index, &admission.request, original)
                    .await
                    .and_then(Result::ok),
            };
            let alone = alone
                .map(|after| writes(original, &after))
                .unwrap_or_default();
            for (other, theirs) in earlier.iter().filter(|it| name(it.0) != name(index)) {
                let differs = |(path, value): &(&Vec<Step>, &Option<Value>)| {
                    theirs.get(*path).is_some_and(|it| it != *value)
                };
                found.extend(own.iter().chain(&alone).find(differs).map(|(path, _)| {
                    format!(
                        "{} and {} both write {}, so the result depends on their order",
                        name(*other),
                        name(index),
                        spelled(path)
                    )
                }));
            }
            let Some(after) = after else { continue };
            object = filled(after);
            let again = match self
                .trial(index, &admission.request, &object)
                .await
                .map(|it| it.map(filled))
            {
                Some(Ok(again)) if again != object => Some(
                    writes(&object, &again)
                        .keys()
                        .next()
                        .map_or("changes it again".into(), |it| {
                            format!("changes {} again", spelled(it))
                        }),
                ),
                Some(Err(())) => Some("fails".into()),
                _ => None,
            };
            found.extend(again.map(|it| {
                format!(
                    "{} is not idempotent: given its own result, it {it}",
                    name(index)
                )
            }));
            earlier.push((index, own));
        }
        found
    }

    /// What one policy makes of an object. `None` if it leaves it alone, and an error if it fails.
    async fn trial(
        &self,
        index: usize,
        request: &Draft,
        object: &Value,
    ) -> Option<Result<Value, ()>> {
        let mut admission = Admission::of(request.clone());
        admission.request.0["object"] = object.clone();
        match self.ask(&mut admission, &[index]).await.ok()?.pop()?.1 {
            Decision::Allowed(answer) if answer.verdict != Verdict::Allow => {
                Some(patched(object.clone(), &answer).map_err(drop))
            }
            Decision::Failed(failure) if !failure.may_pass => Some(Err(())),
            _ => None,
        }
    }
}

fn writes(before: &Value, after: &Value) -> Writes {
    let [before, after] = [(before, after), (after, before)].map(|(object, other)| {
        let mut all = BTreeMap::new();
        leaves([object, other], &mut Vec::new(), &mut all);
        all
    });
    let removed = before
        .keys()
        .filter(|path| !after.contains_key(*path))
        .map(|path| (path.clone(), None));
    let set = after
        .iter()
        .filter(|(path, value)| before.get(*path) != Some(value));
    set.map(|(path, value)| (path.clone(), Some(value.clone())))
        .chain(removed)
        .collect()
}

/// Those of `value`, but for the parts that `other` has just so.
fn leaves([value, other]: [&Value; 2], path: &mut Vec<Step>, all: &mut BTreeMap<Vec<Step>, Value>) {
    let mut under = |step, pair: [&Value; 2]| {
        path.push(step);
        leaves(pair, path, all);
        path.pop();
    };
    match value {
        _ if value.is_null() || value == other => {}
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, it)| under(Step::Field(key.clone()), [it, &other[key]])),
        Value::Array(items) => {
            let mut counts = BTreeMap::<_, usize>::new();
            for item in items {
                let identity = item.get("name").unwrap_or(item).to_string();
                let count = counts
                    .entry(identity.clone())
                    .and_modify(|it| *it += 1)
                    .or_default();
                under(
                    Step::Item(format!("{identity} {count}")),
                    [
                        item.get("name").map_or(&Value::Bool(true), |_| item),
                        &Value::Null,
                    ],
                );
            }
        }
        _ => drop(all.insert(path.clone(), value.clone())),
    }
}

/// With no value or item's name in it, which could be secret.
fn spelled(path: &[Step]) -> String {
    let each = path.iter().map(|step| match step {
        Step::Field(name) => format!(".{name}"),
        Step::Item(_) => "[]".into(),
    });
    String::from_iter(each)
        .trim_start_matches('.')
        .trim_end_matches("[].name")
        .trim_end_matches("[]")
        .into()
}
