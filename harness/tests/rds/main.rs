//! RDS between engines on the simulated network.

mod bad_input;
mod connecting;
mod datagrams;
mod isolation;
mod iwarp;
mod raw;
mod recovery;
mod resources;
mod restarts;
mod world;
