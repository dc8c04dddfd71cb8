//! Connections. The kernel exchanges the messages; this moves the queue pair to match.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ffi::ibv_qp_state::{IBV_QPS_RTR, IBV_QPS_RTS};
use ffi::rdma_cm_event_type::*;
use keyway::backend::{Change, Handle, Progress, Service};
use keyway::wire::roce::TimeoutCode;
use keyway::{
    CloseReason, Depths, Dial, Disconnect, Error, Event, Failure, Limit, Marking, Offer, Qpn,
    Recovery, RejectReason, Terms,
};
use rustix::io::Errno;

use super::drivers::{Quirks, ReportedDepths};
use super::modify::{Edit, power_of_two_within};
use super::port::Port;
use super::qp::QueuePair;
use super::state::{Connection, State};
use super::sys::{CmEvent, CmId, Handshake, ffi, is};
use super::{Owner, Verbs, devices};

/// The kernel tells nothing of a request whose sender gives up. It only refuses to accept it.
const ABANDONED: CloseReason = rejected(RejectReason::TIMEOUT);

pub(super) const fn rejected(reason: RejectReason) -> CloseReason {
    CloseReason::Rejected { reason, depths: None }
}

/// The longest wait before a dial that was rejected as stale is made again: Linux's own CM timeout.
const LONGEST_PAUSE: Duration = TimeoutCode::new(20).duration();

/// How the kernel says that it could not even ask the peer.
const NO_ROUTE: [Errno; 2] = [Errno::NETUNREACH, Errno::HOSTUNREACH];

impl Connection {
    /// The depths in `terms`, if any, are the most that the peer allows and wants.
    fn new(port: &Port, pair: &QueuePair, id: CmId, terms: Terms, offer: &Offer<'_>) -> Self {
        let device = Depths {
            local_initiator_depth: port.limits.initiator_depth,
            local_responder_resources: port.limits.responder_resources,
        };
        let mut depths = least(least(offer.depths, device), terms.depths.unwrap_or(device));
        depths.local_responder_resources = power_of_two_within(depths.local_responder_resources);
        let handshake = Handshake {
            shared_receives: pair.spec.shared_receives.is_some(),
            depths,
            peer_rnr_retries: offer.peer_rnr_retries.code(),
            ..Handshake::bare(pair.raw.number, offer.private_data)
        };
        Self {
            id: Some(id),
            progress: Progress::Wait,
            disconnect: Disconnect::Clean,
            terms,
            handshake,
            rnr_delay: offer.rnr_delay,
            dial: None,
            reply: None,
        }
    }

    fn id(&self) -> Result<&CmId, Error> {
        self.id.as_ref().ok_or(Error::WrongState)
    }
}

fn least(one: Depths, other: Depths) -> Depths {
    Depths {
        local_initiator_depth: one.local_initiator_depth.min(other.local_initiator_depth),
        local_responder_resources: one
            .local_responder_resources
            .min(other.local_responder_resources),
    }
}

/// An IPv4 address that is written as an IPv6 one is IPv4.
pub(super) fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// How long the kernel may take to find the peer's link address.
pub(super) fn patience(dial: &Dial<'_>) -> Duration {
    dial.response_timeout.saturating_mul(u32::from(dial.cm_retries) + 1)
}

/// Adds to `terms` what the attributes for RTR and RTS say.
pub(super) fn note_terms(terms: &mut Terms, service: Service, [rtr, rts]: [&ffi::ibv_qp_attr; 2]) {
    terms.mtu = devices::mtu(rtr.path_mtu);
    terms.peer_qpn = Some(Qpn::new(rtr.dest_qp_num));
    terms.marking.traffic_class = rtr.ah_attr.grh.traffic_class;
    terms.marking.service_level = rtr.ah_attr.sl;
    terms.marking.hop_limit = rtr.ah_attr.grh.hop_limit;
    terms.recovery = (service == Service::Rc)
        .then(|| Recovery::from_codes(TimeoutCode::new(rts.timeout), rts.retry_cnt, rts.rnr_retry));
}

