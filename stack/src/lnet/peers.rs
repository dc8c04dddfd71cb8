//! Peers coming and going, as their connections do.

use core::net::SocketAddrV4;

use super::challenge::Demand;
use super::context::Shared;
use super::peer::{Dialler, PeerRow, PeerState, UpEvent};
use super::{Event, Lnet, Nid, Peer, Reason, Step};
use crate::invariant::Expected;
use crate::lifecycle::log_refusal;
use crate::log::debug;
use crate::state::Pending;
use crate::storage::Storage;
use crate::table::{Ix, places};
use crate::wire::lnet::Node;
use crate::{Backend, CloseReason, Error, Instant, Nic};

/// # Peers
impl<S: Storage> Lnet<S> {
    /// Dials the node at `address` on our network, and redials after each rejection that is temporary.
    ///
    /// Refused with [`Error::InUse`] if that node is a peer already, until its [`Event::Down`].
    /// The token must be [`advance`](Self::advance)d or [`close`](Self::close)d, or its row leaks.
    pub fn connect(&mut self, address: SocketAddrV4) -> Result<Peer<Pending>, Error> {
        let nid = Nid::o2ib(*address.ip(), self.shared.network);
        let dialling = PeerState::Dialling(Dialler::new(address.port(), self.own_terms()));
        let ix = match self.peer_named(nid).and_then(|ix| Some(ix).zip(self.peers.row_mut(ix))) {
            None => self.peers.insert(PeerRow::new(Node { nid, incarnation: 0 }, dialling))?,
            // It is connecting to us, which the application cannot know yet.
            Some((ix, row @ &mut PeerRow { state: PeerState::Accepting, .. })) => {
                row.state = dialling;
                row.awaited = true;
                ix
            }
            Some(_) => return Err(Error::InUse),
        };
        self.shared.wake_at(Instant::ZERO);
        Ok(Peer::new(self.peers.handle(ix), nid))
    }

    /// Catches up with a peer that was dialled. [`Event::Up`] or [`Event::Down`] says when to.
    pub fn advance(&mut self, peer: Peer<Pending>) -> Step {
        let Ok((_, row)) = self.peers.find_mut(peer.handle) else {
            return Step::Down(Error::Unknown.into());
        };
        if matches!(row.state, PeerState::Dialling(_)) {
            return Step::Wait(peer);
        }
        row.awaited = false;
        self.peers_changed = true;
        row.ending().map_or(Step::Up(Peer::new(peer.handle, peer.nid())), Step::Down)
    }

    /// Disconnects from a peer, or stops dialling it. Its transfers fail unless they have
    /// succeeded, and then comes its [`Event::Down`].
    pub fn close<T>(&mut self, peer: Peer<T>) {
        if let Ok((ix, row)) = self.peers.find_mut(peer.handle) {
            row.awaited = false;
            self.fail_peer(ix, Reason::Closed(CloseReason::Local));
        }
    }

    pub(super) fn peer_named(&self, nid: Nid) -> Option<Ix> {
        let mut named = self.peers.iter().filter(|(_, peer)| peer.node.nid == nid);
        named.find(|(_, peer)| !matches!(peer.state, PeerState::Gone(_))).map(|(ix, _)| ix)
    }

    /// Takes a peer down. Its connections are closed when the timers next run.
    pub(super) fn fail_peer(&mut self, ix: Ix, reason: Reason) {
        let Some(peer) = self.peers.row_mut(ix) else { return };
        peer.go_down(reason);
        self.peers_changed = true;
        self.shared.wake_at(Instant::ZERO);
    }

