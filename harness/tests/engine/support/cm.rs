//! A scripted connection manager. Messages are written and read by their offsets in the standard,
//! so that they check the engine's wire structs as well as its logic.

use std::fmt::Debug;
use std::net::SocketAddr;

use keyway::roce::DropReason;
use keyway::state::{Pending, Up};
use keyway::transport::{Connected, Transport};
use keyway::wire::roce::{Deth, Envelope, Header, Operation, Service};
use keyway::{
    Access, CloseReason, Conn, Dial, Event, Listener, Offer, Psn, QKey, Qpn, RejectReason, Step,
};
use keyway_harness::sim::Frame;

use super::rig::{PEER, PEER_QPN, Rig, US};
use super::script::{OUR_START, PEER_START, field};

pub(crate) const LISTENING: SocketAddr = SocketAddr::new(US, 7174);
pub(crate) const DIALLED: SocketAddr = SocketAddr::new(PEER, 7174);
pub(crate) const PEER_ID: u64 = 0x5555_0001;
pub(crate) const TRANSACTION: u64 = 0x0102_0304_0506_0708;
pub(crate) const PEER_PORT: u16 = 40_000;

/// Where the body of a message starts in its packet.
const BODY: usize = 12 + 8 + 24;

/// A message from the peer.
#[derive(Clone)]
pub(crate) struct Mad(pub(crate) [u8; 256]);

impl Mad {
    fn new(attribute: u8) -> Self {
        let mut mad = [0; 256];
        mad[..4].copy_from_slice(&[1, 7, 2, 3]);
        mad[8..16].copy_from_slice(&TRANSACTION.to_be_bytes());
        mad[17] = attribute;
        Self(mad)
    }

    /// Sets a big-endian number in the body.
    pub(crate) fn set(self, start: usize, len: usize, value: u64) -> Self {
        self.bytes(start, &value.to_be_bytes()[8 - len..])
    }