impl Verbs {
    /// An ID that has begun to look for `peer`.
    pub(super) fn seek(
        &self,
        service: Service,
        peer: SocketAddr,
        dial: &Dial<'_>,
    ) -> Result<CmId, Error> {
        let [mut source, peer] = self.port.ends_for(peer)?;
        source.set_port(dial.source_port);
        let id = CmId::bound(&self.cm, service, source)?;
        if !self.port.owns(&id) {
            return Err(Error::NoLocalAddress);
        }
        if dial.marking.traffic_class != Marking::DEFAULT.traffic_class {
            id.set_traffic_class(dial.marking.traffic_class)?;
        }
        if service == Service::Rc {
            // The peer's own delay is not known yet, so this device's stands in for it.
            let delay = TimeoutCode::new(self.port.device.local_ca_ack_delay).duration();
            let timeout = dial.packet_lifetime.saturating_mul(2).saturating_add(delay);
            id.set_ack_timeout(TimeoutCode::at_least(timeout).for_device(dial.adapts()).get())?;
        }
        id.resolve_address(peer, patience(dial)).map(|()| id)
    }

    fn unconnected(&self, qp: Handle) -> Result<&QueuePair, Error> {
        let pair = self.qps.get(qp)?;
        let free = pair.connection.is_none() && !pair.discarded && pair.spec.service != Service::Ud;
        let ready = matches!(pair.state, State::Init | State::Failed);
        if free && ready { Ok(pair) } else { Err(Error::WrongState) }
    }

    pub(super) fn dial(
        &mut self,
        qp: Handle,
        to: SocketAddr,
        dial: &Dial<'_>,
    ) -> Result<(), Error> {
        let (pair, to) = (self.unconnected(qp)?, unmapped(to));
        Limit::PrivateData.check(dial.offer.private_data.len(), self.port.limits.connect_data)?;
        if let (Some(wanted), Some(link)) = (dial.mtu, self.port.limits.mtu) {
            Limit::Mtu.check(wanted.bytes(), link.bytes())?;
            if wanted < link {
                return Err(Error::Unsupported("rdma_cm connects only at the link's own MTU"));
            }
        }
        let id = self.seek(pair.spec.service, to, dial)?;
        let local = id.addresses()[0].ok_or(Error::NoLocalAddress)?;
        let mut connection =
            Connection::new(&self.port, pair, id, Terms::new(local, to), &dial.offer);
        connection.handshake.retries = dial.retries;
        connection.dial = Some(dial.without_private_data());
        self.attach(qp, connection)
    }

    /// Dials again for the connections that were rejected as stale, and whose pause is over.
    pub(super) fn redial(&mut self) {
        while let Some(place) = self.redials.iter().position(|&(due, _)| due <= Instant::now()) {
            let (_, qp) = self.redials.swap_remove(place);
            if let Err(error) = self.seek_again(qp) {
                self.abort(qp, CloseReason::Error(error));
            }
        }
    }

    fn seek_again(&mut self, qp: Handle) -> Result<(), Error> {
        // It may have been closed meanwhile, and its queue pair put into another connection.
        let Ok(Connection { progress: Progress::Wait, id: None, dial: Some(dial), terms, .. }) =
            self.connection(qp)
        else {
            return Ok(());
        };
        let id = self.seek(self.qps.get(qp)?.spec.service, terms.peer, dial)?;
        let local = id.addresses()[0].ok_or(Error::NoLocalAddress)?;
        self.owners.insert(id.key(), Owner::Connection(qp));
        let connection = self.connection_mut(qp)?;
        connection.terms.local = local;
        connection.id = Some(id);
        Ok(())
    }

    pub(super) fn take_request(
        &mut self,
        request: Handle,
        qp: Handle,
        offer: &Offer<'_>,
    ) -> Result<(), Error> {
        let pair = self.unconnected(qp)?;
        Limit::PrivateData.check(offer.private_data.len(), self.port.limits.accept_data)?;
        if self.requests.get(request)?.service != pair.spec.service {
            return Err(Error::WrongState);
        }
        let request = self.requests.remove(request)?;
        let pair = self.qps.get(qp)?;
        self.attach(qp, Connection::new(&self.port, pair, request.id, request.terms, offer))?;
        if self.connection(qp)?.progress != Progress::Wait {
            return Ok(());
        }
        let id = self.connection(qp)?.id()?;
        let result = match id.attributes(IBV_QPS_RTR) {
            Ok(_) => self.make_ready(qp).map_err(CloseReason::Error),
            Err(_) => Err(ABANDONED),
        };
        let connection = self.connection(qp)?;
        let accept =
            |()| connection.id().and_then(|id| id.accept(&connection.handshake)).or(Err(ABANDONED));
        if let Err(reason) = result.and_then(accept) {
            self.abort(qp, reason);
        }
        Ok(())
    }

