//! How wasmtime is set up.

use wasmtime::{
    Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Strategy,
    WasmFeatures,
};

use super::Options;

/// Large Go modules have about a tenth of this.
pub(crate) const MAX_TABLE_ELEMENTS: usize = 1 << 20;

/// The stack that a guest may use.
pub(crate) const MAX_STACK: usize = 1 << 20;
/// The same with the host's functions.
pub(super) const FIBER_STACK: usize = 3 << 20;

pub(super) fn engine(options: &Options, slots: u32) -> wasmtime::Result<Engine> {
    let mut pooled = common();
    pooled.allocation_strategy(InstanceAllocationStrategy::Pooling(pool(options, slots)));
    Engine::new(&pooled).or_else(|error| {
        tracing::warn!(
            "cannot reserve the instance pool, so evaluations will be slower: {error:#}"
        );
        // Address space is what is short, so trade the 4 GiB reservations for bounds checks.
        let mut frugal = common();
        frugal
            .memory_reservation(0)
            .memory_reservation_for_growth(8 << 20)
            .memory_guard_size(64 << 10);
        Engine::new(&frugal)
    })
}

/// With Winch, wasmtime's baseline compiler. `None` where that has no support, or `engine` was short
/// of address space. It serves for seconds, so it has no pool.
pub(super) fn baseline_engine(engine: &Engine) -> Option<Engine> {
    engine.pooling_allocator_metrics()?;
    let mut config = common();
    config
        .strategy(Strategy::Winch)
        .wasm_features(WasmFeatures::FUNCTION_REFERENCES, false);
    Engine::new(&config).ok()
}

/// Compiles code for `engine`. A compiler keeps its largest buffers for as long as it lives.
pub(crate) fn throwaway_engine(engine: &Engine) -> wasmtime::Result<Engine> {
    Engine::new(
        engine
            .config()
            .clone()
            .allocation_strategy(InstanceAllocationStrategy::OnDemand),
    )
}

/// Compiles code for other machines of this architecture.
pub(crate) fn portable_engine() -> wasmtime::Result<Engine> {
    let mut config = common();
    config.target(&format!("{}-unknown-linux-gnu", std::env::consts::ARCH))?;
    super::native::assume_recent_cpu(&mut config);
    Engine::new(&config)
}

fn common() -> Config {
    let mut config = Config::new();
    config
        // Go 1.26 and later need it.
        .wasm_features(WasmFeatures::FUNCTION_REFERENCES, true)
        .wasm_memory64(false)
        .wasm_multi_memory(false)
        .epoch_interruption(true)
        .max_wasm_stack(MAX_STACK)
        .async_stack_size(FIBER_STACK)
        // Maps every image copy-on-write, however sparse it is.
        .memory_guaranteed_dense_image_size(1 << 30)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    config
}

fn pool(options: &Options, slots: u32) -> PoolingAllocationConfig {
    // Resetting a page by copying beats unmapping it and faulting it back in. Without
    // `pagemap_scan` every kept page is copied, dirty or not, so fewer are kept.
    let scans = PoolingAllocationConfig::is_pagemap_scan_available();
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(slots)
        .total_tables(slots)
        .total_stacks(slots * 2)
        // An image and the code that imports it are an instance each.
        .total_core_instances(slots * 2)
        .max_core_instance_size(16 << 20)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_memory_size(options.memory_limit)
        // Each image keeps a slot of its own, and the ticker limits the pages in them.
        .max_unused_warm_slots(slots)
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(if scans { 2 << 20 } else { 0 })
        .table_keep_resident(64 << 10);
    pool
}
