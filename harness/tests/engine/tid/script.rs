//! A scripted peer that has negotiated TID RDMA. A segment is one page, of 16 packets.

use keyway::roce::DropReason;
use keyway::roce::tid::{Capacity, Settings};
use keyway::state::Rts;
use keyway::wire::roce::{Atomic, Envelope, Operation, TimeoutCode};
use keyway::wire::tid::{Data, Entry, FlowPsn, Generation, Message, Parameters, Tid};
use keyway::{Access, Grant, Psn, Qp, Rc, Remote, Rkey};
use keyway_harness::sim::Frame;

use super::{enable, message};
use crate::support::rig::{FULL, PEER, Rig, US, WIRING};
use crate::support::script::{OUR_START, PEER_START, describe, reth};
use crate::support::{Buf, zeros};

pub(super) fn offer() -> Operation {
    let mut offer = Parameters::new(4096, 8, TimeoutCode::new(14));
    offer.set_selective(true);
    let atomic = Atomic::CompareSwap { compare: offer.into(), swap: 0 };
    Operation::Atomic { address: u64::MAX, rkey: Rkey(0), atomic }
}

/// The peer's segment `number`. Its offer took the PSN before the first.
pub(super) fn theirs(number: u32) -> Psn {
    PEER_START.plus(1 + number)
}

pub(super) fn ours(number: u32) -> Psn {
    OUR_START.plus(number)
}

/// Packet `index` of the segment that a WRITE RESP or a READ REQ grants.
pub(super) fn packet(grant: &Frame, index: u16) -> Data {
    let Some((
        Message::WriteResponse { psn, start } | Message::ReadRequest { psn, start, .. },
        list,
    )) = message(grant)
    else {
        panic!("no grant: {grant:?}");
    };
    Data {
        psn,
        flow: FlowPsn { sequence: start.sequence + index, ..start },
        tid: Entry::from_bytes(list.try_into().unwrap()).tid,
        offset: 256 * u32::from(index),
        ends_segment: index == 15,
    }
}

pub(super) fn page() -> [u8; 4] {
    Entry::covering(4096, Tid::of_slot(0)).to_bytes()
}

/// Lists that do not cover a page exactly.
pub(super) fn bad_lists() -> [Vec<u8>; 4] {
    [&[][..], &[0], &[2], &[1, 1]].map(|lengths: &[u32]| {
        lengths.iter().flat_map(|pages| (1 << 20 | pages).to_le_bytes()).collect()
    })
}

pub(super) fn words(frame: &Frame) -> String {
    let Some((message, _)) = message(frame) else {
        return describe(frame).split(" was").next().unwrap().into();
    };
    let (ours, theirs) = (|psn: Psn| psn.since(ours(0)), |psn: Psn| psn.since(theirs(0)) as i8);
    match message {
        Message::WriteRequest { psn, .. } => format!("req {}", ours(psn)),
        Message::WriteResponse { psn, .. } => format!("grant {}", theirs(psn)),
        Message::WriteData { data, .. } => format!("data {}.{}", ours(data.psn), data.offset / 256),
        Message::ReadRequest { psn, wanted, .. } => format!("ask {} {wanted:#b}", ours(psn)),
        Message::ReadResponse(data) => format!("resp {}.{}", theirs(data.psn), data.offset / 256),
        Message::Ack { psn, .. } => format!("done {}", theirs(psn)),
        Message::Nak { psn, from, missing } => {
            format!("lacks {} from {} {missing:#b}", theirs(psn), from.sequence)
        }
        _ => "resync".into(),
    }
}

impl Rig {
    pub(super) fn with_tid(adjust: impl FnOnce(&mut Settings, &mut Capacity)) -> Self {
        let mut rig = Self::new();
        enable(rig.nic(), adjust);
        rig
    }

    /// A rig with a queue pair that has negotiated, and a region.
    pub(super) fn tid_exposing(buffer: Buf, access: Access) -> (Self, Qp<Rc, Rts>, Grant) {
        let mut rig = Self::with_tid(|_, _| ());
        let (qp, region) = (rig.negotiated(), rig.grant(buffer, access));
        (rig, qp, region)
    }

    /// Opens a queue pair, with which the peer then negotiates.
    pub(super) fn negotiated(&mut self) -> Qp<Rc, Rts> {
        let qp = self.wire(self.config(), WIRING);
        self.takes(0, offer(), &[]);
        self.says(["atomic-ack 0"]);
        qp
    }

    pub(super) fn told(&mut self, message: Message, payload: &[u8]) -> Result<(), DropReason> {
        let mut bytes = vec![0; payload.len() + 64];
        let emitted = message.emit(self.qpn, payload.len(), &mut bytes).unwrap();
        emitted.payload.copy_from_slice(payload);
        let len = emitted.len;
        bytes.truncate(len);
        let mut frame = Frame { envelope: Envelope::new(PEER, US, 0), bytes };
        frame.seal();
        self.ingest(&frame)
    }

    /// The engine must send exactly these packets now.
    #[track_caller]
    pub(super) fn says<const N: usize>(&mut self, expected: [&str; N]) -> [Frame; N] {
        let frames = self.sent();
        assert_eq!(frames.iter().map(words).collect::<Vec<_>>(), expected);
        frames.try_into().unwrap()
    }

    pub(super) fn asked_to_write(
        &mut self,
        segment: u32,
        at: Remote,
        len: u32,
    ) -> Result<(), DropReason> {
        self.told(Message::WriteRequest { psn: theirs(segment), target: reth(at, len) }, &[])
    }

    pub(super) fn written(&mut self, data: Data, payload: &[u8]) -> Result<(), DropReason> {
        self.told(Message::WriteData { data, is_last: false }, payload)
    }

    pub(super) fn filled(&mut self, grant: &Frame, packets: impl IntoIterator<Item = u16>) {
        packets.into_iter().for_each(|index| self.written(packet(grant, index), FULL).unwrap());
    }

    pub(super) fn asked_to_read(
        &mut self,
        segment: u32,
        at: Remote,
        wanted: u64,
        list: &[u8],
    ) -> Result<(), DropReason> {
        let start = FlowPsn { generation: Generation::new(5), sequence: 0 };
        self.told(
            Message::ReadRequest { psn: theirs(segment), source: reth(at, 4096), start, wanted },
            list,
        )
    }

    pub(super) fn content(&mut self, region: &Grant) -> Buf {
        let mut bytes = zeros(region.size());
        self.nic().copy_out(region, 0, &mut bytes).unwrap();
        bytes
    }
}
