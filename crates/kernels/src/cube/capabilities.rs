//! What the kernels need to know about a device.

use burn_cubecl::CubeRuntime;
use cubecl::ir::features::Plane;
use cubecl::ir::{ElemType, FloatKind, StorageType};
use cubecl::prelude::*;

use super::mma::{MMA_K, MMA_M, MMA_N};
use super::workgroup::WORKGROUP_SIZE;

const F16: StorageType = StorageType::Scalar(ElemType::Float(FloatKind::F16));
const BF16: StorageType = StorageType::Scalar(ElemType::Float(FloatKind::BF16));
const F32: StorageType = StorageType::Scalar(ElemType::Float(FloatKind::F32));

/// The sides of tensor-core fragments that every matmul tile can be cut into.
const FRAGMENT_SIDES: [u32; 2] = [8, 16];
/// Stands in for the number of multiprocessors where the driver does not report it.
const DEFAULT_MULTIPROCESSORS: u32 = 40;
/// WGPU allows at most 65,535 workgroups along one side of a grid.
const MAX_GRID_SIDE: usize = 32_768;

#[derive(Clone, Copy, Debug)]
pub(super) struct Capabilities {
    /// How many neighbouring threads are sure to be in one subgroup. It is 1 without subgroups.
    pub subgroup_size: usize,
    pub tensor_cores: Option<TensorCores>,
    /// Whether it has `mma.sync` for bf16, and asynchronous copies.
    pub has_mma: bool,
    pub has_f16: bool,
    /// Whether its compiler always uses fast math, as WGPU's does for Metal.
    pub reorders_arithmetic: bool,
    /// The shared memory that one workgroup may use.
    pub shared_bytes: usize,
    /// A launch of fewer workgroups than this leaves part of the device idle.
    pub workgroups_to_fill: usize,
    /// A launch of more workgroups than this is folded into a grid of two dimensions.
    pub max_grid_side: usize,
}

/// The instruction that multiplies f16 fragments and accumulates in f32. In the usual notation,
/// `rows`, `columns` and `depth` are M, N and K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TensorCores {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// How many subgroups a workgroup is sure to have.
    pub subgroups: usize,
}

impl Capabilities {
    pub fn of<R: CubeRuntime>(client: &ComputeClient<R>) -> Self {
        let hardware = &client.properties().hardware;
        let tensor_cores = TensorCores::of(client);
        // CubeCL lists no subgroups for a software device, but tensor cores imply them.
        let has_subgroups = client.features().plane.contains(Plane::Ops) || tensor_cores.is_some();
        let subgroup_size = if has_subgroups {
            hardware.plane_size_min as usize
        } else {
            1
        };
        let multiprocessors = hardware
            .num_streaming_multiprocessors
            .unwrap_or(DEFAULT_MULTIPROCESSORS);
        Self {
            subgroup_size,
            tensor_cores,
            has_mma: has_mma(client),
            has_f16: client.properties().supports_type(F16),
            reorders_arithmetic: cfg!(target_vendor = "apple"),
            shared_bytes: hardware.max_shared_memory_size,
            workgroups_to_fill: workgroups_to_fill(multiprocessors as usize),
            max_grid_side: MAX_GRID_SIDE,
        }
    }
}

fn has_mma<R: CubeRuntime>(client: &ComputeClient<R>) -> bool {
    let features = client.features();
    let has_instruction = features.matmul.mma.iter().any(|shape| {
        let sides = [shape.m, shape.n, shape.k].map(|side| side as usize);
        (shape.a_type, shape.b_type, shape.cd_type) == (BF16, BF16, F32)
            && sides == [MMA_M, MMA_N, MMA_K]
    });
    has_instruction && features.copy_async
}

pub(super) fn workgroups_to_fill(multiprocessors: usize) -> usize {
    (multiprocessors * 3 / 4).max(1)
}

impl TensorCores {
    /// The largest instruction that the kernels can use, if the device has one.
    fn of<R: CubeRuntime>(client: &ComputeClient<R>) -> Option<Self> {
        // WGSL has no cooperative matrices, whatever the hardware has.
        if R::name(client).contains("wgsl") {
            return None;
        }
        let usable = client.features().matmul.cmma.iter().filter(|shape| {
            let sides = [shape.m, shape.n, shape.k];
            (shape.a_type, shape.b_type, shape.cd_type) == (F16, F16, F32)
                && sides.iter().all(|side| FRAGMENT_SIDES.contains(side))
        });
        let largest = usable.max_by_key(|shape| (shape.m, shape.n, shape.k))?;
        let max_subgroup_size = client.properties().hardware.plane_size_max as usize;
        Some(Self {
            rows: largest.m as usize,
            columns: largest.n as usize,
            depth: largest.k as usize,
            subgroups: WORKGROUP_SIZE / max_subgroup_size,
        })
    }
}