    fn attach(&mut self, qp: Handle, connection: Connection) -> Result<(), Error> {
        self.owners.insert(connection.id()?.key(), Owner::Connection(qp));
        let pair = self.qps.get_mut(qp)?;
        pair.connection = Some(connection);
        if pair.state == State::Failed {
            self.abort(qp, CloseReason::Failed(Failure::Flushed));
        }
        Ok(())
    }

    /// Takes the queue pair to RTS, as the handshake has settled. iWARP's kernel does so itself.
    fn make_ready(&mut self, qp: Handle) -> Result<(), Error> {
        let pair = self.qps.get_mut(qp)?;
        let mut edits = [(); 2].map(|()| Edit::new(&self.port, pair));
        let connection = pair.connection.as_mut().ok_or(Error::WrongState)?;
        let (service, depths) = (pair.spec.service, connection.handshake.depths);
        connection.terms.depths = (service == Service::Rc).then_some(depths);
        if !self.port.iwarp {
            for (edit, state) in edits.iter_mut().zip([IBV_QPS_RTR, IBV_QPS_RTS]) {
                (edit.attributes, edit.mask) = connection.id()?.attributes(state)?;
            }
            let [rtr, rts] = &mut edits;
            if service == Service::Rc {
                rtr.responder_resources(depths.local_responder_resources)?;
                rtr.change(Change::RnrDelay(connection.rnr_delay))?;
                rts.initiator_depth(depths.local_initiator_depth)?;
            }
            note_terms(&mut connection.terms, service, [&rtr.attributes, &rts.attributes]);
            rtr.apply(&pair.raw)?;
            rts.apply(&pair.raw)?;
        }
        (pair.state, pair.settings.may_read) = (State::Rts, depths.local_initiator_depth > 0);
        Ok(())
    }

    pub(super) fn connection_event(&mut self, qp: Handle, event: CmEvent) {
        if let Err(reason) = self.follow(qp, event) {
            self.abort(qp, reason);
        }
    }

