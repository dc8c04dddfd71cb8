//! The simulator and test programs behind the `keyway` command.

pub mod decode;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
pub mod sim;
