//! The memory that an endpoint works in.

use super::connection::Connection;
use super::history::Remembered;
use super::outbox::Entry;
use super::regions::Registration;
use super::retained::CongestionMap;
use super::sockets::{Inbox, Page};
use crate::opaque::debug_opaque;
use crate::storage::{Allocate, Borrowed, Storage, allocate, lend, rows};
use crate::table::{Ix, Slot};
use crate::{Buffer, Error, Limit};

/// The tables of an [`Rds`](super::Rds), from [`FixedTables::lend`] or [`Tables::allocate`].
pub struct Tables<S: Storage> {
    pub(super) connections: S::Table<Slot<Connection>>,
    pub(super) maps: S::Table<CongestionMap>,
    pub(super) sockets: S::Table<Slot<Inbox<S::Buf>>>,
    /// Twice as many rows as were asked for: see [`Capacity::messages`].
    pub(super) messages: S::Table<Slot<Entry<S::Buf>>>,
    pub(super) regions: S::Table<Slot<Registration<S::Buf>>>,
    pub(super) remembered: S::Table<Remembered>,
    pub(super) overflow: S::Table<Page>,
}

debug_opaque!([S: Storage] Tables<S>);

/// How large [`Tables::allocate`] makes each table: at most 65,535. A full table is a refusal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// Connections: one for each peer and type of service.
    pub connections: usize,
    /// Bound ports.
    pub sockets: usize,
    /// Messages between [`send_to`](super::Rds::send_to) and [`Event::Sent`](super::Event::Sent),
    /// and answers to pings. Any one port of a peer can have them all, so as many rows again are
    /// kept for the other ports and peers. With 4 for each connection, every peer always has one.
    pub messages: usize,
    /// Regions that are lent to peers.
    pub regions: usize,
    /// Peers whose duplicates are still recognised after their connections' rows have gone to
    /// others. When this table is full it forgets the oldest, and refuses nothing.
    pub remembered_peers: usize,
    /// Pages of 4 KiB for datagrams that were under way to a socket that has no room for them.
    /// While there is room here, a slow reader does not hold up its peers' other ports.
    pub overflow_pages: usize,
}

/// 8 connections, 16 sockets, 256 messages, 64 regions, 1,024 remembered peers and 2 MiB of overflow.
impl Default for Capacity {
    fn default() -> Self {
        Self {
            connections: 8,
            sockets: 16,
            messages: 256,
            regions: 64,
            remembered_peers: 1024,
            overflow_pages: 512,
        }
    }
}

impl<S: Allocate> Tables<S> {
    /// Makes the tables, unless one is asked to be larger than it can be.
    pub fn allocate(capacity: &Capacity) -> Result<Self, Error> {
        let Capacity { connections, sockets, messages, regions, remembered_peers, .. } = *capacity;
        let largest = connections.max(sockets).max(messages).max(regions).max(remembered_peers);
        Limit::TableSize.check(largest.max(capacity.overflow_pages), Ix::MAX_ROWS)?;
        Ok(Self {
            connections: allocate::<S, _>(connections),
            maps: allocate::<S, _>(connections),
            sockets: allocate::<S, _>(sockets),
            messages: allocate::<S, _>(messages.saturating_mul(2).min(Ix::MAX_ROWS.into())),
            regions: allocate::<S, _>(regions),
            remembered: allocate::<S, _>(remembered_peers),
            overflow: allocate::<S, _>(capacity.overflow_pages),
        })
    }
}

/// Tables whose sizes are fixed at compile time, for buffers of type `M`. They can be a `static`.
///
/// The sizes are those of [`Capacity`], in its order.
pub struct FixedTables<
    M,
    const CONNECTIONS: usize,
    const SOCKETS: usize,
    const MESSAGES: usize,
    const REGIONS: usize = 0,
    const REMEMBERED_PEERS: usize = 8,
    const OVERFLOW_PAGES: usize = 0,
> {
    connections: [Slot<Connection>; CONNECTIONS],
    maps: [CongestionMap; CONNECTIONS],
    sockets: [Slot<Inbox<M>>; SOCKETS],
    messages: [[Slot<Entry<M>>; 2]; MESSAGES],
    regions: [Slot<Registration<M>>; REGIONS],
    remembered: [Remembered; REMEMBERED_PEERS],
    overflow: [Page; OVERFLOW_PAGES],
}

debug_opaque!([M, const A: usize, const B: usize, const C: usize, const D: usize, const E: usize, const F: usize] FixedTables<M, A, B, C, D, E, F>);

impl<
    M: Buffer,
    const CONNECTIONS: usize,
    const SOCKETS: usize,
    const MESSAGES: usize,
    const REGIONS: usize,
    const REMEMBERED_PEERS: usize,
    const OVERFLOW_PAGES: usize,
> FixedTables<M, CONNECTIONS, SOCKETS, MESSAGES, REGIONS, REMEMBERED_PEERS, OVERFLOW_PAGES>
{
    /// Empty tables. A size beyond its limit does not compile.
    #[expect(clippy::new_without_default, reason = "`Default` would build them on the stack")]
    pub const fn new() -> Self {
        const {
            let all =
                CONNECTIONS | SOCKETS | MESSAGES | REGIONS | REMEMBERED_PEERS | OVERFLOW_PAGES;
            assert!(all <= Ix::MAX_ROWS as usize, "at most 65,535 rows");
        }
        Self {
            connections: rows(),
            maps: rows(),
            sockets: rows(),
            messages: [const { rows() }; MESSAGES],
            regions: rows(),
            remembered: rows(),
            overflow: rows(),
        }
    }

    /// Lends the tables to an endpoint, dropping whatever an earlier one left in them.
    pub fn lend(&mut self) -> Tables<Borrowed<'_, M>> {
        Tables {
            connections: lend(&mut self.connections),
            // A map is cleared when a connection takes it.
            maps: &mut self.maps,
            sockets: lend(&mut self.sockets),
            messages: lend(self.messages.as_flattened_mut()),
            regions: lend(&mut self.regions),
            remembered: lend(&mut self.remembered),
            overflow: &mut self.overflow,
        }
    }
}
