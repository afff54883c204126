pub mod bench;
pub mod decide;
pub mod generate;
pub mod score;
