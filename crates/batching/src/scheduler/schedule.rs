//! The batching policies.

use furcate_core::named_enum;

named_enum! {
    /// When waiting jobs start. All three give the same bits.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum Schedule {
        /// One at a time.
        Serial = "serial",
        /// In fixed batches, which end with their slowest job. Each pass is padded to a rectangle.
        Padded = "padded",
        /// As soon as there is room, with chunked prefill and decode in the same pass.
        #[default]
        Continuous = "continuous",
    }
}
