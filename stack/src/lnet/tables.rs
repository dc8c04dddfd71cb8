//! The memory that a node works in.

use super::connection::{Connection, buffers_for};
use super::credits::MIN_DEPTH;
use super::peer::PeerRow;
use super::transfer::Transfer;
use crate::opaque::debug_opaque;
use crate::storage::{Allocate, Borrowed, Storage, allocate, lend, rows};
use crate::table::{Ix, ListNode, Slot, Spare};
use crate::{Buffer, Error, Limit};

/// The tables of an [`Lnet`](super::Lnet), from [`FixedTables::lend`] or [`Tables::allocate`].
pub struct Tables<S: Storage> {
    pub(super) depth: u8,
    pub(super) own_transfers: usize,
    pub(super) peers: S::Table<Slot<PeerRow>>,
    pub(super) connections: S::Table<Slot<Connection>>,
    pub(super) connection_links: S::Table<ListNode>,
    pub(super) transfers: S::Table<Slot<Transfer<S::Buf>>>,
    pub(super) transfer_links: S::Table<ListNode>,
    pub(super) spares: S::Table<Spare<S::Buf>>,
}

debug_opaque!([S: Storage] Tables<S>);

/// How large [`Tables::allocate`] makes the tables. A full table is a refusal, never a panic.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// Connections, and peers. A peer may have several connections, until another peer needs one.
    pub connections: usize,
    /// The transfers that each side of a connection may have in flight, unless the peer wants fewer.
    /// A depth of 1 counts as 2, the least that works with Lustre.
    pub queue_depth: u8,
    /// Our PUTs and GETs that are not yet done, over all peers. Those of peers have rows of their own.
    pub transfers: usize,
}

/// 8 connections at Lustre's queue depth of 8, and 64 transfers.
impl Default for Capacity {
    fn default() -> Self {
        Self { connections: 8, queue_depth: 8, transfers: 64 }
    }
}

impl Capacity {
    /// The most requests that the node posts on its NIC at once.
    pub const fn nic_requests(&self) -> usize {
        self.connections.saturating_mul(super::connection::requests_for(self.depth()))
    }

    const fn depth(&self) -> u8 {
        if self.queue_depth < MIN_DEPTH { MIN_DEPTH } else { self.queue_depth }
    }

    const fn transfer_rows(&self) -> usize {
        let peers = self.connections.saturating_mul(self.depth() as usize).saturating_mul(2);
        peers.saturating_add(self.transfers)
    }
}

impl<S: Allocate> Tables<S> {
    /// Makes the tables, unless one would have more than 65,535 rows.
    pub fn allocate(capacity: &Capacity) -> Result<Self, Error> {
        let Capacity { connections, queue_depth, transfers } = *capacity;
        let depth = capacity.depth();
        if queue_depth == 0 {
            return Err(Error::Unsupported("a queue depth of zero"));
        }
        Limit::TableSize.check(capacity.transfer_rows(), Ix::MAX_ROWS)?;
        Ok(Self {
            depth,
            own_transfers: transfers,
            peers: allocate::<S, _>(connections),
            connections: allocate::<S, _>(connections),
            connection_links: allocate::<S, _>(connections),
            transfers: allocate::<S, _>(capacity.transfer_rows()),
            transfer_links: allocate::<S, _>(capacity.transfer_rows()),
            spares: allocate::<S, _>(connections.saturating_mul(buffers_for(depth))),
        })
    }
}

/// Tables whose sizes are fixed at compile time, for buffers of type `M`. They can be a `static`.
///
/// Each connection has room for `QUEUE_DEPTH` PUTs and GETs of ours, which any peer may use.
pub struct FixedTables<M, const CONNECTIONS: usize, const QUEUE_DEPTH: usize> {
    peers: [Slot<PeerRow>; CONNECTIONS],
    connections: [Slot<Connection>; CONNECTIONS],
    connection_links: [ListNode; CONNECTIONS],
    transfers: [[[Slot<Transfer<M>>; QUEUE_DEPTH]; 3]; CONNECTIONS],
    transfer_links: [[[ListNode; QUEUE_DEPTH]; 3]; CONNECTIONS],
    // Three for each unit of depth and two more, which a constant's arithmetic cannot yet say.
    spares: [[[Spare<M>; QUEUE_DEPTH]; 4]; CONNECTIONS],
}

debug_opaque!([M, const A: usize, const B: usize] FixedTables<M, A, B>);

impl<M: Buffer, const CONNECTIONS: usize, const QUEUE_DEPTH: usize>
    FixedTables<M, CONNECTIONS, QUEUE_DEPTH>
{
    /// Empty tables. A size beyond its limit does not compile.
    #[expect(clippy::new_without_default, reason = "`Default` would build them on the stack")]
    pub const fn new() -> Self {
        const {
            assert!(QUEUE_DEPTH >= 2 && QUEUE_DEPTH <= 255, "the queue depth is from 2 to 255");
            assert!(3 * CONNECTIONS * QUEUE_DEPTH <= Ix::MAX_ROWS as usize, "at most 65,535 rows");
        }
        Self {
            peers: rows(),
            connections: rows(),
            connection_links: rows(),
            transfers: [const { [const { rows() }; 3] }; CONNECTIONS],
            transfer_links: [const { [const { rows() }; 3] }; CONNECTIONS],
            spares: [const { [const { rows() }; 4] }; CONNECTIONS],
        }
    }

    /// Lends the tables to a node, dropping whatever an earlier one left in them.
    pub fn lend(&mut self) -> Tables<Borrowed<'_, M>> {
        let depth = u8::try_from(QUEUE_DEPTH).unwrap_or(u8::MAX);
        let spares = lend(self.spares.as_flattened_mut().as_flattened_mut());
        let buffers = CONNECTIONS.saturating_mul(buffers_for(depth));
        Tables {
            depth,
            own_transfers: CONNECTIONS.saturating_mul(QUEUE_DEPTH),
            peers: lend(&mut self.peers),
            connections: lend(&mut self.connections),
            connection_links: lend(&mut self.connection_links),
            transfers: lend(self.transfers.as_flattened_mut().as_flattened_mut()),
            transfer_links: lend(self.transfer_links.as_flattened_mut().as_flattened_mut()),
            spares: spares.get_mut(..buffers).unwrap_or_default(),
        }
    }
}
