//! The command, as its users run it.

#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda_start;
mod decide;
mod devices;
mod disk_cache;
mod encodings;
mod files;
mod first_steps;
#[cfg(all(feature = "wgpu", target_os = "linux"))]
mod gpu_kernel_cache;
mod harness;
mod hub;
mod images;
mod labels;
mod mock_hub;
mod models;
#[cfg(unix)]
mod peers;
mod records;
mod released;
mod reports;
mod resuming;
mod retrieval;
mod speculation;
mod tables;
mod whole_tables;
