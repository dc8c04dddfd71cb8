//! `keyway decode`, on captures of Linux peers and on variants of them that the tests build.

mod command;
mod containers;
mod icrc;
mod iwarp;
mod links;
mod linux;
mod lnet;
mod rds;
mod robustness;
mod summary;
mod support;
mod tid;
