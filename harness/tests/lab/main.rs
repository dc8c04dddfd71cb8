//! Tests against real Linux peers. docs/testing.md says how to run and write them.

mod decode;
mod lab_itself;
mod support;
