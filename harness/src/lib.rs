//! The simulator and test programs behind the `keyway` command.

pub mod conformance;
pub mod decode;
pub mod sim;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