    /// Takes note of a request that says that a peer has restarted.
    ///
    /// Anyone can forge one, so a connection that is up ends only if its peer does not acknowledge
    /// a message in time. A peer that has no such connection has nothing to lose, and goes down at once.
    pub(super) fn challenge(&mut self, peer: Ix) {
        debug!("LNet probes peer {:?}, which a request says has restarted", peer.position());
        let mut is_connected = false;
        for ix in places(&self.connections) {
            if self.connections.get(ix).is_some_and(|it| it.peer == peer && it.is_up())
                && let Some(cx) = self.schedule(ix)
            {
                // On iWARP, TCP has proved the caller's address, and acknowledges for a stopped process.
                let pings = cx.shared.is_iwarp && cx.connection.counts.transfers == 0;
                let demand = if pings { Demand::Ping } else { Demand::Ack };
                cx.connection.challenge.begin(demand, true, cx.shared.now);
                cx.shared.wake_at(Instant::ZERO);
                is_connected = true;
            }
        }
        if !is_connected {
            self.fail_peer(peer, Reason::Restarted);
        }
    }

    /// Marks the peer of a connection as up.
    pub(super) fn on_established(&mut self, connection: Ix) -> Option<()> {
        let peer = self.connections.row(connection)?.peer;
        self.peers.row_mut(peer)?.come_up();
        self.peers_changed = true;
        self.prefer(peer).map(drop)
    }

    /// Picks the connection for a peer's new transfers, if it has any that is not closed.
    pub(super) fn prefer(&mut self, peer: Ix) -> Option<Ix> {
        let live = self.connections.iter().filter(|(_, c)| c.peer == peer && !c.is_closed());
        let best = live.min_by_key(|(_, connection)| !connection.is_up()).map(|(ix, _)| ix);
        self.peers.row_mut(peer)?.preferred = best;
        best
    }

    /// Ends a connection that has failed under us. The NIC may know a better reason than `seen`.
    pub(super) fn lose_connection<B: Backend>(
        &mut self,
        nic: &mut Nic<B>,
        ix: Ix,
        seen: CloseReason,
    ) {
        if let Some(connection) = self.connections.row_mut(ix).filter(|c| !c.is_closed()) {
            let known = connection.disconnect(nic).filter(|&reason| reason != CloseReason::Local);
            let reason = match known.unwrap_or(seen) {
                CloseReason::Peer => Reason::Closed(CloseReason::Peer),
                _ if connection.challenge.suspects_restart() => Reason::Restarted,
                reason => Reason::Closed(reason),
            };
            self.on_closed(ix, reason);
        }
    }

    pub(super) fn end_connection<B: Backend>(&mut self, nic: &mut Nic<B>, ix: Ix, reason: Reason) {
        if let Some(connection) = self.connections.row_mut(ix).filter(|c| !c.is_closed()) {
            connection.disconnect(nic);
            self.on_closed(ix, reason);
        }
    }

    /// Ends the transfers of a connection that has just closed, and its peer too if that has no
    /// other connection and no redial due.
    pub(super) fn on_closed(&mut self, ix: Ix, reason: Reason) -> Option<()> {
        let mut cx = self.schedule(ix)?;
        debug!("LNet connection to {:?} ended: {:?}", cx.connection.node.nid, reason);
        cx.abandon(reason);
        let peer = cx.connection.peer;
        let redials =
            matches!(self.peers.row(peer)?.state, PeerState::Dialling(d) if d.due.is_some());
        if self.prefer(peer).is_none() && !redials {
            self.fail_peer(peer, reason);
        }
        Some(())
    }

    pub(super) fn free_connection<B: Backend>(&mut self, nic: &mut Nic<B>, ix: Ix) {
        let Some(connection) = self.connections.remove(ix).expected() else { return };
        // An engine with too many live domains refuses, and this one then stays, empty.
        log_refusal(nic.destroy_pd(connection.pd));
        if let Some(peer) = self.peers.row_mut(connection.peer) {
            peer.connections = peer.connections.saturating_sub(1);
        }
        self.peers_changed = true;
    }

