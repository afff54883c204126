//! Which hidden states a head looks at. Stored heads depend on this staying as it is.

use furcate_core::named_enum;

/// [`Pooling::Means`] looks at the text after each quarter of the layers.
const QUARTERS: usize = 4;

named_enum! {
    /// Which rows of the prompt a head looks at.
    pub enum Pooling {
        /// The last one, after the text and the question.
        #[default]
        Last = "last",
        /// The mean of the text's. The question is then never computed.
        Mean = "mean",
        /// That mean after each quarter of the layers that are run, side by side.
        Means = "means",
    }
}

impl Pooling {
    pub(crate) fn feature_count(self, hidden_size: usize) -> usize {
        match self {
            Self::Last | Self::Mean => hidden_size,
            Self::Means => QUARTERS * hidden_size,
        }
    }
}

/// What one head needs of a text.
#[derive(Clone, Copy)]
pub(crate) struct FeatureSpec<'a> {
    /// The question that follows the text.
    pub instructions: &'a str,
    /// How many layers the model runs.
    pub layer: usize,
    pub pooling: Pooling,
}

impl FeatureSpec<'_> {
    /// The layers after which the text's rows are averaged.
    pub fn averaged_layers(self) -> impl Iterator<Item = usize> {
        let quarters = match self.pooling {
            Pooling::Last => 0..0,
            Pooling::Mean => QUARTERS..QUARTERS + 1,
            Pooling::Means => 1..QUARTERS + 1,
        };
        quarters.map(move |quarter| (quarter * self.layer).div_ceil(QUARTERS))
    }
}
