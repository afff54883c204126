pub mod bench;
pub mod decide;
pub mod devices;
pub mod eval;
pub mod fit;
pub mod generate;
pub mod report;
pub mod score;
