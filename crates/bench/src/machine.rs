//! Describes the machine and the model of a run, and watches its memory.

use std::time::{SystemTime, UNIX_EPOCH};

use furcate_core::Model;
use furcate_engine::{Device, Engine, KeyValueType};
use furcate_kernels::{InstructionSet, probe};
use furcate_report::{Run, SCHEMA_VERSION};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub(crate) const BYTES_PER_MB: f64 = 1e6;

/// Describes a run that is about to start, without a model.
pub(crate) fn describe_host(kind: &str) -> Run {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(wanted);
    let cpu = system.cpus().first();
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);

    let mut run = Run::default();
    run.schema_version = SCHEMA_VERSION;
    run.kind = kind.to_owned();
    run.furcate = env!("CARGO_PKG_VERSION").to_owned();
    run.measured_at = since_epoch.unwrap_or_default().as_secs();
    run.machine.cpu = cpu.map_or("unknown", |cpu| cpu.brand().trim()).to_owned();
    run.machine.instruction_set = InstructionSet::fastest().name().to_owned();
    run.machine.os = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    run.machine.memory_mb = system.total_memory() / BYTES_PER_MB as u64;
    run
}

/// The same with the model, and the processor's measured limits.
pub(crate) fn describe(engine: &Engine, kind: &str) -> Run {
    let checkpoint = engine.checkpoint();
    let mut run = describe_host(kind);
    run.model = engine.model().info().name.clone();
    run.revision = checkpoint.revision().map(str::to_owned);
    run.random_weights = checkpoint.is_random();
    run.weights_mb = checkpoint.weight_bytes() as f64 / BYTES_PER_MB;
    run.quantize = checkpoint.quantize().map(|format| format.to_string());
    run.half_key_values = checkpoint.key_values() == KeyValueType::F16;
    run.key_values = Some(checkpoint.key_values().to_string());
    run.machine.instruction_set = checkpoint.instruction_set().to_owned();
    run.activation_precision = Some(checkpoint.precision().to_string());
    run.device = checkpoint.device().to_string();
    run.threads = checkpoint.threads();

    if checkpoint.device() == Device::Cpu {
        run.machine.multiply_add_gflops = probe::multiply_add_peak(run.threads).ok();
        run.machine.memory_gb_per_s = probe::memory_bandwidth(run.threads).ok();
    }
    observe(engine, &mut run);
    run
}

/// Records the machine's state between two samples: the CPU's speed, or the GPU's peak memory.
pub(crate) fn observe(engine: &Engine, run: &mut Run) {
    crate::probe::record(run);
    if let Some(gpu) = engine.model().gpu_usage() {
        run.gpu_name = Some(gpu.name);
        run.gpu_peak_mb = Some(gpu.peak_bytes as f64 / BYTES_PER_MB);
    }
}

/// Watches the peak of the process's resident memory. Only Linux can restart that count.
pub(crate) struct PeakMemory {
    was_restarted: bool,
}

impl PeakMemory {
    pub fn restart() -> Self {
        /// What `clear_refs` takes as the order to reset the peak.
        const RESET_PEAK: &str = "5";
        probe::release_free_memory();
        Self {
            was_restarted: std::fs::write("/proc/self/clear_refs", RESET_PEAK).is_ok(),
        }
    }

    pub fn megabytes(&self) -> Option<f64> {
        if !self.was_restarted {
            return None;
        }
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        let kibibytes: f64 = peak.trim().strip_suffix(" kB")?.parse().ok()?;
        Some(kibibytes * 1024.0 / BYTES_PER_MB)
    }
}
