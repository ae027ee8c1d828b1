//! What needs no API server. The libraries are compared with a real one in `tests/scenarios`.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::admission::{Case, Outcome, Policy};
use crate::{Bindings, ClusterReader, Document, Program, canonical_quantity};

fn evaluate(source: &str, object: &Value) -> Result<bool, String> {
    let request = format!("{:#}", json!({"namespace": "shop", "object": object}));
    let program = Program::condition(source).map_err(|error| error.to_string())?;
    let result = program.test(&Bindings::new(&Document::new(&request)));
    result.map_err(|error| error.to_string())
}

#[test]
fn mistakes_are_refused_with_their_position() {
    for (source, expected) in [
        ("object.a ==", "1:12: syntax error: expected a value"),
        ("true &&\n  objet.a", "2:3: undeclared reference to 'objet'"),
        (
            "object.a.shout()",
            "1:10: undeclared or unsupported function",
        ),
        ("request.user == 'é'", "1:9: Request has no field 'user'"),
        ("'é' + 1 == ''", "1:5: found no matching overload for '+'"),
        ("'a'.matches('(')", "1:13: invalid regular expression"),
        (
            "kw.net.lookupHost('a') == []",
            "1:1: undeclared reference to 'kw'; the kw",
        ),
        ("object.a", "1:1: must evaluate to bool"),
    ] {
        let error = Program::condition(source).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{source}: {error}");
    }
}

#[test]
fn endless_nesting_is_refused() {
    for part in ["(", "[", "!", "-", "1+", "object.", "true?true:", "size("] {
        let error = evaluate(&(part.repeat(5_000) + "1"), &Value::Null).unwrap_err();
        assert!(error.contains("nested too deeply"), "{part}: {error}");
    }
    let wrap = format!(".map(x, {}x{})", "[".repeat(50), "]".repeat(50));
    let error = evaluate(&format!("[1]{} == []", wrap.repeat(100)), &Value::Null).unwrap_err();
    assert!(error.contains("nested too deeply"), "{error}");
    let deepest = format!("{}1 == 249", "1+".repeat(248));
    assert_eq!(evaluate(&deepest, &Value::Null), Ok(true));
    let wide = "false || ".repeat(5_000) + "true";
    assert_eq!(evaluate(&wide, &Value::Null), Ok(true));
}

