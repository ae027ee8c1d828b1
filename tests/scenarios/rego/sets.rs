//! Members of a set that were compiled from source, which are given one parse of the request.

use serde_json::{Value, json};
use wasmgate_tests::{Server, require};

use super::folder::review;

/// It denies with all of its input. Its patterns, and the length of its text, are its own.
fn member(nth: usize, is_warm: bool) -> Value {
    let padding = "x".repeat(nth * 3000);
    let rego = format!(
        r#"package p
        violation contains {{"msg": json.marshal([input, other, found])}} if {{
            input.review.object.metadata.name in {{"web", "{padding}"}}
            other := object.keys(input.review) with input.review.added as {nth}
            found := [key | some key, value in input.review.object.spec; regex.match("^[{nth}f-n]", key); value]
        }}"#
    );
    let settings = json!({"rego": rego, "parameters": {"nth": nth}});
    let constraint = nth.is_multiple_of(2).then(|| json!({"name": "c"}));
    json!({"module": "builtin://rego", "settings": settings, "constraint": constraint, "warmStart": is_warm, "timeoutEvalSeconds": 30})
}

#[tokio::test]
async fn each_sees_what_it_would_parse_for_itself() {
    if !require("opa") {
        return;
    }
    let start = async |is_warm| {
        let ids = Vec::from_iter((0..6).map(|nth| format!("member-{nth}")));
        let mut policies = json!({"all": {"members": ids}});
        for (nth, id) in ids.iter().enumerate() {
            policies[id] = member(nth, is_warm);
        }
        Server::start(&policies.to_string()).await
    };
    let (warm, cold) = (start(true).await, start(false).await);
    // A list that has grown leaves stale pointers, and the last two are too large to be shared.
    for filling in [
        json!({"flags": [true, false, null], "is": true, "not": false, "numbers": [0, 1, -2.5e-3, 1u64 << 60], "text": "é\n\"😀"}),
        json!({}),
        json!(vec![true; 100]),
        Value::from_iter((0..300).map(|nth| (format!("key-{nth}"), json!([nth])))),
        json!(vec![json!({}); 8000]),
        json!("a".repeat(70_000)),
    ] {
        let review = review(json!({"metadata": {"name": "web"}, "spec": filling}));
        let mut responses = Vec::new();
        for server in [&warm, &cold] {
            responses.push(server.post("/validate-set/all", &review).await.unwrap());
        }
        let text = responses[0].to_string();
        assert!(
            text.contains("member-5") && text.contains("userInfo"),
            "{text}"
        );
        assert_eq!(responses[0], responses[1]);
    }
}
