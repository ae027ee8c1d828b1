//! What a policy is.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Request, Result, Verdict};

/// A policy, implemented on the type of its settings and exported with [`policy!`](crate::policy!).
///
/// Put `#[serde(deny_unknown_fields)]` on the type, so that a misspelt setting is an error.
pub trait Policy: DeserializeOwned + JsonSchema + 'static {
    /// Set this for a policy of type `raw`, whose request is any JSON value. Field paths and
    /// mutations then start at [`Request::json`] instead of at the object.
    const RAW: bool = false;

    /// Checks the settings and does the costly set-up, such as compiling patterns into fields
    /// marked `#[serde(skip)]`.
    ///
    /// It runs once, at load, and its result is part of the warm image from which every request
    /// starts. A host call made here prevents that.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Judges one request. It is accepted unless something is denied on `verdict`.
    ///
    /// An error is a failure, which the server handles by the policy's `failurePolicy`.
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()>;
}

/// Exports a [`Policy`] as the module's waPC entry points.
///
/// It also adds a unit test that keeps `settings.schema.json`, beside `Cargo.toml`, in step with
/// the settings type. `wasmgate build` writes that file, as does `WASMGATE_UPDATE=1 cargo test`.
#[macro_export]
macro_rules! policy {
    ($settings:ty) => {
        #[cfg(target_family = "wasm")]
        #[allow(unsafe_code)]
        const _: () = {
            ::std::thread_local! {
                static GUEST: $crate::__private::Guest<$settings> =
                    const { $crate::__private::Guest::new() };
            }

            #[unsafe(no_mangle)]
            extern "C" fn wapc_init() {
                $crate::__private::init();
            }

            #[unsafe(no_mangle)]
            extern "C" fn __guest_call(operation: usize, payload: usize) -> i32 {
                GUEST.with(|guest| $crate::__private::call(guest, operation, payload))
            }
        };

        // Nothing is exported from a native build, where the policy would count as dead code.
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&str) = $crate::__private::check_schema_file::<$settings>;

        #[cfg(all(test, not(target_family = "wasm")))]
        #[test]
        fn settings_schema_is_current() {
            $crate::__private::check_schema_file::<$settings>(env!("CARGO_MANIFEST_DIR"));
        }
    };
}
