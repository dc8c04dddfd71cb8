//! The simulator and test programs behind the `keyway` command.

pub mod decode;
