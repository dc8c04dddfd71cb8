//! Finding that the peer of a UC connection has gone. UC has no ACK to ask for, so the CM asks.
//!
//! It sends two DREQs in turn. Both name QPN 0, so neither can end a connection (`cm_dreq_handler`).
//!
//! | The DREQ names | A peer that has the connection | One that has forgotten it | A dead host |
//! |---|---|---|---|
//! | both IDs | drops it | sends a DREP | is silent |
//! | an ID that the peer never had | sends a DREP | sends a DREP | is silent |

use core::time::Duration;

use super::Cm;
use super::connection::Connection;
use super::state::{Probing, State};
use crate::storage::Storage;
use crate::table::Ix;
use crate::time::nanos;
use crate::wire::cm::Ids;
use crate::wire::roce::{Gid, TimeoutCode};

/// Forty DREQs, 0.54 s apart, outlast as long an outage as RC does.
pub(super) const RESENDS: u8 = 39;
const INTERVAL: TimeoutCode = TimeoutCode::new(17);

impl Connection {
    /// How long its keepalive waits in this state, if it is running.
    pub(super) fn keepalive_wait(&self, period: Option<Duration>) -> Option<u64> {
        match self.state {
            State::Probing(Probing { is_keepalive: true, .. }) => Some(INTERVAL.nanos()),
            // One to two periods, by the ID's random bits: a peer answers only a few probes at once.
            State::Established(_) if self.is_probed_by_dreq() => period.map(nanos).map(|period| {
                period.saturating_add((period >> 12).saturating_mul((self.local_id >> 20).into()))
            }),
            _ => None,
        }
    }

    /// Gives every second probe the ID that the peer never had.
    pub(super) fn name_probe(&self, ids: &mut Ids) {
        if let State::Probing(Probing { is_keepalive: true, retry, .. }) = &self.state
            && retry.resends_left.is_multiple_of(2)
        {
            ids.remote = (!ids.remote.get()).into();
        }
    }
}

impl<S: Storage> Cm<S> {
    /// The connection whose keepalive a DREP with these IDs satisfies.
    pub(super) fn kept_alive_by(&self, peer: Gid, ids: Ids) -> Option<Ix> {
        let (ix, connection) = self.named(peer, ids.remote.get())?;
        let State::Probing(Probing { pair, is_keepalive: true, .. }) = &connection.state else {
            return None;
        };
        (pair.remote.id == !ids.local.get()).then_some(ix)
    }
}