    fn follow(&mut self, qp: Handle, event: CmEvent) -> Result<(), CloseReason> {
        let Port { iwarp, quirks, .. } = self.port;
        let Ok(connection) = self.connection_mut(qp) else { return Ok(()) };
        let (id, depths) =
            (connection.id().map_err(CloseReason::Error)?, connection.handshake.depths);
        let pending = connection.progress == Progress::Wait;
        let step = match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                id.resolve_route(patience(&connection.dial.unwrap_or_default()))
            }
            // siw opens the TCP connection within this call.
            RDMA_CM_EVENT_ROUTE_RESOLVED => match id.connect(&connection.handshake) {
                Err(error) if is(error, Errno::CONNREFUSED) => {
                    return Err(rejected(RejectReason::NO_LISTENER));
                }
                Err(error) if NO_ROUTE.iter().any(|&errno| is(error, errno)) => {
                    return Err(CloseReason::NoRoute);
                }
                result => result,
            },
            RDMA_CM_EVENT_CONNECT_RESPONSE => {
                connection.handshake.depths = least(depths, event.depths);
                connection.reply = Some(event.private_data);
                self.make_ready(qp)
                    .and_then(|()| self.connection(qp)?.id()?.establish())
                    .and_then(|()| self.come_up(qp))
            }
            RDMA_CM_EVENT_ESTABLISHED if pending && iwarp => {
                connection.handshake.depths = established_depths(&quirks, depths, event.depths);
                connection.reply = Some(event.private_data).filter(|data| !data.is_empty());
                self.make_ready(qp).and_then(|()| self.come_up(qp))
            }
            RDMA_CM_EVENT_ESTABLISHED if pending => self.come_up(qp),
            RDMA_CM_EVENT_DISCONNECTED if !iwarp => {
                // The status is ETIMEDOUT when the kernel has given up on our DREQ (`cma_ib_handler`).
                connection.disconnect =
                    if event.status == 0 { Disconnect::Clean } else { Disconnect::Unanswered };
                self.end(qp, CloseReason::Peer);
                // This answers the peer's goodbye, and does nothing after the answer to our own.
                self.connection(qp).and_then(|connection| connection.id()?.disconnect())
            }
            // Chelsio tells a stream that was cut from one that was closed (`close_complete_upcall`).
            RDMA_CM_EVENT_DISCONNECTED if event.status != 0 => {
                let what = "the TCP connection was cut, so messages may be missing";
                Err(Error::Device { what, code: event.status.saturating_abs() })
            }
            RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_TIMEWAIT_EXIT => {
                return Err(CloseReason::Peer);
            }
            RDMA_CM_EVENT_REJECTED => {
                let reason = reject_reason(&quirks, &event);
                // The kernel leaves this to its user. The peer ends its stale connection meanwhile.
                if let (RejectReason::STALE, true, Some(dial @ Dial { cm_retries: 1.., .. })) =
                    (reason, pending, &mut connection.dial)
                {
                    dial.cm_retries -= 1;
                    let due = Instant::now() + dial.response_timeout.min(LONGEST_PAUSE);
                    self.redials.push((due, qp));
                    self.hang_up(qp);
                    return Ok(());
                }
                connection.reply = Some(event.private_data);
                return Err(rejected(reason));
            }
            _ => return failure_of(&event).map_or(Ok(()), Err),
        };
        step.map_err(CloseReason::Error)
    }

    fn come_up(&mut self, qp: Handle) -> Result<(), Error> {
        let connection = self.connection_mut(qp)?;
        (connection.progress, connection.handshake.private_data) = (Progress::Up(()), Vec::new());
        self.raise(qp, Event::Established(qp.into()));
        Ok(())
    }

    /// Reports that a queue pair has failed, and been halted.
    pub(super) fn connection_failed(&mut self, qp: Handle, failure: Failure) {
        let progress = self.connection(qp).map(|connection| connection.progress);
        // On iWARP the stream has ended too, and if all else was well, the peer ended it.
        let hung_up = self.port.iwarp && progress.is_ok();
        if hung_up && failure == Failure::Flushed {
            let _ = self.qps.get_mut(qp).map(|pair| pair.failure = None);
        } else {
            self.raise(qp, Event::Failed(qp.into(), failure));
        }
        if hung_up || progress == Ok(Progress::Wait) {
            self.abort(qp, CloseReason::Peer);
        }
    }

    /// Flushes the queue pair and marks its connection as down, unless it is already.
    fn end(&mut self, qp: Handle, reason: CloseReason) {
        let unreported = self.qps.get(qp).is_ok_and(|pair| pair.state != State::Failed);
        // If the device will not stop, its work stays with it. The connection is over all the same.
        let _ = self.halt(qp);
        let failure = self.qps.get(qp).ok().and_then(|pair| pair.failure);
        let Ok(connection) = self.connection_mut(qp) else { return };
        if matches!(connection.progress, Progress::Down(_)) {
            return;
        }
        let cause = failure.map_or(reason, CloseReason::Failed);
        connection.progress = Progress::Down(cause);
        if let Some(failure) = failure.filter(|_| unreported) {
            self.raise(qp, Event::Failed(qp.into(), failure));
        }
        if reason != CloseReason::Local {
            self.raise(qp, Event::Closed(qp.into(), cause));
        }
    }

    /// Ends a connection that has nothing more to say or to wait for.
    fn abort(&mut self, qp: Handle, reason: CloseReason) {
        self.end(qp, reason);
        self.hang_up(qp);
        self.raise(qp, Event::Releasable(qp.into()));
        self.free_if_spent(qp);
    }

    /// Gives up the connection's ID, upon which the kernel rejects or disconnects.
    pub(super) fn hang_up(&mut self, qp: Handle) {
        let iwarp = self.port.iwarp;
        let Ok(connection) = self.connection_mut(qp) else { return };
        let Some(id) = connection.id.take() else { return };
        if iwarp && connection.progress == Progress::Up(()) {
            // Without this the stream would be cut, rather than closed.
            let _ = id.disconnect();
        }
        if connection.disconnect == Disconnect::Waiting {
            connection.disconnect = Disconnect::Unknown;
        }
        self.owners.remove(&id.key());
    }

    pub(super) fn close_connection(&mut self, qp: Handle) -> Result<CloseReason, Error> {
        let connection = self.connection_mut(qp)?;
        if connection.progress == Progress::Up(()) {
            connection.disconnect = Disconnect::Waiting;
        }
        match self.connection(qp)?.progress {
            Progress::Down(reason) => return Ok(reason),
            Progress::Up(()) if !self.port.iwarp => {
                self.end(qp, CloseReason::Local);
                if self.connection(qp)?.id()?.disconnect().is_err() {
                    self.abort(qp, CloseReason::Local);
                }
            }
            _ => self.abort(qp, CloseReason::Local),
        }
        self.close_connection(qp)
    }

    pub(super) fn release_connection(&mut self, qp: Handle) -> Result<(), Error> {
        match self.connection(qp)? {
            Connection { progress: Progress::Down(_), id: None, .. } => {
                self.qps.get_mut(qp).map(|pair| pair.connection = None)
            }
            Connection { progress: Progress::Down(_), .. } => Err(Error::TimeWait),
            _ => Err(Error::WrongState),
        }
    }

    pub(super) fn progress(
        &mut self,
        qp: Handle,
        on_private_data: &mut dyn FnMut(&[u8]),
    ) -> Progress {
        match self.connection_mut(qp) {
            Ok(connection) => {
                connection.reply.take().inspect(|reply| on_private_data(reply));
                connection.progress
            }
            Err(error) => Progress::Down(CloseReason::Error(error)),
        }
    }

    pub(super) fn connection_to(&self, peer: SocketAddr) -> Option<Handle> {
        let fits = |Connection { progress, terms, .. }: &Connection| {
            let port_fits = peer.port() == 0 || peer.port() == terms.peer.port();
            *progress == Progress::Up(()) && unmapped(peer).ip() == terms.peer.ip() && port_fits
        };
        self.qps
            .iter()
            .find(|(_, pair)| pair.connection.as_ref().is_some_and(fits))
            .map(|(qp, _)| qp)
    }

    pub(super) fn connection(&self, qp: Handle) -> Result<&Connection, Error> {
        self.qps.get(qp)?.connection.as_ref().ok_or(Error::WrongState)
    }

    fn connection_mut(&mut self, qp: Handle) -> Result<&mut Connection, Error> {
        self.qps.get_mut(qp)?.connection.as_mut().ok_or(Error::WrongState)
    }
}

