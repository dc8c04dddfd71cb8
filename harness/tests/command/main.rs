//! The `keyway` command against itself, on loopback.

mod demo;
mod failures;
mod perf;
mod pingpong;
mod rping;
mod support;
