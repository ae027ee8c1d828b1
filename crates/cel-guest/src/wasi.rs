//! The clock and random numbers, which the host gives through WASI. A native build has neither.
//!
//! Safety: the host writes only to the memory that it is given.
#![allow(unsafe_code)]

#[cfg(target_family = "wasm")]
#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn clock_time_get(clock: u32, precision: u64, time: *mut u64) -> u32;
    fn random_get(bytes: *mut u8, length: usize) -> u32;
}

/// In nanoseconds since 1970.
pub(crate) fn now() -> Option<u64> {
    cfg_select! {
        target_family = "wasm" => {
            let mut time = 0;
            (unsafe { clock_time_get(0, 1000, &raw mut time) } == 0).then_some(time)
        }
        _ => None,
    }
}

pub(crate) fn random() -> Option<[u8; 256]> {
    cfg_select! {
        target_family = "wasm" => {
            let mut bytes = [0; 256];
            (unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) } == 0).then_some(bytes)
        }
        _ => None,
    }
}
