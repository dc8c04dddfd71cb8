//! Sharing the connections among peers, so that none can keep another out.
//!
//! Lustre with `conns_per_peer` dials several at once, and needs only one. It carries on if the others
//! are rejected (`kiblnd_peer_connect_failed`) or closed (`kiblnd_close_conn_locked`), and does not
//! dial again while it has any (`kiblnd_launch_tx`).

use core::time::Duration;

use super::challenge::Demand;
use super::connection::buffers_for;
use super::peer::PeerState;
use super::{Lnet, Reason};
use crate::log::debug;
use crate::storage::Storage;
use crate::table::{Ix, places};
use crate::{Backend, Instant, Nic};

/// How long a peer that finds no room waits for a surplus connection to fall idle.
const SURPLUS_WAIT: Duration = Duration::from_secs(2);
/// That wait, and as long again for the peer to take the room that was made.
const CROWDED_TIME: Duration = SURPLUS_WAIT.saturating_mul(2);

impl<S: Storage> Lnet<S> {
    /// Whether one more connection would leave the node at most `1 / share` full. There are never
    /// more buffers than the rows need.
    pub(super) fn has_room(&self, share: usize) -> bool {
        let in_use = self.connections.count().saturating_add(1);
        in_use.saturating_mul(share).saturating_mul(buffers_for(self.depth)) <= self.buffers
    }

    /// Whether a peer that has `connections` may add one. Beyond two, which is what crossed dials
    /// leave, half the room is kept for other peers.
    pub(super) fn may_add(&self, connections: u16) -> bool {
        self.crowded_until <= self.shared.now && (connections < 2 || self.has_room(2))
    }

    /// Tries to free a connection for a peer that has none, and returns whether that may yet succeed.
    /// Unless the newcomer `has_row` in the table of peers, only another peer's end can help it.
    ///
    /// Anyone can forge a request, so a peer that answers never loses its last connection.
    pub(super) fn make_room<B: Backend>(&mut self, nic: &mut Nic<B>, has_row: bool) -> bool {
        let now = self.shared.now;
        if self.crowded_until <= now {
            self.crowded_until = now.plus(CROWDED_TIME);
        }
        if self.connections.iter().any(|(_, connection)| connection.is_closed()) {
            return true;
        }
        let surplus = self.least_used_surplus().filter(|_| has_row);
        if let Some((ix, transfers)) = surplus
            && (transfers == 0 || self.crowded_until <= now.plus(SURPLUS_WAIT))
        {
            self.end_connection(nic, ix, Reason::Displaced);
            return true;
        }

        debug!("LNet is full, and pings its idle peers");
        let mut may_succeed = surplus.is_some() || self.peers_changed;
        for ix in places(&self.connections) {
            // Our own dial has its timeout, and so has a transfer.
            if let Some(connection) = self.connections.get_mut(ix)
                && connection.counts.transfers == 0
                && let Some(peer) = self.peers.row(connection.peer)
                && peer.connections == 1
                && !matches!(peer.state, PeerState::Dialling(_))
            {
                connection.challenge.begin(Demand::Ping, false, now);
                may_succeed |= connection.challenge.demand.is_some();
                self.schedule(ix);
            }
        }
        self.shared.wake_at(Instant::ZERO);
        may_succeed
    }

    /// A connection whose peer has another, and its transfers. One that is not up counts as least used.
    fn least_used_surplus(&self) -> Option<(Ix, u16)> {
        let has_more = |peer| self.peers.row(peer).is_some_and(|peer| peer.connections > 1);
        let surplus = self.connections.iter().filter(|(_, it)| has_more(it.peer));
        let (ix, least) = surplus.min_by_key(|(_, it)| (it.counts.transfers, it.is_up()))?;
        Some((ix, least.counts.transfers))
    }
}
