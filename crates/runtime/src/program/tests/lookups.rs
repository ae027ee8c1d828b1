//! What an evaluation says of its lookups, with a host that fails as it is told to.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde_json::json;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::config::{Body, Entry, Group, ModuleSpec};
use wasmgate_policy::host::{HostError, Missing};
use wasmgate_policy::verdict::Lookups;

use crate::{Call, HostCall, HostCalls, ModuleSource, Options, Runtime, Services};

struct Failing(HostError);

impl HostCalls for Failing {
    fn call<'a>(&'a self, _: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        Box::pin(async { Err(self.0.clone()) })
    }
}

/// A module's URI is the one call that it makes before it accepts.
impl ModuleSource for Failing {
    fn fetch<'a>(
        &'a self,
        uri: &'a str,
        _: Option<&'a str>,
        _: wasmgate_shares::Holder,
    ) -> BoxFuture<'a, Result<Bytes, String>> {
        let (namespace, operation) = uri.split_once('/').unwrap();
        let (namespace_length, operation_length) = (namespace.len(), operation.len());
        let wasm = wat::parse_str(format!(
            r#"(module
            (import "wapc" "__guest_response" (func $respond (param i32 i32)))
            (import "wapc" "__host_call" (func $host (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
            (memory (export "memory") 1)
            (data (i32.const 0) "kubewarden") (data (i32.const 20) "{namespace}")
            (data (i32.const 40) "{operation}") (data (i32.const 80) "\"v1\"")
            (data (i32.const 100) "{{\"valid\":true,\"accepted\":true}}")
            (func (export "__guest_call") (param $name_length i32) (param i32) (result i32)
              (if (i32.eq (local.get $name_length) (i32.const 16))
                (then (call $respond (i32.const 80) (i32.const 4)) (return (i32.const 1))))
              (drop (call $host (i32.const 0) (i32.const 10) (i32.const 20) (i32.const {namespace_length})
                (i32.const 40) (i32.const {operation_length}) (i32.const 0) (i32.const 0)))
              (call $respond (i32.const 100) (i32.const 30))
              (i32.const 1)))"#
        ));
        Box::pin(async { Ok(wasm.unwrap().into()) })
    }
}

#[tokio::test]
async fn any_failed_lookup_but_a_missing_object_shows_in_the_evaluation() {
    const GET: &str = "kubernetes/get_resource";
    let runtime = Runtime::new(Options {
        warm_start: false,
        timeout: None,
        ..Options::default()
    });
    let runtime = runtime.unwrap();
    let request = Arc::new(Request::from_raw_review(br#"{"request": {}}"#).unwrap());
    let absent = || HostError::NotFound("gone".into());
    let down = || HostError::Unavailable("Cannot find a pod named so".into());
    let not_given = HostError::NotGiven(Missing::Authorization);
    for (path, granted, error, expected) in [
        (GET, "*", absent(), Lookups::Answered),
        (GET, "*", down(), Lookups::ClusterDown),
        (
            GET,
            "*",
            not_given,
            Lookups::NotGiven(Missing::Authorization),
        ),
        (GET, "oci/*", absent(), Lookups::Failed),
        ("kubernetes/no_such_call", "*", absent(), Lookups::Failed),
        ("oci/v2/verify", "*", down(), Lookups::RegistryDown),
        ("oci/v2/verify", "*", absent(), Lookups::Answered),
    ] {
        let failing = Arc::new(Failing(error));
        let services = Services {
            modules: failing.clone(),
            host: failing,
        };
        let spec = ModuleSpec {
            module: path.into(),
            host_capabilities: serde_json::from_value(json!([granted])).unwrap(),
            ..ModuleSpec::default()
        };
        let group = Group {
            expression: "only()".into(),
            policies: [("only".into(), spec.clone())].into(),
        };
        for body in [Body::Module(spec), Body::Group(group)] {
            let entry = Entry {
                body,
                ..Entry::default()
            };
            let program = runtime.load("policy", &entry, &services).await.unwrap();
            let evaluation = program.evaluate(&request, Call::default()).await;
            assert!(evaluation.outcome.unwrap().allowed());
            assert_eq!(evaluation.lookups, expected, "{path} with {granted}");
        }
    }
}
