//! iWARP in software: a [`Backend`](crate::Backend) over any TCP.
//!
//! The engine speaks MPA, DDP and RDMAP, and leaves the bytes to a [`Tcp`] that it is given. Its
//! driver says which sockets have news with [`wake_port`](crate::Nic::wake_port) and
//! [`wake_stream`](crate::Nic::wake_stream), calls [`run`](crate::Nic::run), and sleeps until the
//! next news or the [`deadline`](crate::Nic::deadline).
//!
//! ```
//! use keyway::iwarp::{Config, Engine, FixedTables, Tcp};
//! use keyway::{Error, Instant, Nic, Rc};
//!
//! fn serve(tcp: impl Tcp, rng: impl rand_core::Rng, clock: fn() -> Instant) -> Result<(), Error> {
//!     // Two queue pairs, eight requests and one region.
//!     let mut tables = FixedTables::<&'static mut [u8], 2, 8, 1>::new();
//!     let mut nic = Nic::new(Engine::new(Config::DEFAULT, tables.lend(), tcp, rng));
//!     let listener = nic.listen::<Rc>(([10, 0, 0, 1], 7174).into())?;
//!     loop {
//!         // This TCP cannot say which of its sockets have news.
//!         nic.wake_all();
//!         nic.run(clock());
//!         if let Some(request) = nic.incoming(&listener) {
//!             nic.reject(request, b"not today").map_err(|refused| refused.why)?;
//!         }
//!     }
//! }
//! ```

mod backend;
mod closing;
mod config;
mod connections;
mod engine;
mod listening;
mod startup;
mod stream;
mod tables;
mod tcp;
mod transfer;

pub use crate::roce::Capacity;
pub use crate::wire::iwarp::{Cause, RtrKinds};
pub use config::{Config, Revision};
pub use engine::{Counters, Engine};
pub use tables::{FixedTables, Tables};
pub use tcp::{Ended, Ends, Tcp};
