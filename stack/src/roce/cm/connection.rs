//! A connection: its state, and what it has in every state.

use super::parameters::{LocalParameters, PeerParameters, ReqParameters};
use super::state::State;
use super::timer::Timer;
use crate::backend::{RtrAttributes, RtsAttributes, Service, Transition};
use crate::roce::Config;
use crate::roce::transmit::Route;
use crate::roce::transports::Transports;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::cm::Ids;
use crate::wire::roce::{Gid, TimeoutCode};
use crate::{Error, Instant, Marking, Path, Qpn, Recovery, Requester, Responder, RnrDelay, Terms};

/// 67 ms between probes. With the usual 15 resends, a restarted RC peer waits a little over a second.
const PROBE_INTERVAL: TimeoutCode = TimeoutCode::new(14);

#[cfg_attr(feature = "inspect", derive(Hash))]
pub(in crate::roce) struct Connection {
    pub(super) state: State,
    /// The state's message waits for the link.
    pub(super) owes_message: bool,
    pub(super) service: Service,
    pub(super) local_id: u32,
    pub(super) transaction: u64,
    pub(super) peer: Gid,
    pub(super) peer_port: u16,
    pub(super) local_port: u16,
    pub(super) marking: Marking,
    pub(super) response_timeout: TimeoutCode,
    /// The ACK timeout, which stands for a round trip.
    pub(super) round_trip: TimeoutCode,
    pub(super) resends: u8,
}

impl Connection {
    /// On the wire, an ID of zero stands for a peer that has not answered.
    pub(super) fn ids(&self) -> Ids {
        let remote_id = self.state.remote().map_or(0, |remote| remote.id);
        Ids { local: self.local_id.into(), remote: remote_id.into() }
    }

    pub(super) const fn route(&self) -> Route {
        Route { peer: self.peer, peer_qpn: Qpn::MANAGEMENT, marking: self.marking }
    }

    pub(super) fn is_lookup(&self) -> bool {
        cfg!(feature = "unreliable") && self.service == Service::Ud
    }

    /// Starts the state's wait, if it has one and has not yet, and says when that ends.
    ///
    /// Messages that overflowed a buffer together must not be resent together. So a wait is longer by
    /// 131 µs for every eight rows before the connection's own, `ix`.
    #[cfg_attr(not(feature = "unreliable"), expect(unused_variables, reason = "only UC needs it"))]
    pub(super) fn start_timer(&mut self, now: Instant, ix: Ix, config: &Config) -> Option<Instant> {
        #[cfg(feature = "unreliable")]
        if let Some(nanos) = self.keepalive_wait(config.keepalive) {
            return self.state.timer().map(|timer| timer.start(now.plus_nanos(nanos)));
        }
        if matches!(self.state, State::Established(_)) {
            return None;
        }
        let is_probing = matches!(self.state, State::Probing(_));
        let round_trip = self.round_trip.nanos();
        let nanos = match self.state.retry() {
            None => round_trip,
            // The last probe is given a round trip to be answered in, however long the path.
            Some(retry) if is_probing && retry.resends_left != 0 => PROBE_INTERVAL.nanos(),
            Some(retry) => {
                let usual = if is_probing { PROBE_INTERVAL } else { self.response_timeout };
                retry.mra.unwrap_or(usual).nanos().saturating_add(round_trip)
            }
        };
        let stagger = (ix.position() as u64 / 8) << 17;
        let deadline = now.plus_nanos(nanos.saturating_add(stagger));
        self.state.timer().map(|timer| Timer::start(timer, deadline))
    }

    /// Whether it has nothing more to send or wait for.
    pub(super) const fn is_finished(&self) -> bool {
        self.state.is_final() && !self.owes_message
    }

    /// The terms that name only its two ends.
    pub(super) fn ends(&self, config: &Config) -> Option<Terms> {
        let local = config.address_like(self.peer)?.with_port(self.local_port);
        Some(Terms::new(local, self.peer.with_port(self.peer_port)))
    }

    pub(super) fn recovery(&self, shared: ReqParameters, given: PeerParameters) -> Recovery {
        Recovery::from_codes(self.round_trip, shared.retries, given.rnr_retries)
    }

    /// Takes queue pair `qp` from Init to RTS, with what has been agreed.
    pub(super) fn bring_up<S: Storage>(
        &self,
        (qp, peer_qpn): (Ix, Qpn),
        (shared, local, given): (ReqParameters, &LocalParameters, PeerParameters),
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let mut path = Path::new(self.peer.ip(), peer_qpn, local.receive_psn, shared.mtu);
        path.marking = self.marking;
        if cfg!(feature = "unreliable") && self.service == Service::Uc {
            transports.transition(qp, Transition::Rtr(RtrAttributes::Uc(path)))?;
            return transports
                .transition(qp, Transition::Rts(RtsAttributes::Unreliable(given.send_psn)));
        }
        let responder = Responder {
            path,
            resources: local.depths.responder.into(),
            rnr_delay: RnrDelay(local.rnr_delay.duration()),
        };
        transports.transition(qp, Transition::Rtr(responder.into()))?;
        let requester = Requester {
            send_psn: given.send_psn,
            initiator_depth: local.depths.initiator.into(),
            recovery: self.recovery(shared, given),
        };
        transports.transition(qp, Transition::Rts(requester.into()))?;
        transports.note_connected(qp, shared.adapts);
        Ok(())
    }
}
