//! Decides which layers each stage gets.

use std::ops::Range;

use furcate_core::{Error, ErrorDetail, Result};

use super::placement::StagePlace;
use crate::device::Device;

/// Where a CPU takes the rest, a GPU's weights fill this share of its free memory. States need the other.
const GPU_SHARE_FOR_WEIGHTS: f64 = 0.8;

/// The bytes of each layer. The first and the last include the embedding and the LM head.
pub(crate) struct LayerSizes(pub Vec<usize>);

/// A range for each stage. A stage with a number of layers gets that. The others divide the rest by
/// their free memory, but a CPU gets only what the GPUs have no room for, or one layer.
pub(crate) fn split_layers(
    sizes: &LayerSizes,
    stages: &[StagePlace],
    free_bytes: impl Fn(Device) -> Option<usize>,
) -> Result<Vec<Range<usize>>> {
    let layer_count = sizes.0.len();
    check_counts(stages, layer_count)?;
    let total_bytes: usize = sizes.0.iter().sum();
    let mean_layer_bytes = total_bytes as f64 / layer_count as f64;
    let given_layers: usize = stages.iter().flat_map(|stage| stage.layers).sum();
    let open_bytes = total_bytes as f64 - given_layers as f64 * mean_layer_bytes;
    let mut shares = shares(stages, open_bytes, free_bytes);

    let mut ranges = Vec::new();
    let mut start = 0;
    for (index, stage) in stages.iter().enumerate() {
        let later = &stages[index + 1..];
        let last_end = layer_count - later.iter().map(min_layers).sum::<usize>();
        let end = match stage.layers {
            Some(layers) => start + layers,
            None if later.iter().all(|stage| stage.layers.is_some()) => last_end,
            None => {
                let bytes_to = |end: usize| sizes.0[start..end].iter().sum::<usize>() as f64;
                let miss = |&end: &usize| (bytes_to(end) - shares[index]).abs() as u64;
                let end = (start + 1..=last_end).min_by_key(miss).unwrap_or(last_end);
                // What rounding to whole layers left over goes to the next stage.
                shares[index + 1] += shares[index] - bytes_to(end);
                end
            }
        };
        ranges.push(start..end);
        start = end;
    }
    Ok(ranges)
}

fn min_layers(stage: &StagePlace) -> usize {
    stage.layers.unwrap_or(1)
}

fn check_counts(stages: &[StagePlace], layer_count: usize) -> Result<()> {
    let needed = stages.iter().map(min_layers).fold(0, usize::saturating_add);
    let is_fixed = stages.iter().all(|stage| stage.layers.is_some());
    if needed > layer_count || (is_fixed && needed < layer_count) {
        let why = if is_fixed {
            ""
        } else {
            ", as each needs at least one"
        };
        let message =
            format!("the stages take {needed} layers{why}, and the model has {layer_count}");
        return Err(Error::input(message).with_detail(ErrorDetail::Settings(&["device"])));
    }
    Ok(())
}

/// How many of `open_bytes` each stage should get. One with a number of layers gets none.
fn shares(
    stages: &[StagePlace],
    open_bytes: f64,
    free_bytes: impl Fn(Device) -> Option<usize>,
) -> Vec<f64> {
    let is_open = |stage: &&StagePlace| stage.layers.is_none();
    let is_known = stages
        .iter()
        .all(|stage| free_bytes(stage.device).is_some());
    let room = |stage: &StagePlace| {
        let neighbours = stages.iter().filter(|other| other.device == stage.device);
        match free_bytes(stage.device) {
            _ if stage.layers.is_some() => 0.0,
            Some(bytes) if is_known => bytes.max(1) as f64 / neighbours.count() as f64,
            _ => 1.0,
        }
    };
    let room_on = |is_cpu: bool| -> f64 {
        let open = stages.iter().filter(is_open);
        let of_kind = open.filter(|stage| (stage.device == Device::Cpu) == is_cpu);
        of_kind.map(room).sum()
    };
    let cpu_room = room_on(true);
    let gpu_room = room_on(false);
    let gpu_bytes = if is_known && cpu_room > 0.0 {
        open_bytes.min(GPU_SHARE_FOR_WEIGHTS * gpu_room)
    } else {
        open_bytes * gpu_room / (gpu_room + cpu_room)
    };
    let share = |stage: &StagePlace| match stage.device {
        _ if stage.layers.is_some() => 0.0,
        Device::Cpu => (open_bytes - gpu_bytes) * room(stage) / cpu_room,
        _ => gpu_bytes * room(stage) / gpu_room,
    };
    stages.iter().map(share).collect()
}

#[test]
fn layers_go_by_the_free_memory_or_as_they_are_given() {
    let sizes = LayerSizes(vec![10; 12]);
    let free_bytes = |device| match device {
        Device::Cuda(0) => Some(50),
        Device::Cuda(1) => Some(25),
        Device::Cuda(2) => Some(900),
        Device::Cpu => Some(1000),
        _ => None,
    };
    let counts = |placement: &str| {
        let placement: super::Placement = placement.parse()?;
        let ranges = split_layers(&sizes, placement.stages(), free_bytes)?;
        Ok(Vec::from_iter(ranges.iter().map(Range::len)))
    };
    assert_eq!(counts("cpu,cpu,cpu"), Ok(vec![4, 4, 4]));
    assert_eq!(counts("cuda:0,cuda:1"), Ok(vec![8, 4]));
    assert_eq!(counts("cuda:0,cuda:1,cpu"), Ok(vec![4, 2, 6]));
    assert_eq!(counts("cuda:2,cpu"), Ok(vec![11, 1]));
    assert_eq!(counts("wgpu,cpu"), Ok(vec![6, 6]));
    assert_eq!(counts("cpu,cpu=2,cpu"), Ok(vec![5, 2, 5]));
    assert_eq!(counts("cuda=9,cpu"), Ok(vec![9, 3]));
    let too_few: Result<_> = counts("cpu=5,cpu=5");
    assert!(too_few.is_err() && counts("cpu=12,cpu").is_err());
}
