//! Compiles the examples of the guide to the library, as doctests.
#![doc = include_str!("../../docs/rust-library.md")]
