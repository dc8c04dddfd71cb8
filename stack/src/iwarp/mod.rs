//! iWARP in software: a [`Backend`](crate::Backend) over any TCP.
//!
//! The engine speaks MPA, DDP and RDMAP, and leaves the bytes to a [`Tcp`] that it is given. Its
//! driver says which sockets have news with [`wake_port`](crate::Nic::wake_port) and
//! [`wake_stream`](crate::Nic::wake_stream), calls [`run`](crate::Nic::run), and sleeps until the
//! next news or the [`deadline`](crate::Nic::deadline).
//!
//! ```
//! use keyway::iwarp::{Config, Engine, FixedTables};
//! use keyway::{Depths, Instant, Nic, Rc};
//! # use core::net::SocketAddr;
//! # use keyway::{Error, Marking, iwarp::{Ended, Ends, Tcp}};
//! # use rand::SeedableRng;
//! # #[derive(Default)]
//! # struct OneCaller { has_called: bool, sends: &'static [u8], hears: Vec<u8> }
//! # impl Tcp for OneCaller {
//! #     fn listen(&mut self, _: usize, at: SocketAddr) -> Result<SocketAddr, Error> { Ok(at) }
//! #     fn unlisten(&mut self, _: usize) {}
//! #     fn accept(&mut self, _: usize, _: usize) -> Option<Ends> {
//! #         let [local, peer] = [1, 2].map(|host| ([10, 0, 0, host], 7174).into());
//! #         (!core::mem::replace(&mut self.has_called, true)).then_some(Ends { local, peer })
//! #     }
//! #     fn connect(&mut self, _: usize, _: SocketAddr, _: u16, _: Marking) -> Result<SocketAddr, Error> {
//! #         Err(Error::NoLocalAddress)
//! #     }
//! #     fn receive(&mut self, _: usize, mut take: impl FnMut(&[u8])) -> Result<(), Ended> {
//! #         Ok(take(core::mem::take(&mut self.sends)))
//! #     }
//! #     fn room(&mut self, _: usize) -> usize { 1460 }
//! #     fn send(&mut self, _: usize, bytes: &[u8]) { self.hears.extend(bytes) }
//! #     fn flush(&mut self, _: usize) {}
//! #     fn finish(&mut self, _: usize) {}
//! #     fn close(&mut self, _: usize) {}
//! # }
//! # let (rng, now) = (rand::rngs::StdRng::seed_from_u64(1), Instant::ZERO);
//!
//! // A TCP with one caller, who serves two READs at once and wants eight in flight.
//! let tcp = OneCaller { sends: b"MPA ID Req Frame\x10\x02\0\x04\0\x02\0\x08", ..<_>::default() };
//! // Two streams, eight requests and one region.
//! let mut tables = FixedTables::<&'static mut [u8], 2, 8, 1>::new();
//! let mut nic = Nic::new(Engine::new(Config::DEFAULT, tables.lend(), tcp, rng));
//! let listener = nic.listen::<Rc>(([10, 0, 0, 1], 7174).into())?;
//!
//! // This TCP cannot say which of its sockets have news.
//! nic.wake_all();
//! nic.run(now);
//! let request = nic.incoming(&listener).unwrap();
//! let asked = Depths { local_initiator_depth: 2, local_responder_resources: 8 };
//! assert_eq!(request.terms().depths, Some(asked));
//!
//! nic.reject(request, b"not today").map_err(|refused| refused.why)?;
//! nic.run(now);
//! assert!(nic.backend().tcp().hears.ends_with(b"not today"));
//! # Ok::<(), Error>(())
//! ```

mod backend;
mod closing;
mod config;
mod counters;
mod engine;
mod listening;
mod staging;
mod startup;
mod stream;
mod tables;
mod tcp;
mod transfer;

pub use crate::device::Capacity;
#[doc(inline)]
pub use crate::wire::iwarp::{Cause, Crc32c, RtrKinds, portable_crc32c};
pub use config::{Config, Revision};
pub use counters::Counters;
pub use engine::Engine;
pub use tables::{FixedTables, Tables};
pub use tcp::{Arrived, Ended, Ends, Tcp};
