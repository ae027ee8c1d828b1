//! `checking::mutating` compares many more with a real API server.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::*;

/// A cluster with this schema. Null stands for none at hand.
struct Publishing(Value);

impl ClusterReader for Publishing {
    fn call(&self, _: &str, question: &[u8]) -> Result<Vec<u8>, String> {
        match self.0.is_null() && json::parse::<Value>(question).unwrap()["required"] == true {
            true => Err("not given".into()),
            false => Ok(self.0.to_string().into()),
        }
    }
}

fn patched(kind: [&str; 3], schema: Value, object: Value, patch: Patch) -> Result<Value, String> {
    let (text, cluster) = (object.to_string(), Publishing(schema));
    let mut subject = Subject::new(&text, kind, Manner::ApiServer, &cluster);
    subject.apply(patch).map_err(|it| it.message)?;
    subject.object();
    Ok(subject
        .finish()
        .map_or(object, |it| json::parse(&it).unwrap()))
}

const POD: [&str; 3] = ["", "v1", "Pod"];

#[test]
fn items_take_the_patchs_order_and_the_others_come_early() {
    let pod = |names: &str| json!({"spec": {"schedulingGates": Value::from_iter(names.chars().map(|it| json!({"name": it})))}});
    for (own, patch, merged) in [
        ("ab", "n", "abn"),
        ("ab", "na", "nab"),
        ("ab", "ba", "ba"),
        ("axby", "ba", "xbya"),
        ("axb", "anb", "axnb"),
    ] {
        assert_eq!(
            patched(
                POD,
                Value::Null,
                pod(own),
                Patch::ApplyConfiguration(pod(patch))
            ),
            Ok(pod(merged))
        );
    }
}

#[test]
fn a_field_of_a_later_version_is_known_to_its_cluster() {
    let patch = || Patch::ApplyConfiguration(json!({"spec": {"future": 1}}));
    let later = json!({"properties": {"spec": {"type": "object", "properties": {"future": {"type": "integer"}}}}});
    assert_eq!(
        patched(POD, later, json!({}), patch()),
        Ok(json!({"spec": {"future": 1}}))
    );
    assert!(
        patched(POD, Value::Null, json!({}), patch())
            .unwrap_err()
            .contains(".spec.future: field not declared")
    );
    let label = Patch::Operations(vec![
        json!({"op": "add", "path": "/metadata", "value": {"labels": {"a": "b"}}}),
    ]);
    assert!(patched(POD, Value::Null, json!({"spec": {"future": 1}}), label).is_ok());
}

#[test]
fn without_a_definition_only_two_lists_cannot_be_merged() {
    let merged = |own| {
        patched(
            ["a.b", "v1", "C"],
            Value::Null,
            json!({"spec": own}),
            Patch::ApplyConfiguration(json!({"spec": {"list": [1]}})),
        )
    };
    assert_eq!(
        merged(json!({"a": 1})),
        Ok(json!({"spec": {"a": 1, "list": [1]}}))
    );
    assert!(
        merged(json!({"list": [2]}))
            .unwrap_err()
            .contains("not given")
    );
}

const KEYS: [&str; 4] = ["a", "b", "0", "x/y"];

fn objects() -> impl Strategy<Value = Value> {
    let map = |inner| {
        prop::collection::btree_map(select(&KEYS[..]), inner, 0..5).prop_map(|it| json!(it))
    };
    let value = select(vec![json!(null), json!(1), json!("s"), json!([{"a": 1}])]);
    map(value.prop_recursive(5, 60, 4, map).boxed())
}

fn operations() -> impl Strategy<Value = Vec<Value>> {
    let pointer = |steps: Vec<&str>| {
        String::from_iter(steps.iter().map(|it| format!("/{}", it.replace('/', "~1"))))
    };
    let path = || prop::collection::vec(select(&KEYS[..]), 0..5).prop_map(pointer);
    let name = select(vec![
        "add", "add", "replace", "remove", "move", "copy", "test",
    ]);
    let one = (name, path(), path(), objects());
    let one = one.prop_map(
        |(op, path, from, value)| json!({"op": op, "path": path, "from": from, "value": value}),
    );
    prop::collection::vec(one, 1..3)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn patching_only_the_parts_that_are_named_is_patching_the_whole(object in objects(), patch in objects(), all in operations()) {
        let in_parts = |patch| {
            let (text, cluster) = (object.to_string(), Publishing(json!({})));
            let mut subject = Subject::new(&text, ["example.com", "v1", "Free"], Manner::Kyverno(false), &cluster);
            subject.apply(patch).ok()?;
            subject.finish()
        };
        let (mut merged, mut edited) = (object.clone(), object.clone());
        merge::merge(&mut merged, patch.clone(), Schema::Any).unwrap();
        prop_assert_eq!(in_parts(Patch::ApplyConfiguration(patch)), Some(merged.to_string()));
        let is_done = operations::apply(&mut edited, all.clone()) == Ok(true);
        prop_assert_eq!(in_parts(Patch::Operations(all)), is_done.then(|| edited.to_string()));
    }
}
