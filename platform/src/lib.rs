//! Runs keyway on a host.
