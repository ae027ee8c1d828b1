//! Any expression is refused or gives the same result twice.
#![no_main]

use wasmgate_cel::{Bindings, Document, Program};

const REQUEST: &str = r#"{"name": "web", "userInfo": {"groups": ["a"]}, "object": {
    "metadata": {"name": "wéb\n", "labels": {"a": "1"}},
    "spec": {"replicas": 3, "ratio": 0.5, "containers": [{"name": "a", "ports": [80, null]}]}}}"#;

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(program) = Program::condition(source) {
        let request = Document::new(REQUEST);
        let bindings = Bindings::new(&request);
        assert_eq!(program.test(&bindings), program.test(&bindings));
    }
});
