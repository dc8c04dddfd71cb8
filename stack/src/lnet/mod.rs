//! Bulk PUT and GET as Lustre's LNet does them over RDMA (o2iblnd), on any backend.
//!
//! An [`Lnet`] moves up to 1 MiB at a time between a buffer of ours and an [`Address`] at a
//! [`Peer`]. Small transfers travel in a message. For larger ones, one side describes its memory
//! and the other moves the bytes by RDMA, with no copy. Each buffer comes back exactly once, in an
//! [`Event::Done`].
//!
//! Calls only queue their work. [`Lnet::poll`] does it, so poll until there is no event, then sleep
//! until the NIC has news or [`Lnet::deadline`] comes.
//!
//! ```
//! use keyway::lnet::{Errno, Event, Lnet};
//! use keyway::storage::Storage;
//! use keyway::{Backend, Instant, Nic};
//!
//! /// Keeps the last PUT in one buffer, and serves GETs from it.
//! fn serve<S: Storage, B: Backend<Buf = S::Buf>>(
//!     lnet: &mut Lnet<S>,
//!     (nic, now): (&mut Nic<B>, Instant),
//!     page: &mut Option<S::Buf>,
//! ) {
//!     while let Some(event) = lnet.poll(nic, now) {
//!         match event {
//!             Event::Put(request) => match page.take() {
//!                 Some(sink) => *page = lnet.accept(request, sink).err().map(|late| late.back),
//!                 None => lnet.refuse(request, Errno::NO_MEMORY),
//!             },
//!             Event::Get(request) => match page.take() {
//!                 Some(source) => *page = lnet.reply(request, source).err().map(|late| late.back),
//!                 None => lnet.refuse(request, Errno::NO_MEMORY),
//!             },
//!             Event::Done(done) => *page = Some(done.buffer),
//!             _ => {}
//!         }
//!     }
//! }
//! # mod stage { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/examples/stage.rs")); }
//! # use keyway::lnet::{Address, Config, FixedTables, MESSAGE_SIZE, PORT, Step};
//! # let mut tables = [(); 2].map(|()| FixedTables::<stage::Buf, 1, 2>::new());
//! # let [first, second] = &mut tables;
//! # let [(mut nic, mut client), (mut far_nic, mut server)] = [(1, first), (2, second)].map(|(host, tables)| {
//! #     let (mut nic, config) = (stage::nic(host), Config::new([10, 0, 0, host].into(), 7.try_into().unwrap()));
//! #     let mut lnet = Lnet::new(&mut nic, config, tables.lend()).unwrap();
//! #     (0..lnet.buffers_wanted()).for_each(|_| lnet.provide(Box::from([0; MESSAGE_SIZE])).unwrap());
//! #     (nic, lnet)
//! # });
//! # server.listen(&mut far_nic, PORT)?;
//! # let mut page = Some(Box::from([0; 8192]));
//! # let mut next_event = |client: &mut Lnet<_>| (0..20).find_map(|_| {
//! #     serve(&mut server, (&mut far_nic, Instant::ZERO), &mut page);
//! #     stage::run_link(&mut [&mut nic, &mut far_nic]);
//! #     client.poll(&mut nic, Instant::ZERO)
//! # }).unwrap();
//!
//! // A client of that server. `next_event` stands for polling it, and for the link.
//! let dialled = client.connect("10.0.0.2:987".parse()?)?;
//! assert!(matches!(next_event(&mut client), Event::Up(_)));
//! let Step::Up(peer) = client.advance(dialled) else { panic!() };
//!
//! client.put(&peer, Address::new(1, 2), Box::from([7; 5000])).unwrap();
//! let Event::Done(done) = next_event(&mut client) else { panic!() };
//! assert_eq!(done.result, Ok(5000));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bulk;
mod calls;
mod challenge;
mod config;
mod connection;
mod context;
mod credits;
mod endpoint;
mod event;
mod failure;
mod handshake;
mod layout;
mod memory;
mod pairing;
mod peer;
mod peers;
mod poll;
mod receive;
mod request;
mod send;
mod sharing;
mod tables;
mod transfer;

pub use crate::wire::lnet::{
    Address, Errno, Fragment, Interface, MAX_IMMEDIATE, MAX_TRANSFER, MESSAGE_SIZE, Nid, PORT,
    Ping, ProtocolError, RejectReason,
};
pub use bulk::Bulk;
pub use config::Config;
pub use endpoint::Lnet;
pub use event::{Call, Done, Event};
pub use failure::{Failure, Reason};
pub use pairing::{Pair, Pairs, pair};
pub use peer::{Peer, Step};
pub use request::{Get, Put, Request};
pub use tables::{Capacity, FixedTables, Tables};
