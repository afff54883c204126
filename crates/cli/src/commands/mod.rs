pub mod bench;
pub mod decide;
pub mod devices;
pub mod generate;
pub mod score;
