use std::time::{SystemTime, UNIX_EPOCH};

use furcate_core::Model;
use furcate_engine::{Device, Engine, KeyValueType};
use furcate_kernels::{InstructionSet, probe};
use furcate_report::{Run, SCHEMA_VERSION};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

/// Describes a run that is about to start.
pub(crate) fn start(kind: &str) -> Run {
    let mut run = Run::default();
    (run.schema_version, run.kind) = (SCHEMA_VERSION, kind.to_owned());
    run.furcate = env!("CARGO_PKG_VERSION").to_owned();
    run.measured_at = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs());
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(wanted.with_memory(MemoryRefreshKind::everything()));
    run.machine.cpu = system
        .cpus()
        .first()
        .map_or("unknown", |cpu| cpu.brand().trim())
        .to_owned();
    run.machine.instruction_set = InstructionSet::fastest().name().to_owned();
    run.machine.os = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    run.machine.memory_mb = system.total_memory() / 1_000_000;
    run
}

/// The same with the model, and the processor's measured limits.
pub(crate) fn describe(engine: &Engine, kind: &str) -> Run {
    let (checkpoint, mut run) = (engine.checkpoint(), start(kind));
    run.model = engine.model().info().name.clone();
    run.revision = checkpoint.revision().map(str::to_owned);
    run.random_weights = checkpoint.is_random();
    run.weights_mb = checkpoint.weight_bytes() as f64 / 1e6;
    run.quantize = checkpoint.quantize().map(|form| form.to_string());
    run.half_key_values = checkpoint.key_values() == KeyValueType::F16;
    run.key_values = Some(checkpoint.key_values().to_string());
    run.machine.instruction_set = checkpoint.instruction_set().to_owned();
    run.activation_precision = Some(checkpoint.precision().to_string());
    run.device = checkpoint.device().to_string();
    (run.threads, run.fast_matmul) = (checkpoint.threads(), checkpoint.fast_matmul());
    note_gpu(engine, &mut run);

    if checkpoint.device() == Device::Cpu {
        run.machine.multiply_add_gflops = probe::multiply_add_peak(run.threads).ok();
        run.machine.memory_gb_per_s = probe::memory_bandwidth(run.threads).ok();
    }
    run
}

/// Brings the GPU's peak memory up to date.
pub(crate) fn note_gpu(engine: &Engine, run: &mut Run) {
    if let Some(gpu) = engine.model().gpu_usage() {
        (run.gpu_name, run.gpu_peak_mb) = (Some(gpu.name), Some(gpu.peak_bytes as f64 / 1e6));
    }
}

/// Watches the peak of the process's resident memory. Only Linux can restart that count.
pub(crate) struct PeakMemory(bool);

impl PeakMemory {
    pub fn restart() -> Self {
        probe::release_free_memory();
        Self(std::fs::write("/proc/self/clear_refs", "5").is_ok())
    }

    pub fn megabytes(&self) -> Option<f64> {
        let status = std::fs::read_to_string("/proc/self/status")
            .ok()
            .filter(|_| self.0)?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
    }
}
