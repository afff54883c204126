//! Decides whether a model fits in memory, and how many of its experts stay on disk.

use furcate_core::{Error, ErrorDetail, ErrorKind, Result};

use crate::decoder::WeightSizes;

/// What a forward pass needs beside the weights and the states.
const WORKING_BYTES: usize = 200 << 20;

/// Refuses a model that needs `weight_bytes` for its weights, if `free_bytes` are too few.
pub(super) fn check_fits(model_name: &str, weight_bytes: usize, free_bytes: usize) -> Result<()> {
    let needed_bytes = weight_bytes.saturating_add(WORKING_BYTES);
    if needed_bytes <= free_bytes {
        return Ok(());
    }
    let needed = needed_bytes as f64 / 1e9;
    let available = free_bytes as f64 / 1e9;
    let message = format!(
        "{model_name} needs about {needed:.1} GB of memory, but {available:.1} GB is available; \
         use a smaller or quantized model, free some memory, or load it all the same"
    );
    let detail = ErrorDetail::Settings(&["ignore_free_memory"]);
    Err(Error::new(ErrorKind::Device, message).with_detail(detail))
}

/// What of a model has no room on a GPU.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Overflow {
    Experts,
    Layers,
}

pub(super) fn overflow(sizes: WeightSizes, free_bytes: usize) -> Option<Overflow> {
    let room = free_bytes.saturating_sub(WORKING_BYTES);
    if sizes.total <= room {
        None
    } else if sizes.total - sizes.experts <= room {
        Some(Overflow::Experts)
    } else {
        Some(Overflow::Layers)
    }
}

/// The share of the experts that is kept in memory, or `None` if all of them are.
pub(super) fn resident_expert_share(
    sizes: WeightSizes,
    max_expert_bytes: Option<usize>,
    free_bytes: Option<usize>,
) -> Option<f64> {
    let budget = match max_expert_bytes {
        Some(bytes) => bytes,
        None => {
            let room = free_bytes?.saturating_sub(sizes.total - sizes.experts + WORKING_BYTES);
            if room >= sizes.experts {
                return None;
            }
            // The other half is for states, and for the system's cache of the files.
            room.saturating_sub(sizes.max_layer_experts) / 2
        }
    };
    (budget < sizes.experts).then(|| budget as f64 / sizes.experts as f64)
}

#[test]
fn experts_stay_on_disk_only_if_they_do_not_fit_or_are_told_to() {
    let sizes = WeightSizes {
        total: 1100,
        experts: 1000,
        max_layer_experts: 50,
        inactive: 0,
    };
    let share = |max_bytes, free: usize| {
        resident_expert_share(sizes, max_bytes, Some(WORKING_BYTES + free))
    };
    let overflows = [1100, 1099, 100, 99].map(|free| overflow(sizes, WORKING_BYTES + free));
    let [experts, layers] = [|| Some(Overflow::Experts), || Some(Overflow::Layers)];
    assert_eq!(overflows, [None, experts(), experts(), layers()]);
    assert_eq!(share(None, 1100), None);
    assert_eq!(share(Some(1000), 0), None);
    assert_eq!(resident_expert_share(sizes, None, None), None);
    assert_eq!(share(None, 650), Some(0.25));
    assert_eq!(share(None, 20), Some(0.0));
    assert_eq!(share(Some(100), 9999), Some(0.1));
}
