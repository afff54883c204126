//! The answer to a `box` question.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Qwen gives coordinates in thousandths of the image's sides.
const SCALE: f64 = 1000.0;

/// A rectangle in an image. Each edge is a fraction of the image's width or height.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bounds {
    /// From the top.
    pub top: f64,
    /// From the top.
    pub bottom: f64,
    /// From the left.
    pub left: f64,
    /// From the left.
    pub right: f64,
}

impl Bounds {
    /// Reads two corners as a model writes them: `x, y, x, y`.
    pub(crate) fn from_model(corners: &str) -> Option<Self> {
        Self::from_corners(corners, SCALE)
    }

    /// Reads what `Display` writes.
    pub fn from_value(corners: &str) -> Option<Self> {
        Self::from_corners(corners, 1.0)
    }

    /// The area that both have, as a share of the area that either has.
    #[doc(hidden)]
    pub fn overlap(&self, other: &Self) -> f64 {
        let area = |bounds: &Self| (bounds.right - bounds.left) * (bounds.bottom - bounds.top);
        let width = self.right.min(other.right) - self.left.max(other.left);
        let height = self.bottom.min(other.bottom) - self.top.max(other.top);
        let shared = width.max(0.0) * height.max(0.0);
        shared / (area(self) + area(other) - shared).max(f64::MIN_POSITIVE)
    }

    fn from_corners(corners: &str, scale: f64) -> Option<Self> {
        let fraction = |number: &str| Some(number.trim().parse::<f64>().ok()? / scale);
        let numbers: Option<Vec<f64>> = corners.split(',').map(fraction).collect();
        let [first_x, first_y, second_x, second_y] = numbers?.try_into().ok()?;
        Some(Self {
            top: first_y.min(second_y),
            bottom: first_y.max(second_y),
            left: first_x.min(second_x),
            right: first_x.max(second_x),
        })
    }
}

/// Left, top, right and bottom, as a table's cell has them.
impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {}, {}, {}",
            self.left, self.top, self.right, self.bottom
        )
    }
}

#[test]
fn a_models_corners_become_ordered_fractions() {
    let bounds = Bounds::from_model("900, 20, 105, 1000").unwrap();
    assert_eq!(bounds.to_string(), "0.105, 0.02, 0.9, 1");
    assert_eq!(Bounds::from_value(&bounds.to_string()), Some(bounds));
    assert_eq!(Bounds::from_model("1, 2, 3"), None);
    let [left, middle] = ["0, 0, 0.5, 1", "0.25, 0, 0.75, 1"].map(Bounds::from_value);
    assert_eq!(left.unwrap().overlap(&middle.unwrap()), 1.0 / 3.0);
}