#[test]
fn the_longest_chain_of_variables_fits_the_stack() {
    struct Unused;
    impl ClusterReader for Unused {
        fn call(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, String> {
            Err("no lookup is expected".into())
        }
    }
    let chain = |length: usize| {
        let variables = (0..=length).map(|n| match n {
            0 => json!({"name": "v0", "expression": "[]"}),
            n => json!({"name": format!("v{n}"), "expression": format!("variables.v{}", n - 1)}),
        });
        let validations = json!([{"expression": format!("variables.v{length} == []")}]);
        let spec = json!({"variables": Value::from_iter(variables), "validations": validations});
        Policy::compile(&serde_json::from_value(spec).unwrap())
    };
    let judgement = chain(397)
        .unwrap()
        .judge(Case::new(&Document::new("{}"), &Unused));
    assert_eq!(judgement.outcome, Outcome::Admitted);
    assert!(chain(398).unwrap_err().contains("nested too deeply"));
}

#[test]
fn runaway_work_is_stopped_even_beside_a_true_term() {
    let doubled = |step: &str, last: &str| {
        let steps = format!("cel.bind(x, {step}, ").repeat(45);
        format!("cel.bind(x, dyn('x'), {steps}{last}{})", ")".repeat(45))
    };
    for source in [
        doubled("x + x", "x != ''"),
        doubled("[x, x]", "x == x"),
        doubled("[x, x]", "'%s'.format([x]) != ''"),
        "lists.range(9999999999).size() > 0".into(),
    ] {
        let result = evaluate(&format!("{source} || true"), &Value::Null);
        assert_eq!(result, Err("cost limit exceeded".into()), "{source}");
    }
}

#[test]
fn wide_containers_are_looked_up_quickly_and_rightly() {
    let map: Value = (0..20_000).map(|n| (format!("k\"{n}"), json!(n))).collect();
    let object = json!({"map": map, "list": Vec::from_iter(0..20_000)});
    let source = "object.list.all(i, object.map['k\"' + string(object.list[i])] == i) \
                  && !has(object.map.k) && !object.list[?20000].hasValue()";
    assert_eq!(evaluate(source, &object), Ok(true));
}

#[test]
fn long_lists_of_strings_are_compared_as_sets_within_the_cost_limit() {
    let hosts = Vec::from_iter((0..20_000).map(|n| format!("host-{n}")));
    let object =
        json!({"a": hosts, "b": Vec::from_iter(hosts.iter().rev()), "n": Vec::from_iter(0..20)});
    let source = "sets.equivalent(object.a, object.b) && !sets.contains(object.a, object.b + ['']) \
                  && size((object.a + object.b).distinct()) == 20000 \
                  && sets.intersects(object.n, [dyn(''), dyn(19.0)])";
    assert_eq!(evaluate(source, &object), Ok(true));
}

#[test]
fn only_the_violations_of_the_first_false_validation_are_marked_as_first() {
    struct Limits;
    impl ClusterReader for Limits {
        fn call(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, String> {
            Ok(br#"{"items": [{"most": 9}, {"most": 2}, {"most": 0}]}"#.into())
        }
    }
    let rules = [
        "object.all(k, object[k] <= params.most)",
        "object.c < params.most",
    ];
    let spec = json!({
        "paramKind": {"apiVersion": "example.com/v1", "kind": "Limit"},
        "paramRef": {"selector": {}, "parameterNotFoundAction": "Deny"},
        "validations": rules.map(|rule| json!({"expression": rule})),
    });
    let policy = Policy::compile(&serde_json::from_value(spec).unwrap()).unwrap();
    let request = Document::new(r#"{"object": {"a": 1, "b": 3, "c": 3}}"#);
    let violations = policy.judge(Case::new(&request, &Limits)).violations;
    let found = Vec::from_iter(violations.iter().map(|it| (&*it.check, it.is_first)));
    assert_eq!(
        found,
        [("b", true), ("c", true), ("c", false), ("a", false)]
    );
}

#[test]
fn a_missing_cluster_is_told_apart_from_a_faulty_expression() {
    let request = Document::new(r#"{"namespace": "shop", "object": {}}"#);
    let test = |source| {
        Program::condition(source)
            .unwrap()
            .test(&Bindings::new(&request))
    };
    let lookup = "authorizer.path('/').check('get').allowed()";
    assert!(
        test(&*format!("object.gone == 1 || {lookup}").leak())
            .unwrap_err()
            .needs_cluster()
    );
    assert!(test("namespaceObject == null").unwrap());
    assert!(!test("object.gone == 1").unwrap_err().needs_cluster());
}

#[test]
fn a_variable_is_computed_once_and_only_if_used() {
    struct Counting(std::cell::Cell<usize>);
    impl ClusterReader for Counting {
        fn call(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, String> {
            self.0.set(self.0.get() + 1);
            Ok(br#"{"allowed": true}"#.into())
        }
    }
    let check = "authorizer.path('/').check('get').allowed()";
    let spec = json!({
        "variables": [{"name": "used", "expression": check}, {"name": "idle", "expression": check}],
        "validations": [{"expression": "variables.used"}, {"expression": "variables.used || variables.idle"}],
    });
    let policy = Policy::compile(&serde_json::from_value(spec).unwrap()).unwrap();
    let cluster = Counting(0.into());
    let judgement = policy.judge(Case::new(&Document::new("{}"), &cluster));
    assert_eq!((judgement.outcome, cluster.0.get()), (Outcome::Admitted, 1));
}

#[test]
fn quantities_take_the_form_that_the_api_server_stores() {
    let pairs = "0.5=500m 1000m=1 1024Mi=1Gi 1.5Gi=1536Mi 128Mi=128Mi 1000=1k 0.1Ki=102400m \
                 1e3=1e3 0.0001=1m 0Gi=0 129M=129M 2.0=2 1000Mi=1000Mi";
    for (written, stored) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(canonical_quantity(written, -3).as_deref(), Some(stored));
    }
    assert_eq!(canonical_quantity("1GB", -3), None);
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = "[a-z\"\\\\\n é{}\\[\\],:]{0,20}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9).prop_map(|number: f64| Value::from(number)),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::btree_map(text, inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn as_literal(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Array(items) => items.iter().map(as_literal).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(k, v)| format!("{}: {}", json!(k), as_literal(v)))
            .collect(),
        scalar => return format!("dyn({scalar})"),
    };
    match value {
        Value::Array(_) => format!("dyn([{}])", parts.join(", ")),
        _ => format!("dyn({{{}}})", parts.join(", ")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_index_stands_in_for_reading_the_text(object in any_json()) {
        let text = json!({"object": object}).to_string();
        let index = Document::new(&text).index();
        let program = Program::condition(&format!("object == {}", as_literal(&object))).unwrap();
        prop_assert_eq!(program.test(&Bindings::new(&Document::indexed(&text, &index))), Ok(true));
        prop_assert_eq!(Document::indexed("", &index).index(), index);
    }

    #[test]
    fn json_read_in_place_equals_the_same_value_written_out(one in any_json(), other in any_json()) {
        let source = format!("object == {}", as_literal(&one));
        prop_assert_eq!(evaluate(&source, &one), Ok(true));
        prop_assert_eq!(evaluate(&source, &other), Ok(one == other));
    }
}
