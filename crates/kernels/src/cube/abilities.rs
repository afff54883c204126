//! What the kernels need to know of a device.

use burn_cubecl::CubeRuntime;
use cubecl::ir::features::Plane;
use cubecl::ir::{ElemType, FloatKind, StorageType};
use cubecl::prelude::*;

use super::team::UNITS;

const HALF: StorageType = StorageType::Scalar(ElemType::Float(FloatKind::F16));
const SINGLE: StorageType = StorageType::Scalar(ElemType::Float(FloatKind::F32));

#[derive(Clone, Copy, Debug)]
pub(super) struct Abilities {
    /// How many neighbouring units are sure to be in one subgroup.
    pub plane: usize,
    pub tensor_cores: Option<TensorCores>,
    pub has_half: bool,
    pub shared_bytes: usize,
    /// With fewer cubes than this, part of the device is idle.
    pub cubes_to_fill: usize,
    pub grid_side: usize,
}

/// The one instruction that multiplies f16 matrices and sums in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TensorCores {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// How many subgroups a cube is sure to have.
    pub planes: usize,
}

impl Abilities {
    pub fn of<R: CubeRuntime>(client: &ComputeClient<R>) -> Self {
        let (hardware, features) = (&client.properties().hardware, client.features());
        let shapes = features.matmul.cmma.iter().filter(|shape| {
            (shape.a_type, shape.b_type, shape.cd_type) == (HALF, HALF, SINGLE)
                && [shape.m, shape.n, shape.k]
                    .iter()
                    .all(|side| [8, 16].contains(side))
                && !R::name(client).contains("wgsl")
        });
        let tensor_cores = shapes
            .max_by_key(|shape| (shape.m, shape.n, shape.k))
            .map(|shape| TensorCores {
                rows: shape.m as usize,
                columns: shape.n as usize,
                depth: shape.k as usize,
                planes: UNITS / hardware.plane_size_max as usize,
            });
        // CubeCL lists no subgroups for a software device, but matrices imply them.
        let has_planes = features.plane.contains(Plane::Ops) || tensor_cores.is_some();
        Self {
            plane: if has_planes {
                hardware.plane_size_min as usize
            } else {
                1
            },
            tensor_cores,
            has_half: client.properties().supports_type(HALF),
            shared_bytes: hardware.max_shared_memory_size,
            cubes_to_fill: hardware.num_streaming_multiprocessors.unwrap_or(40) as usize * 3 / 4,
            grid_side: 32_768,
        }
    }
}
