//! Keeps compiled kernels on disk, from one process to the next.
//!
//! CubeCL has such a cache, but its key has neither the source nor the card nor the compiler, it
//! trusts what it reads, and it silently loses a launch when a write fails. So it only ever sees a
//! private [`Staging`] file. That is filled from the [`Store`], and what CubeCL appends goes back.

mod staging;
mod store;

use std::io;
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::config::CubeClRuntimeConfig;
use cubecl::config::cache::CacheConfig;
use cubecl::prelude::ComputeClient;
use cubecl_common::config::RuntimeConfig;

use self::staging::{Chunk, Staging};
pub(crate) use self::store::Store;
#[cfg(feature = "cuda")]
pub(crate) use self::store::{cache_root, digest};
use super::Gpu;
use super::util::lock;

/// The folders in which one of CubeCL's runtimes keeps its kernels.
#[derive(Clone, Copy)]
pub(crate) struct CacheLayout {
    pub runtime: &'static str,
    pub code: &'static str,
}

/// The compiled kernels of one device.
pub(crate) struct KernelCache {
    store: Store,
    chunk: Mutex<Chunk>,
}

impl KernelCache {
    /// Calls `start`, which must start CubeCL's runtime for one device, with the kernels of `store`.
    /// Whatever goes wrong with the files, the device starts, and only has no cache.
    pub fn start_runtime<T>(
        store: Option<Store>,
        layout: CacheLayout,
        start: impl FnOnce() -> T,
    ) -> (T, Option<Arc<Self>>) {
        let staged = store.and_then(|store| {
            let staging = Staging::new(layout, &store.load()).ok()?;
            Some((store, staging))
        });
        let Some((store, staging)) = staged else {
            return (with_cache_setting(None, start), None);
        };
        let setting = CacheConfig::File(staging.root().to_owned());
        let started = with_cache_setting(Some(setting), start);
        let chunk = Mutex::new(staging.into_chunk());
        (started, Some(Arc::new(Self { store, chunk })))
    }

    /// Stores the kernels that were compiled since the last call.
    pub(super) fn save_new<R: CubeRuntime>(&self, client: &ComputeClient<R>) -> io::Result<()> {
        let chunk = &mut *lock(&self.chunk);
        if !chunk.has_grown()? {
            return Ok(());
        }
        // On CubeCL's own thread, no kernel can be half written.
        let kernels = client.exclusive(|| chunk.read_new());
        self.store.save(&kernels.map_err(io::Error::other)??)
    }
}

/// CubeCL's setting is global, but a runtime reads it only as it starts. So each device can have
/// its own, and a program that uses CubeCL itself gets its setting back.
fn with_cache_setting<T>(cache: Option<CacheConfig>, start: impl FnOnce() -> T) -> T {
    struct Restore(Arc<CubeClRuntimeConfig>);

    impl Drop for Restore {
        fn drop(&mut self) {
            *CubeClRuntimeConfig::storage().lock() = Some(self.0.clone());
        }
    }

    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    let original = Restore(CubeClRuntimeConfig::get());
    let mut config = CubeClRuntimeConfig::clone(&original.0);
    config.compilation.cache = cache;
    *CubeClRuntimeConfig::storage().lock() = Some(Arc::new(config));
    start()
}

impl<R: CubeRuntime> Gpu<R> {
    pub(crate) fn with_kernel_cache(mut self, cache: Option<Arc<KernelCache>>) -> Self {
        self.context.kernel_cache = cache;
        self
    }
}