    pub(crate) fn bytes(mut self, start: usize, bytes: &[u8]) -> Self {
        self.0[24 + start..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn with_ids(attribute: u8, our_id: u64) -> Self {
        Self::new(attribute).set(0, 4, PEER_ID).set(4, 4, our_id)
    }

    /// The peer's QPN, and the first PSN that it expects.
    fn queue_pair(self, qpn: usize, psn: usize) -> Self {
        self.set(qpn, 3, PEER_QPN.get().into()).set(psn, 3, OUR_START.get().into())
    }

    fn ip_header(self, start: usize) -> Self {
        let header = self.set(start + 1, 1, 0x40).set(start + 2, 2, PEER_PORT.into());
        header.bytes(start + 16, &[192, 0, 2, 2]).bytes(start + 32, &[192, 0, 2, 1])
    }

    /// Serves 8 READs and issues 4; CM timeouts 18 for itself and 17 for us, with 2 resends;
    /// 5 retries, 3 RNR retries, MTU 256 and ACK timeout 15.
    pub(crate) fn req() -> Self {
        let ids = Self::new(0x10).set(0, 4, PEER_ID).set(8, 8, 0x0106_1C06).set(16, 8, 0xAA);
        let terms = ids.queue_pair(32, 44).set(35, 1, 8).set(39, 1, 4).set(43, 1, 18 << 3);
        let terms = terms.bytes(47, &[17 << 3 | 5, 0xFF, 0xFF, 1 << 4 | 3, 2 << 4]);
        let gids = terms.set(66, 6, 0xFFFF_C000_0202).set(82, 6, 0xFFFF_C000_0201);
        gids.set(92, 2, 0x6009).set(95, 1, 15 << 3).ip_header(140)
    }

    /// The same for UC, in its port space.
    pub(crate) fn uc_req() -> Self {
        Self::req().set(12, 2, 0x013F).set(43, 1, 18 << 3 | 1 << 1)
    }

    /// Serves 2 READs and issues 4; ACK delay 15 and 3 RNR retries.
    pub(crate) fn rep(our_id: u64) -> Self {
        Self::with_ids(0x13, our_id).queue_pair(12, 20).bytes(24, &[2, 4, 15 << 3, 3 << 5])
    }

    pub(crate) fn mra(our_id: u64, subject: u64, timeout: u64) -> Self {
        Self::with_ids(0x11, our_id).set(8, 1, subject << 6).set(9, 1, timeout << 3)
    }

    pub(crate) fn rej(our_id: u64, reason: u64) -> Self {
        Self::with_ids(0x12, our_id).set(10, 2, reason)
    }

    pub(crate) fn rtu(our_id: u64) -> Self {
        Self::with_ids(0x14, our_id)
    }

    pub(crate) fn dreq(our_id: u64, our_qpn: Qpn) -> Self {
        Self::with_ids(0x15, our_id).set(8, 3, our_qpn.get().into())
    }

    pub(crate) fn drep(our_id: u64) -> Self {
        Self::with_ids(0x16, our_id)
    }

    pub(crate) fn sidr_req() -> Self {
        Self::new(0x17).set(0, 4, PEER_ID).set(4, 2, 0xFFFF).set(8, 8, 0x0111_1C06).ip_header(16)
    }

    pub(crate) fn sidr_rep(our_id: u64, status: u64) -> Self {
        let answer = Self::new(0x18).set(0, 4, our_id).set(4, 1, status);
        answer.set(8, 3, PEER_QPN.get().into()).set(20, 4, 0x0123_4567)
    }

    pub(crate) fn frame(&self) -> Frame {
        let deth = Deth::new(QKey(0x8001_0000), Qpn::new(1));
        let datagram = Operation::Datagram { deth, immediate: None };
        let header = Header::new(Service::Ud, Qpn::new(1), Psn::new(0), datagram);
        Frame::new(Envelope::new(PEER, US, 0), &header, &self.0)
    }
}

/// A number in the body of the engine's message.
pub(crate) fn get(frame: &Frame, start: usize, len: usize) -> u64 {
    field(frame, BODY + start, len)
}

pub(crate) fn body(frame: &Frame) -> &[u8] {
    &frame.bytes[BODY..BODY + 232]
}

pub(crate) fn transaction(frame: &Frame) -> u64 {
    field(frame, BODY - 16, 8)
}

/// Whom a message is for: the peer's ID, and the transaction.
pub(crate) fn answers(frame: &Frame) -> (u64, u64) {
    (get(frame, 4, 4), transaction(frame))
}

/// The scripted peer's number for the first PSN that the engine's REQ or REP expects at `start`.
pub(crate) fn first_psn(frame: &Frame, start: usize) -> u32 {
    Psn::new(get(frame, start, 3) as u32).since(PEER_START)
}

pub(crate) const fn rejected(reason: u16) -> CloseReason {
    CloseReason::Rejected { reason: RejectReason(reason), depths: None }
}

impl Rig {
    pub(crate) fn hears(&mut self, mad: Mad) -> Result<(), DropReason> {
        self.ingest(&mad.frame())
    }

    /// A connection that the engine has asked for, its REQ, and its ID.
    pub(crate) fn dials(&mut self, dial: &Dial<'_>) -> (Conn<Pending>, Frame, u64) {
        let qp = self.open(Access::ALL);
        let conn = self.nic().connect(qp, DIALLED, dial).unwrap();
        let [req] = self.sends(["REQ"]);
        let id = get(&req, 0, 4);
        (conn, req, id)
    }

    /// A connection that the engine has accepted, its REP, and its ID.
    pub(crate) fn accepts<T: Connected<Init = Access>>(
        &mut self,
        listener: &Listener<T>,
        req: Mad,
        offer: &Offer<'_>,
    ) -> (Conn<Pending, T>, Frame, u64) {
        self.hears(req).unwrap();
        let (request, qp) = (self.nic().incoming(listener).unwrap(), self.open(Access::ALL));
        let conn = self.nic().accept(request, qp, offer).unwrap();
        let [rep] = self.sends(["REP"]);
        let id = get(&rep, 0, 4);
        (conn, rep, id)
    }

    /// A connection that the engine has asked for and confirmed, and its ID.
    pub(crate) fn connects(&mut self) -> (Conn<Pending>, u64) {
        let (conn, _, id) = self.dials(&Dial::DEFAULT);
        self.hears(Mad::rep(id)).unwrap();
        self.sends(["RTU"]);
        (conn, id)
    }

    /// A connection that the engine has accepted and the peer confirmed, its REP, and its ID.
    pub(crate) fn establishes<T: Connected<Init = Access> + Debug>(
        &mut self,
        listener: &Listener<T>,
        req: Mad,
    ) -> (Conn<Up, T>, Frame, u64) {
        let (conn, rep, id) = self.accepts(listener, req, &Offer::DEFAULT);
        self.hears(Mad::rtu(id)).unwrap();
        assert_eq!(self.events(), [Event::Established(conn.id())]);
        (self.up(conn), rep, id)
    }

    pub(crate) fn listening() -> (Self, Listener) {
        Self::new().listens()
    }

    pub(crate) fn listens<T: Transport>(mut self) -> (Self, Listener<T>) {
        let listener = self.nic().listen(LISTENING).unwrap();
        (self, listener)
    }

    #[track_caller]
    pub(crate) fn up<T: Debug>(&mut self, conn: Conn<Pending, T>) -> Conn<Up, T> {
        match self.nic().advance(conn) {
            Step::Up(conn) => conn,
            step => panic!("not up: {step:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn down(&mut self, conn: Conn<Pending>) -> CloseReason {
        match self.nic().advance(conn) {
            Step::Down(conn) => conn.reason(),
            step => panic!("not down: {step:?}"),
        }
    }
}
