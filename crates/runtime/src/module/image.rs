//! A guest's memory and globals at one moment, for later instances to start from.

use serde::{Deserialize, Serialize};
use wasmgate_shares::Claim;
use wasmtime::{InstancePre, ModuleExport, Val};

use super::split::memory_module;
use crate::guest::{Fault, Setup, State};
use crate::sandbox::{Charge, Demand, Native, Sandbox, Tier};

const WASM_PAGE: usize = 1 << 16;
const HOST_PAGE: usize = 1 << 12;
const MOST_READINGS: usize = 64;

/// A plain copy, which is quick to take.
pub(crate) struct Snapshot {
    pub(crate) memory: Vec<u8>,
    pub(crate) maximum_pages: Option<u64>,
    pub(crate) registers: Registers,
    pub(crate) charge: Charge,
}

/// The same as a data-only module, which wasmtime maps copy-on-write.
pub(crate) struct Image {
    pub(crate) instance: InstancePre<State>,
    pub(crate) memory: ModuleExport,
    pub(crate) registers: Registers,
    pub(crate) demand: Demand,
    weight: usize,
    _claim: Option<Claim>,
}

/// What is set in each instance, after its memory has been mapped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Registers {
    pub(crate) globals: Vec<GlobalValue>,
    pub(crate) readings: Option<Readings>,
}

/// Where a guest keeps what the clock showed at its start-up, each in 64 bits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Readings {
    /// The time of that start-up, in nanoseconds.
    taken: u64,
    addresses: Vec<usize>,
    globals: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum GlobalValue {
    I32(i32),
    I64(i64),
    F32(u32),
    F64(u64),
}

impl Image {
    /// The image, and its form for the cache.
    pub(crate) async fn build(
        setup: &Setup,
        snapshot: Snapshot,
    ) -> wasmtime::Result<(Self, Native)> {
        // The compiler has three copies at once, after the snapshot has gone.
        let allowance = snapshot.charge.allowance();
        let copies = allowance.reserve(2 * snapshot.memory.len()).await;
        let (sandbox, tier) = (setup.sandbox.clone(), setup.module.tier.clone());
        tokio::task::spawn_blocking(move || {
            let (wasm, _copies) = (snapshot.to_module(), copies);
            drop(snapshot.memory);
            // wasmtime hands even this little to rayon. The compiler's pool may be busy for minutes, and
            // the global one may be full of callers who are waiting for this very image.
            let own_pool = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
            let native = own_pool.install(|| Native::compile(&tier.engine, &wasm))?;
            Ok((
                Self::load(&sandbox, &tier, &native, snapshot.registers)?,
                native,
            ))
        })
        .await?
    }

    pub(crate) fn load(
        sandbox: &Sandbox,
        tier: &Tier,
        native: &Native,
        registers: Registers,
    ) -> wasmtime::Result<Self> {
        let module = native.load(&tier.engine, sandbox.cache.dir())?;
        let memory = module.get_export_index("memory");
        Ok(Self {
            instance: tier.linker.instantiate_pre(&module)?,
            memory: memory.ok_or_else(|| wasmtime::format_err!("the image has no memory"))?,
            registers,
            demand: Demand::default(),
            weight: native.weight(),
            _claim: None,
        })
    }

    /// Counts it against the policy for as long as it lives, unless it soon makes way for another.
    pub(crate) fn claimed(self, setup: &Setup) -> Result<Self, Fault> {
        if setup.module.is_baseline() {
            return Ok(self);
        }
        let claim = setup
            .sandbox
            .images
            .try_take(setup.client.loader, self.weight);
        Ok(Self {
            _claim: Some(claim.ok_or(Fault::NoRoom("image"))?),
            ..self
        })
    }
}

impl Snapshot {
    fn to_module(&self) -> Vec<u8> {
        let used = |page: &[u8]| page != [0; HOST_PAGE];
        let first = self.memory.chunks(HOST_PAGE).position(used).unwrap_or(0);
        let end = self
            .memory
            .chunks(HOST_PAGE)
            .rposition(used)
            .map_or(0, |last| last + 1);
        let data = &self.memory[first * HOST_PAGE..end * HOST_PAGE];
        let offset = (first * HOST_PAGE) as u32;
        memory_module(self.pages(), self.maximum_pages, &[(offset, data)])
    }

    pub(crate) fn pages(&self) -> u64 {
        (self.memory.len() / WASM_PAGE) as u64
    }

    /// Notes where it differs from `later`, whose start-up came `by` nanoseconds after `taken`. False
    /// unless each difference is a number that is just so much greater. `by` must be odd.
    pub(crate) fn find_readings(&mut self, later: &Self, taken: u64, by: u64) -> bool {
        let mut readings = Readings {
            taken,
            ..Readings::default()
        };
        let globals = self.registers.globals.iter().zip(&later.registers.globals);
        for (index, pair) in globals.enumerate().filter(|(_, (a, b))| a != b) {
            match pair {
                (GlobalValue::I64(a), GlobalValue::I64(b)) if b.wrapping_sub(*a) as u64 == by => {
                    readings.globals.push(index);
                }
                _ => return false,
            }
        }
        let word = |memory: &[u8], at| Some(u64::from_le_bytes(*memory.get(at..)?.first_chunk()?));
        let (ours, theirs, mut from) = (&self.memory, &later.memory, 0);
        while let Some(at) = (from..ours.len()).find(|&at| Some(&ours[at]) != theirs.get(at)) {
            let difference = word(theirs, at).zip(word(ours, at));
            let is_reading = difference.is_some_and(|(later, now)| later.wrapping_sub(now) == by);
            if !is_reading || readings.addresses.len() == MOST_READINGS {
                return false;
            }
            readings.addresses.push(at);
            from = at + 8;
        }
        self.registers.readings = Some(readings);
        ours.len() == theirs.len()
    }
}

impl Readings {
    /// Makes them what a start-up at `now` would have left.
    pub(crate) fn move_to(&self, now: u64, memory: &mut [u8], globals: &mut [GlobalValue]) {
        let passed = now.wrapping_sub(self.taken);
        for &at in &self.addresses {
            if let Some(word) = memory.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
                *word = u64::from_le_bytes(*word).wrapping_add(passed).to_le_bytes();
            }
        }
        for &index in &self.globals {
            if let Some(GlobalValue::I64(value)) = globals.get_mut(index) {
                *value = value.wrapping_add(passed as i64);
            }
        }
    }
}

impl GlobalValue {
    pub(crate) fn of(value: &Val) -> Option<Self> {
        match *value {
            Val::I32(value) => Some(Self::I32(value)),
            Val::I64(value) => Some(Self::I64(value)),
            Val::F32(bits) => Some(Self::F32(bits)),
            Val::F64(bits) => Some(Self::F64(bits)),
            _ => None,
        }
    }
}

impl From<GlobalValue> for Val {
    fn from(value: GlobalValue) -> Self {
        match value {
            GlobalValue::I32(value) => Self::I32(value),
            GlobalValue::I64(value) => Self::I64(value),
            GlobalValue::F32(bits) => Self::F32(bits),
            GlobalValue::F64(bits) => Self::F64(bits),
        }
    }
}
