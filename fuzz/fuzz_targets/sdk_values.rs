//! The SDK's JSON reader takes whatever `serde_json` takes, and its value parsers never panic.
#![no_main]

use wasmgate_sdk::{Document, Image, Quantity, Value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (Image::parse(text), text.parse::<Quantity>());
    let document = Document::parse(text);
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        let document = document.unwrap();
        assert_eq!(document.root().parse::<Value>().unwrap(), value);
    }
});