    pub(super) fn run_peer_timers<B: Backend<Buf = S::Buf>>(&mut self, nic: &mut Nic<B>) {
        let now = self.shared.now;
        for ix in places(&self.peers) {
            let Some(PeerRow { state: PeerState::Dialling(dialler), connections, .. }) =
                self.peers.get_mut(ix)
            else {
                continue;
            };
            let give_up_at = dialler.since.get_or_insert(now).plus_nanos(self.shared.timeout_ns);
            if give_up_at <= now {
                let reason = dialler.rejection.map_or(Reason::TimedOut, Reason::Rejected);
                self.fail_peer(ix, reason);
                continue;
            }
            let mut is_due = dialler.due.take_if(|due| *due <= now).is_some();
            if is_due && *connections > 0 {
                // The peer's own attempt is under way, or our last one has yet to drain.
                dialler.pause(now);
                is_due = false;
            }
            let dialler = *dialler;
            self.shared.wake_at(dialler.due.map_or(give_up_at, |due| due.min(give_up_at)));
            if is_due && let Err(error) = self.dial(nic, ix, &dialler) {
                // The port was only a guess at the cause, so the rejection is what to report.
                let rejection = dialler.rejection.filter(|_| dialler.is_privileged);
                self.fail_peer(ix, rejection.map_or(error.into(), Reason::Rejected));
            }
        }
    }

    pub(super) fn run_connection_timers<B: Backend>(&mut self, nic: &mut Nic<B>) {
        let Shared { now, timeout_ns: timeout, .. } = self.shared;
        for ix in places(&self.connections) {
            let Some(connection) = self.connections.get_mut(ix).filter(|c| !c.is_closed()) else {
                continue;
            };
            let keep_alive = self.shared.keep_alive_of(connection);
            // A handshake, or a NOOP for which the peer has no receive, could wait for ever.
            let waits = !connection.is_up() || connection.counts.noops > 0;
            let due = connection.last_sent.plus_nanos(if waits { timeout } else { keep_alive });
            let is_sending = connection.counts.sends > connection.counts.noops;
            let ending = self.peers.row(connection.peer).and_then(PeerRow::ending);
            match ending.map_or(connection.challenge.check(is_sending, now), Err) {
                Err(reason) => self.end_connection(nic, ix, reason),
                Ok(_) if due <= now && waits => self.end_connection(nic, ix, Reason::TimedOut),
                Ok(next_check) => {
                    if due <= now {
                        // Scheduling an idle connection makes it send a NOOP.
                        self.schedule(ix);
                    }
                    let due = if due <= now { now.plus_nanos(timeout) } else { due };
                    let next = due.min(now.plus_nanos(keep_alive));
                    self.shared.wake_at(next_check.map_or(next, |at| at.min(next)));
                }
            }
        }
    }

    /// The next event that says that a peer is up. It is reported before the peer's requests.
    pub(super) fn next_up_event(&mut self) -> Option<Event<S::Buf>> {
        let peers = self.peers_changed.then_some(&self.peers)?;
        let (ix, _) = peers.iter().find(|(_, peer)| peer.up_event.is_some())?;
        let (handle, peer) = (self.peers.handle(ix), self.peers.row_mut(ix)?);
        Some(match peer.up_event.take()? {
            UpEvent::Dialled => Event::Up(peer.node.nid),
            UpEvent::Accepted => Event::Accepted(Peer::new(handle, peer.node.nid)),
        })
    }

    /// The next event that says that a peer is down. It is reported after all the peer's transfers.
    pub(super) fn next_down_event(&mut self) -> Option<Event<S::Buf>> {
        for ix in self.peers_changed.then(|| places(&self.peers))? {
            let Some(peer) = self.peers.get_mut(ix) else { continue };
            let news = match peer.state {
                PeerState::Down(reason) if peer.connections == 0 => {
                    peer.state = PeerState::Gone(reason);
                    Some(Event::Down(peer.node.nid, reason))
                }
                _ => None,
            };
            if peer.is_over() && !peer.awaited {
                self.peers.remove(ix);
            }
            if news.is_some() {
                return news;
            }
        }
        self.peers_changed = false;
        None
    }
}
