//! Tests each operation against the plain reference, and against itself under other conditions.

mod attention;
mod instructions;
mod matmuls;
mod operations;
mod states;
mod support;
