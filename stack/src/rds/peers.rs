//! The table of connections, and the passes that a poll makes over it.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::Peer;
use super::config::DEFAULT_PATIENCE;
use super::connection::Connection;
use super::history::{Remembered, recall, remember};
use super::retained::CongestionMap;
use super::rings::Purpose;
use super::shared::Context;
use super::state::{BUSY, PeerTerms, Session, State};
use crate::counting::bump;
use crate::invariant::Expected;
use crate::lifecycle::log_refusal;
use crate::log::debug;
use crate::storage::Storage;
use crate::table::{Ix, Slab};
use crate::wire::rds::{Hello, INCOMPATIBLE};
use crate::{Backend, Error, Event, Request};

/// What is left of the default patience once a peer has been out of reach for 2 s. From then on it
/// gives its row up to another that needs one.
const SPARE_PATIENCE: Duration = DEFAULT_PATIENCE.saturating_sub(Duration::from_secs(2));

/// The host of `address`, as IPv4 if it is IPv4-mapped. It is too large to inline in firmware.
#[inline(never)]
pub(super) const fn canonical(address: &SocketAddr) -> IpAddr {
    address.ip().to_canonical()
}

pub(super) struct Peers<S: Storage> {
    pub(super) connections: Slab<S, Connection>,
    pub(super) maps: S::Table<CongestionMap>,
    pub(super) remembered: S::Table<Remembered>,
    /// Whether a peer has found no row since the last poll.
    pub(super) wants_row: bool,
}

impl<S: Storage> Peers<S> {
    /// The connection with `peer`, and the peer's congestion map.
    ///
    /// A new one may take the place of the connection that has been down for longest.
    pub(super) fn entry(
        &mut self,
        peer: &Peer,
    ) -> Result<(&mut Connection, &CongestionMap), Error> {
        let known = self.connections.iter().find(|(_, connection)| connection.peer == *peer);
        let ix = match known {
            Some((ix, _)) => ix,
            None => self.add(peer)?,
        };
        self.connections.row_mut(ix).zip(ix.of(&self.maps).expected()).ok_or(Error::Unknown)
    }

    fn add(&mut self, peer: &Peer) -> Result<Ix, Error> {
        let mut evicted = None;
        if self.connections.vacancy().is_err() {
            let all = self.connections.iter();
            let unused = all.filter_map(|(ix, connection)| Some((connection.unused_since()?, ix)));
            match unused.min_by_key(|&(since, _)| since) {
                Some((_, oldest)) => {
                    evicted = self.connections.row(oldest).map(|it| (it.peer, it.retained.history));
                    self.connections.remove(oldest);
                }
                None => self.wants_row = true,
            }
        }
        self.connections.vacancy()?;
        // Recalling first frees the new peer's row of remembered peers for the evicted one.
        let history = recall(&mut self.remembered, peer);
        if let Some((evicted, history)) = evicted {
            remember(&mut self.remembered, evicted, history);
        }
        let ix = self.connections.insert(Connection::new(*peer, history))?;
        if let Some(map) = ix.of_mut(&mut self.maps).expected() {
            map.0.fill(0);
        }
        Ok(ix)
    }

    /// Works towards a free row: has the peers that are connected show that they are alive, and
    /// gives up on the one that has been out of reach for longest.
    fn free_a_row<B>(&mut self, cx: &Context<'_, S, B>) {
        self.each_up(|session| {
            session.is_in_the_way = true;
            session.sender.owes_probe = true;
        });
        let limits = self.connections.iter_mut().filter_map(|(_, each)| each.give_up_at.as_mut());
        if let Some(soonest) = limits.min()
            && cx.shared.config.patience == Some(DEFAULT_PATIENCE)
            && *soonest <= cx.now.plus(SPARE_PATIENCE)
        {
            *soonest = cx.now;
        }
    }

    pub(super) fn each_up(&mut self, change: impl Fn(&mut Session)) {
        for (_, connection) in self.connections.iter_mut() {
            if let State::Up(session) = &mut connection.state {
                change(session);
            }
        }
    }

    /// Hands the NIC's completions and events to their connections.
    pub(super) fn poll_nic<B: Backend<Buf = S::Buf>>(&mut self, cx: &mut Context<'_, S, B>) {
        while let Some(event) = cx.nic.poll_event(cx.cq) {
            if let Event::Failed(qp, _) | Event::Closed(qp, _) = event {
                self.connections.iter_mut().for_each(|(_, each)| each.state.note_ended(qp));
            }
        }
        while let Some(done) = cx.nic.poll(cx.cq) {
            let Some((ix, purpose)) = Purpose::of(done.tag).expected() else { continue };
            let connection = self.connections.row_mut(ix);
            if let Some(rings) = connection.and_then(|it| it.state.rings().expected()) {
                rings.complete(cx.memory(), &done, purpose);
            }
            if let Purpose::Transfer(message) = purpose {
                cx.shared.outbox.restore(message, done);
            }
        }
    }

    pub(super) fn answer<B: Backend>(&mut self, request: Request, cx: &mut Context<'_, S, B>) {
        let (config, address) = (&cx.shared.config, canonical(&request.terms().peer));
        let proposal = Hello::parse(cx.nic.private_data(&request), address);
        let proposal = proposal.as_ref().ok();
        let why = match proposal.and_then(|hello| Some((hello, config.version.negotiate(hello)?))) {
            None => INCOMPATIBLE,
            // Linux trusts these addresses, which lets one host speak for another.
            Some((hello, _)) if hello.from != address || hello.to != config.address => BUSY,
            Some((hello, version)) => match self.entry(&Peer { address, tos: hello.tos }) {
                Ok((connection, _)) => {
                    return connection.on_request(request, PeerTerms::new(hello, version), cx);
                }
                Err(_) => BUSY,
            },
        };
        debug!("RDS rejects {:?} with {:?}", address, why);
        bump(&mut cx.shared.counters.rejections);
        log_refusal(cx.nic.reject(request, &why));
    }

    pub(super) fn receive<B: Backend<Buf = S::Buf>>(&mut self, cx: &mut Context<'_, S, B>) {
        let mut wants_room = false;
        for (ix, connection) in self.connections.iter_mut() {
            if let Some(map) = ix.of_mut(&mut self.maps).expected() {
                connection.receive(map, cx);
                wants_room |=
                    matches!(&connection.state, State::Up(it) if it.receiver.is_blocked());
            }
        }
        let has_new_map = cx.shared.sockets.update_congestion();
        self.each_up(|session| {
            session.sender.owes_map |= has_new_map;
            // A peer that has died in mid-message holds room for the whole of it.
            session.is_in_the_way |= wants_room && session.receiver.is_in_mid_message();
        });
    }

    /// Returns whether any connection changed its state.
    pub(super) fn transmit<B: Backend<Buf = S::Buf>>(
        &mut self,
        cx: &mut Context<'_, S, B>,
    ) -> bool {
        if core::mem::take(&mut self.wants_row) {
            self.free_a_row(cx);
        }
        let mut changed = false;
        for (ix, connection) in self.connections.iter_mut() {
            if let Some(map) = ix.of_mut(&mut self.maps).expected() {
                changed |= connection.transmit((ix, map), cx);
            }
        }
        changed
    }
}