/// The depths of an iWARP connection, from those that this side `offered` and the kernel `reported`.
///
/// Drivers raise the IRD to the peer's ORD unasked, so the responder resources may pass the offer.
fn established_depths(quirks: &Quirks, offered: Depths, reported: Depths) -> Depths {
    let (ord, ird) = match quirks.established_depths {
        ReportedDepths::Peers => {
            (reported.local_initiator_depth, reported.local_responder_resources)
        }
        ReportedDepths::Own => (reported.local_responder_resources, reported.local_initiator_depth),
        ReportedDepths::Neither => return offered,
    };
    Depths {
        local_initiator_depth: ord.min(offered.local_initiator_depth),
        local_responder_resources: ird,
    }
}

/// InfiniBand's CM gives its own code, and iWARP's gives an error number.
fn reject_reason(quirks: &Quirks, event: &CmEvent) -> RejectReason {
    let by_mpa = event.status == -quirks.rejection.raw_os_error() || !event.private_data.is_empty();
    match u16::try_from(event.status) {
        Ok(code) => RejectReason(code),
        Err(_) if by_mpa => RejectReason::APPLICATION,
        Err(_) => RejectReason::NO_LISTENER,
    }
}

/// What it means for a connection or a lookup, if `event` is one of the failures.
pub(super) fn failure_of(event: &CmEvent) -> Option<CloseReason> {
    let error = |what| {
        Some(CloseReason::Error(Error::Device { what, code: event.status.saturating_abs() }))
    };
    let is_unroutable = NO_ROUTE.iter().any(|errno| event.status == -errno.raw_os_error());
    match event.kind {
        RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR | RDMA_CM_EVENT_CONNECT_ERROR
            if is_unroutable =>
        {
            Some(CloseReason::NoRoute)
        }
        RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR | RDMA_CM_EVENT_UNREACHABLE => {
            Some(CloseReason::Unreachable)
        }
        RDMA_CM_EVENT_CONNECT_ERROR => error("the handshake with the peer failed"),
        RDMA_CM_EVENT_DEVICE_REMOVAL => error("the device has been removed"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_route_is_told_from_no_answer() {
        for (kind, errno, reason) in [
            (RDMA_CM_EVENT_ADDR_ERROR, Errno::TIMEDOUT, CloseReason::Unreachable),
            (RDMA_CM_EVENT_ADDR_ERROR, Errno::NETUNREACH, CloseReason::NoRoute),
            (RDMA_CM_EVENT_CONNECT_ERROR, Errno::HOSTUNREACH, CloseReason::NoRoute),
        ] {
            let event = CmEvent {
                key: 0,
                kind,
                status: -errno.raw_os_error(),
                request: None,
                private_data: Vec::new(),
                depths: Depths::both(0),
                qpn: 0,
                qkey: 0,
            };
            assert_eq!(failure_of(&event), Some(reason));
        }
    }
}
