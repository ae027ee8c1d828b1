//! A module, compiled once and shared by every policy that names its digest.

mod bulk;
mod image;
mod rename;
mod split;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use image::{GlobalValue, Image, Registers, Snapshot};
pub(crate) use rename::with_plain_host_import;
use wasmgate_policy::metadata;
use wasmgate_policy::metadata::Metadata;
use wasmgate_shares::{Claim, Holder};
use wasmtime::{Engine, Module, ModuleExport};

use crate::guest::Fault;
use crate::sandbox::{Cache, Key, Native, Sandbox, Tier, portable_engine, throwaway_engine};

/// What the compiler needs at its peak, for each byte of a module's code and of its largest function.
const MEMORY_PER_BYTE: (usize, usize) = (24, 1000);

pub(crate) struct Compiled {
    pub(crate) digest: String,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) is_rego: bool,
    pub(crate) is_tinygo: bool,
    pub(crate) tier: Arc<Tier>,
    pub(crate) code: Module,
    /// Kept by baseline code, until it has been optimised.
    pub(crate) baseline_of: Option<Wasm>,
    pub(crate) imports: Vec<Import>,
    /// The memory that `code` imports, as it is before anything has run.
    pub(crate) initial: Option<Image>,
    /// The module's start section, which is left to us to call.
    pub(crate) start: Option<ModuleExport>,
    /// Its mutable globals, or why memory and globals are not all of its state.
    pub(crate) globals: Result<Vec<ModuleExport>, String>,
    pub(crate) guest_call: Option<ModuleExport>,
    /// It is one of our guests that run CEL, and can be given the request's index.
    pub(crate) takes_index: bool,
    /// That of whoever loaded it first.
    _claim: Option<Claim>,
}

/// A module as it was written.
#[derive(Clone)]
pub(crate) struct Wasm {
    pub(crate) bytes: Bytes,
    pub(crate) digest: String,
}

/// Read once, since every instance needs them.
pub(crate) struct Import {
    pub(crate) from: String,
    pub(crate) name: String,
    pub(crate) is_memory: bool,
}

/// `sha256:HEX` of a module's bytes.
pub fn digest(wasm: &[u8]) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, wasm);
    format!("sha256:{}", hex::encode(hash))
}

/// Compiles `wasm` into `dir` for other machines, whose runtimes take it as `precompiled_dir`.
pub fn precompile(wasm: &[u8], dir: &Path) -> Result<(), String> {
    let compile = || {
        let engine = portable_engine()?;
        let (cache, key) = (
            Cache::new(Some(dir.into()), &engine),
            portable_key(&digest(wasm)),
        );
        if cache.get(&key).is_none() {
            let (obstacle, code) = translate(&engine, wasm)?;
            cache.put(&key, &obstacle, &code)?;
        }
        // An image is built by one user and run by another.
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        std::fs::set_permissions(cache.path(&key).unwrap_or_default(), readable)?;
        wasmtime::Result::<()>::Ok(())
    };
    compile().map_err(|error| format!("{error:#}"))
}

impl Wasm {
    /// What its code is shared under.
    pub(crate) fn key(&self) -> Key {
        Key::of(&[self.digest.as_bytes()])
    }

    /// Whether its optimised code seems to be on disk.
    pub(crate) fn is_cached(&self, sandbox: &Sandbox) -> bool {
        let (portable, key) = self.portable_entry(sandbox);
        let paths = [
            sandbox.cache.path(&self.cache_key(sandbox)),
            portable.path(&key),
        ];
        paths.iter().flatten().any(|path| path.exists())
    }

    fn cache_key(&self, sandbox: &Sandbox) -> Key {
        sandbox.cache.key(&[b"code", self.digest.as_bytes()])
    }

    fn portable_entry(&self, sandbox: &Sandbox) -> (Cache, Key) {
        let folder = sandbox.options.precompiled_dir.clone();
        (
            Cache::new(folder, &sandbox.optimized.engine),
            portable_key(&self.digest),
        )
    }
}

impl Compiled {
    pub(crate) async fn optimized(
        sandbox: &Arc<Sandbox>,
        wasm: Wasm,
        holder: Holder,
    ) -> wasmtime::Result<Self> {
        let source = Arc::new(Source {
            sandbox: sandbox.clone(),
            tier: sandbox.optimized.clone(),
            wasm,
            holder,
        });
        let (turn, cached) = (sandbox.reading.take(holder, 1).await, source.clone());
        let read = tokio::task::spawn_blocking(move || (cached.cached(), turn).0);
        if let Some(compiled) = read.await? {
            return compiled;
        }
        // The turn goes with the work, which carries on even if nobody waits for it any more.
        let turn = sandbox.compiling.take(holder, 1).await;
        let compile = move || {
            let _turn = turn;
            source.cached().unwrap_or_else(|| {
                source.check_size()?;
                let (obstacle, code) = source.compile()?;
                let sandbox = &source.sandbox;
                sandbox
                    .cache
                    .offer(&source.wasm.cache_key(sandbox), &obstacle, &code);
                source.load(&obstacle, &code)
            })
        };
        tokio::task::spawn_blocking(compile).await?
    }

