//! An RDMA stack for firmware and hosts.
#![no_std]
