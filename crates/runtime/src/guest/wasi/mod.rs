//! WASI preview 1 with nothing behind it but clocks, randomness and three streams.
//!
//! It is not wasmtime-wasi, whose clocks cannot trap or see that a warm image is being made, and
//! whose descriptors are state that an image would miss. See `docs/internals/architecture.md`.

mod clocks;
mod streams;

use wasmtime::{Caller, FuncType, Linker, Val, ValType};

pub(crate) use self::clocks::real_time;
use super::state::view;
use super::{Fault, State};

const SUCCESS: u32 = 0;
const BAD_DESCRIPTOR: u32 = 8;
const INVALID: u32 = 28;

const MAX_RANDOM: u32 = 1 << 20;

/// Functions that always need a descriptor that does not exist, with their parameters' widths.
/// A guest's start-up looks for preopened folders until it is given exactly this error.
const REFUSED: &[(&str, &str)] = &[
    ("fd_advise", "iIIi"),
    ("fd_allocate", "iII"),
    ("fd_datasync", "i"),
    ("fd_fdstat_set_rights", "iII"),
    ("fd_filestat_set_size", "iI"),
    ("fd_filestat_set_times", "iIIi"),
    ("fd_pread", "iiiIi"),
    ("fd_prestat_dir_name", "iii"),
    ("fd_prestat_get", "ii"),
    ("fd_pwrite", "iiiIi"),
    ("fd_readdir", "iiiIi"),
    ("fd_renumber", "ii"),
    ("fd_sync", "i"),
    ("path_create_directory", "iii"),
    ("path_filestat_get", "iiiii"),
    ("path_filestat_set_times", "iiiiIIi"),
    ("path_link", "iiiiiii"),
    ("path_open", "iiiiiIIii"),
    ("path_readlink", "iiiiii"),
    ("path_remove_directory", "iii"),
    ("path_rename", "iiiiii"),
    ("path_symlink", "iiiii"),
    ("path_unlink_file", "iii"),
    ("sock_accept", "iii"),
    ("sock_recv", "iiiiii"),
    ("sock_send", "iiiii"),
    ("sock_shutdown", "ii"),
];

/// The two published versions differ in a few layouts.
#[derive(Clone, Copy)]
struct Version {
    module: &'static str,
    subscription_size: u32,
    clock_id_offset: usize,
    filestat_size: usize,
}

const VERSIONS: [Version; 2] = [
    Version {
        module: "wasi_snapshot_preview1",
        subscription_size: 48,
        clock_id_offset: 16,
        filestat_size: 64,
    },
    Version {
        module: "wasi_unstable",
        subscription_size: 56,
        clock_id_offset: 24,
        filestat_size: 56,
    },
];

type Guest<'a> = Caller<'a, State>;
type Errno = wasmtime::Result<u32>;

pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    for version in VERSIONS {
        let module = version.module;
        for (name, widths) in REFUSED {
            let parameters = widths.bytes().map(|w| {
                if w == b'i' {
                    ValType::I32
                } else {
                    ValType::I64
                }
            });
            let ty = FuncType::new(linker.engine(), parameters, [ValType::I32]);
            linker.func_new(module, name, ty, |_, _, results| {
                results[0] = Val::I32(BAD_DESCRIPTOR as i32);
                Ok(())
            })?;
        }
        linker
            .func_wrap(module, "args_sizes_get", args_sizes_get)?
            .func_wrap(module, "args_get", args_get)?
            .func_wrap(module, "environ_sizes_get", environ_sizes_get)?
            .func_wrap(module, "environ_get", |_: u32, _: u32| SUCCESS)?
            .func_wrap(module, "random_get", random_get)?
            .func_wrap(module, "sched_yield", || SUCCESS)?
            .func_wrap(module, "proc_raise", |_: u32| INVALID)?
            .func_wrap(module, "proc_exit", |status: i32| -> wasmtime::Result<()> {
                Err(Fault::Exit(status).into())
            })?;
        clocks::link(linker, version)?;
        streams::link(linker, version)?;
    }
    Ok(())
}

fn arguments(state: &State) -> Vec<&'static str> {
    let command = state.command.as_ref();
    command.map_or(Vec::new(), |command| vec!["policy.wasm", command.argument])
}

fn args_sizes_get(mut guest: Guest, count_at: u32, size_at: u32) -> Errno {
    let (mut memory, state) = view(&mut guest)?;
    let arguments = arguments(state);
    let size: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
    memory.put(count_at, &(arguments.len() as u32).to_le_bytes())?;
    memory.put(size_at, &(size as u32).to_le_bytes())?;
    Ok(SUCCESS)
}

fn args_get(mut guest: Guest, mut pointer_at: u32, mut text_at: u32) -> Errno {
    let (mut memory, state) = view(&mut guest)?;
    for argument in arguments(state) {
        memory.put(pointer_at, &text_at.to_le_bytes())?;
        memory.put_all(text_at, &[argument, "\0"])?;
        pointer_at = pointer_at.saturating_add(4);
        text_at = text_at.saturating_add(argument.len() as u32 + 1);
    }
    Ok(SUCCESS)
}

fn environ_sizes_get(mut guest: Guest, count_at: u32, size_at: u32) -> Errno {
    let (mut memory, _) = view(&mut guest)?;
    memory.put(count_at, &[0; 4])?;
    memory.put(size_at, &[0; 4])?;
    Ok(SUCCESS)
}

fn random_get(mut guest: Guest, at: u32, length: u32) -> Errno {
    let (mut memory, state) = view(&mut guest)?;
    let buffer = memory.get_mut(at, length as usize)?;
    state.observed.randomness = true;
    match &state.client.script {
        _ if length > MAX_RANDOM => return Ok(INVALID),
        Some(script) => script.fill(buffer),
        None if aws_lc_rs::rand::fill(buffer).is_err() => return Ok(INVALID),
        None => {}
    }
    Ok(SUCCESS)
}

/// The little-endian number at `at` in a record whose length has been checked.
fn number<const N: usize>(record: &[u8], at: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&record[at..at + N]);
    u64::from_le_bytes(bytes)
}