    /// This takes about as long as reading code does, and must not wait behind the other compiler.
    pub(crate) async fn baseline(
        sandbox: &Arc<Sandbox>,
        tier: &Arc<Tier>,
        wasm: &Wasm,
        holder: Holder,
    ) -> wasmtime::Result<Self> {
        let mut source = Source {
            sandbox: sandbox.clone(),
            tier: tier.clone(),
            wasm: wasm.clone(),
            holder,
        };
        let turn = sandbox.reading.take(holder, 1).await;
        let compile = move || {
            let _turn = turn;
            // The original holds a part of the memory for downloads.
            source.wasm.bytes = Bytes::copy_from_slice(&source.wasm.bytes);
            let (obstacle, code) = source.compile()?;
            source.load(&obstacle, &code)
        };
        tokio::task::spawn_blocking(compile).await?
    }

    pub(crate) fn is_baseline(&self) -> bool {
        self.baseline_of.is_some()
    }
}

struct Source {
    sandbox: Arc<Sandbox>,
    tier: Arc<Tier>,
    wasm: Wasm,
    holder: Holder,
}

impl Source {
    fn cached(&self) -> Option<wasmtime::Result<Compiled>> {
        let from = |cache: &Cache, key: &Key| {
            let (obstacle, code) = cache.get(key)?;
            // Any other error may be the entry's, which compiling anew would mend.
            Some(self.load(&obstacle, &code)).filter(|loaded| {
                loaded
                    .as_ref()
                    .err()
                    .is_none_or(|error| error.is::<Fault>())
            })
        };
        from(&self.sandbox.cache, &self.wasm.cache_key(&self.sandbox)).or_else(|| {
            let (portable, key) = self.wasm.portable_entry(&self.sandbox);
            from(&portable, &key)
        })
    }

    fn compile(&self) -> wasmtime::Result<(Vec<u8>, Vec<Native>)> {
        let compile = || translate(&throwaway_engine(&self.tier.engine)?, &self.wasm.bytes);
        self.sandbox.lanes.compile(compile)
    }

    /// The compiler cannot be stopped, so only the cluster's own modules may be of any size.
    fn check_size(&self) -> wasmtime::Result<()> {
        let (mut all, mut largest) = (0, 0);
        for payload in wasmparser::Parser::new(0).parse_all(&self.wasm.bytes) {
            if let wasmparser::Payload::CodeSectionEntry(body) = payload? {
                all += body.range().len();
                largest = largest.max(body.range().len());
            }
        }
        let need = all * MEMORY_PER_BYTE.0 + largest * MEMORY_PER_BYTE.1;
        let room = self.sandbox.options.budget.compiling();
        wasmtime::ensure!(
            need <= room || self.holder.has_reserve(),
            "compiling it would take about {} MiB, and the server has {} MiB for that",
            need >> 20,
            room >> 20
        );
        Ok(())
    }

    fn load(&self, obstacle: &[u8], parts: &[Native]) -> wasmtime::Result<Compiled> {
        let [code, initial @ ..] = parts else {
            wasmtime::bail!("the cache entry holds no code");
        };
        let metadata = Metadata::from_module(&self.wasm.bytes)?;
        let weight = parts.iter().map(Native::weight).sum();
        let is_optimized = Arc::ptr_eq(&self.tier, &self.sandbox.optimized);
        let claim = || {
            self.sandbox
                .modules
                .try_take(self.holder, weight)
                .ok_or(Fault::NoRoom("code"))
        };
        let claim = is_optimized.then(claim).transpose()?;
        let code = code.load(&self.tier.engine, self.sandbox.cache.dir())?;
        let initial = initial
            .first()
            .map(|memory| Image::load(&self.sandbox, &self.tier, memory, Registers::default()));
        let globals = (0..).map_while(|index| code.get_export_index(&split::global_export(index)));
        let imports = code.imports().map(|import| Import {
            from: import.module().into(),
            name: import.name().into(),
            is_memory: import.ty().memory().is_some(),
        });
        Ok(Compiled {
            imports: imports.collect(),
            digest: self.wasm.digest.clone(),
            tier: self.tier.clone(),
            baseline_of: (!is_optimized).then(|| self.wasm.clone()),
            metadata,
            is_rego: metadata::is_rego(&self.wasm.bytes)?,
            is_tinygo: is_tinygo(&self.wasm.bytes, &code),
            initial: initial.transpose()?,
            start: code
                .get_export_index(split::START_EXPORT)
                .filter(|_| obstacle.is_empty()),
            globals: match obstacle {
                [] => Ok(globals.collect()),
                why => Err(String::from_utf8_lossy(why).into_owned()),
            },
            takes_index: code.get_export_index("wasmgate_takes_index_1").is_some(),
            guest_call: code.get_export_index("__guest_call"),
            code,
            _claim: claim,
        })
    }
}

/// Why the module cannot be imaged, if it cannot; then its code and any memory that it imports.
fn translate(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<(Vec<u8>, Vec<Native>)> {
    // First, so that errors point into the user's module and not into our rewriting of it.
    Module::validate(engine, wasm)?;
    let rewritten = bulk::in_pieces(wasm)?;
    let parts = split::split(rewritten.as_deref().unwrap_or(wasm))?;
    let mut code = vec![Native::compile(engine, &parts.code)?];
    if let Some(memory) = &parts.memory {
        code.push(Native::compile(engine, memory)?);
    }
    Ok((parts.obstacle.unwrap_or_default().into(), code))
}

/// By its scheduler's exports, or its name. A module with neither is only treated with more care.
fn is_tinygo(wasm: &[u8], code: &Module) -> bool {
    let exports = |name| code.get_export(name).is_some();
    exports("malloc") && exports("asyncify_start_unwind")
        || memchr::memmem::find(wasm, b"tinygo").is_some()
}

fn portable_key(digest: &str) -> Key {
    Key::of(&[b"portable", digest.as_bytes()])
}
