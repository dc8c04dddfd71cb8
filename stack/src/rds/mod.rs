//! Reliable Datagram Sockets, as Linux's `rds_rdma` speaks them, over any backend.
//!
//! A datagram of up to 1 MiB goes from a port of one host to a port of another, once and in order.
//! [`Rds`] makes the connections that this takes, and makes them again when they break.
//!
//! ```
//! use keyway::rds::{Config, Event, FixedTables, Rds, queue_len};
//! use keyway::{Instant, Mtu, Nic, roce};
//! # use rand::{SeedableRng, rngs::StdRng};
//! # let mut board_rng = StdRng::seed_from_u64(1);
//! # let buffer = |len| vec![0u8; len].leak();
//! type Buf = &'static mut [u8];
//!
//! // Each host has room for one connection, one socket and four messages.
//! let mut tables = [(); 2].map(|()| {
//!     (roce::FixedTables::<Buf, 2, 16, 1>::new(), FixedTables::<Buf, 1, 1, 4>::new())
//! });
//! let mut hosts = Vec::new();
//! for ((engine_tables, tables), address) in tables.iter_mut().zip(["10.0.0.1", "10.0.0.2"]) {
//!     let mut config = Config::new(address.parse()?);
//!     (config.send_ring, config.recv_ring) = (2, 4);
//!     let (link, rng) = (roce::Config::new(config.address, Mtu::B1024), board_rng.fork());
//!     let mut nic = Nic::new(roce::Engine::new(link, engine_tables.lend(), rng));
//!
//!     let rings = buffer(config.memory_len(1));
//!     let mut rds = Rds::open(&mut nic, &config, tables.lend(), rings, &mut board_rng).unwrap();
//!     let socket = rds.bind(4000, buffer(queue_len(4, 100))).unwrap();
//!     hosts.push((nic, rds, socket));
//! }
//! let [(our_nic, ours, socket), (their_nic, theirs, their_socket)] = &mut hosts[..] else { panic!() };
//!
//! let greeting = buffer(5);
//! greeting.copy_from_slice(b"hello");
//! ours.send_to(socket, "10.0.0.2:4000".parse()?, greeting).unwrap();
//!
//! let now = Instant::ZERO;
//! # let carry = |from: &mut Nic<roce::Engine<_, _>>, to: &mut Nic<roce::Engine<_, _>>| {
//! #     let mut frame = [0; 1100];
//! #     while let Some(outgoing) = from.transmit(now, &mut frame).unwrap() {
//! #         let envelope = outgoing.envelope;
//! #         to.ingest(now, &envelope, roce::Integrity::Check, outgoing.seal()).unwrap();
//! #     }
//! # };
//! // The buffer comes back when the peer has acknowledged it. `carry` stands for the link.
//! let result = loop {
//!     if let Some(Event::Sent { result, .. }) = ours.poll(our_nic, now) {
//!         break result;
//!     }
//!     carry(our_nic, their_nic);
//!     while theirs.poll(their_nic, now).is_some() {}
//!     carry(their_nic, our_nic);
//! };
//! assert_eq!(result, Ok(()));
//! assert_eq!(theirs.recv_from(their_socket).unwrap().bytes, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod connection;
mod credits;
mod endpoint;
mod event;
mod history;
mod message;
mod outbox;
mod peers;
mod receiver;
mod records;
mod regions;
mod retained;
mod rings;
mod sender;
mod shared;
mod shutdown;
mod sockets;
mod state;
mod tables;

#[doc(inline)]
pub use crate::wire::rds::{Cookie, MAX_MESSAGE_LEN, Version};
pub use config::Config;
pub use endpoint::Rds;
pub use event::{Counters, Event, Peer, Reason};
pub use message::Message;
pub use records::{Datagram, queue_len};
pub use regions::{Region, Uses};
pub use shutdown::{Drain, Drained, Draining};
pub use sockets::Socket;
pub use tables::{Capacity, FixedTables, Tables};
