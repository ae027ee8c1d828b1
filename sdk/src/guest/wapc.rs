//! The waPC imports, and the entry points that [`policy!`](crate::policy!) exports.
//!
//! Safety, for every block here: the host reads only the ranges that we pass, and writes exactly
//! as many bytes as it announced, into buffers of that length.
#![allow(unsafe_code)]

use super::Guest;
use crate::{Error, Policy, Result};

#[link(wasm_import_module = "wapc")]
unsafe extern "C" {
    fn __guest_request(operation: *mut u8, payload: *mut u8);
    fn __guest_response(reply: *const u8, len: usize);
    fn __guest_error(text: *const u8, len: usize);
    fn __host_call(
        binding: *const u8,
        binding_len: usize,
        namespace: *const u8,
        namespace_len: usize,
        operation: *const u8,
        operation_len: usize,
        payload: *const u8,
        payload_len: usize,
    ) -> i32;
    fn __host_response_len() -> usize;
    fn __host_response(reply: *mut u8);
    fn __host_error_len() -> usize;
    fn __host_error(text: *mut u8);
}

/// Makes a panic reach the host with its message, where it would be a bare trap.
pub fn init() {
    std::panic::set_hook(Box::new(|panic| report(&format!("the policy {panic}"))));
}

/// Answers one call from the host.
pub fn call<P: Policy>(guest: &Guest<P>, operation_len: usize, payload_len: usize) -> i32 {
    let mut operation = Vec::with_capacity(operation_len);
    let mut payload = Vec::with_capacity(payload_len);
    unsafe {
        __guest_request(operation.as_mut_ptr(), payload.as_mut_ptr());
        operation.set_len(operation_len);
        payload.set_len(payload_len);
    }
    match guest.handle(&operation, payload) {
        Ok(reply) => {
            unsafe { __guest_response(reply.as_ptr(), reply.len()) };
            1
        }
        Err(error) => {
            report(error.message());
            0
        }
    }
}

pub(crate) fn host_call(namespace: &str, operation: &str, payload: &[u8]) -> Result<Vec<u8>> {
    const BINDING: &str = "kubewarden";
    unsafe {
        let succeeded = __host_call(
            BINDING.as_ptr(),
            BINDING.len(),
            namespace.as_ptr(),
            namespace.len(),
            operation.as_ptr(),
            operation.len(),
            payload.as_ptr(),
            payload.len(),
        );
        if succeeded == 1 {
            let mut reply = vec![0; __host_response_len()];
            __host_response(reply.as_mut_ptr());
            Ok(reply)
        } else {
            let mut text = vec![0; __host_error_len()];
            __host_error(text.as_mut_ptr());
            Err(Error::new(String::from_utf8_lossy(&text)))
        }
    }
}

fn report(text: &str) {
    unsafe { __guest_error(text.as_ptr(), text.len()) }
}
