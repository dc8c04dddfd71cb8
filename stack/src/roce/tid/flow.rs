//! A flow: the segments that one sink has granted, and which of their packets have arrived.

use super::WINDOW;
use crate::invariant::Expected;
use crate::table::{Ix, ShortQueue};
use crate::wire::tid::{Data, FlowPsn, Tid};
use crate::{Mtu, roce::DropReason};

/// The bitmap of a segment's first `count` packets.
pub(super) fn first_packets(count: u32) -> u64 {
    !u64::MAX.checked_shl(count).unwrap_or(0)
}

/// Whether the sender has been told of a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GrantState {
    Due,
    Sent,
    /// It seems to have missed it, and gets the same grant again.
    DueAgain,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    /// Freed as soon as nothing is missing.
    pub(super) entry: Ix,
    /// What the sender calls it: the name of the entry that it was first granted.
    pub(super) tid: Tid,
    pub(super) len: u32,
    /// The sequence number of its first packet.
    pub(super) start: u16,
    pub(super) grant: GrantState,
    pub(super) missing: u64,
    /// The missing packets that the sender is to be asked for again.
    pub(super) to_ask: u64,
    pub(super) tail: Tail,
}

/// A WRITE's last eight bytes. Applications poll on them, so they are placed after all the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tail {
    bytes: [u8; 8],
    len: u8,
}

impl Tail {
    pub(super) const NONE: Self = Self { bytes: [0; 8], len: 0 };

    /// Splits a WRITE's last packet into what may be placed at once, and its tail.
    pub(super) fn split(payload: &[u8]) -> (&[u8], Self) {
        if let Some((front, &bytes)) = payload.split_last_chunk() {
            return (front, Self { bytes, len: 8 });
        }
        let mut tail = Self::NONE;
        for (place, &byte) in tail.bytes.iter_mut().zip(payload) {
            *place = byte;
            tail.len = tail.len.wrapping_add(1);
        }
        (&[], tail)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }

    pub(super) fn len(&self) -> u32 {
        self.len.into()
    }
}

impl Segment {
    /// The bit of a packet of `len` bytes, if it is one that is missing, in just its own place.
    pub(super) fn check(&self, data: &Data, len: usize, mtu: Mtu) -> Result<u64, DropReason> {
        if data.tid != self.tid {
            return Err(DropReason::ForeignEntry);
        }
        let index = u32::from(data.flow.sequence.wrapping_sub(self.start));
        let room = self.len.saturating_sub(data.offset).min(mtu.bytes());
        if data.offset != mtu.span(index) || len != room as usize || room == 0 {
            return Err(DropReason::OutsideEntry);
        }
        Some(1u64.wrapping_shl(index) & self.missing)
            .filter(|&bit| bit != 0)
            .ok_or(DropReason::Duplicate)
    }

    /// Its packets that come before `sequence`.
    fn before(&self, sequence: u16) -> u64 {
        first_packets(sequence.saturating_sub(self.start).into())
    }

    pub(super) fn resend_grant(&mut self) {
        if self.grant == GrantState::Sent && self.missing != 0 {
            self.grant = GrantState::DueAgain;
        }
    }
}

/// Why packets have been dropped that the sender has yet to resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stall {
    None,
    /// Without selective resend: a gap has been reported, and is reported only once.
    Gap,
    /// Packets were turned away, and are to be asked for when the next segment finishes.
    TurnedAway,
}

pub(super) struct Flow {
    /// Oldest first. One that has finished stays until all before it have.
    pub(super) segments: ShortQueue<Segment, { WINDOW as usize }>,
    /// The sequence number that the next segment starts at.
    frontier: u16,
    /// The one after the highest that has been seen, or without selective resend, placed.
    expected: u16,
    grants: u8,
    stall: Stall,
}

impl Flow {
    pub(super) const NEW: Self = Self {
        segments: ShortQueue::new(),
        frontier: 0,
        expected: 0,
        grants: 0,
        stall: Stall::None,
    };

    /// The segments for which a sink keeps a flow that another is waiting for.
    pub(super) const TURN: u8 = WINDOW;

    /// Makes a new flow go on from where one that has lapsed was unfinished.
    pub(super) const fn resume_at(&mut self, sequence: u16) {
        self.frontier = sequence;
        self.expected = sequence;
    }

    /// The sequence number that its oldest segment starts at, or else its next will.
    pub(super) fn first_sequence(&self) -> u16 {
        self.segments.front().map_or(self.frontier, |segment| segment.start)
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.missing != 0)
    }

    /// Whether a segment of `packets` more would reach the sync point.
    pub(super) fn is_spent(&self, packets: u32) -> bool {
        packets > FlowPsn::SYNC.saturating_sub(self.frontier).into()
    }

    pub(super) const fn has_had_its_turn(&self) -> bool {
        self.grants >= Self::TURN
    }

    /// Adds a segment. The sink has checked that it fits the window, and ends before the sync point.
    ///
    /// If it `has_lapsed`, the sender may have the grant or not, so its packets are asked for as well.
    pub(super) fn grant(&mut self, (entry, tid): (Ix, Tid), len: u32, has_lapsed: bool, mtu: Mtu) {
        let (start, packets) = (self.frontier, mtu.packets(len));
        let missing = first_packets(packets);
        self.frontier = start.saturating_add(packets.try_into().unwrap_or(u16::MAX));
        self.grants = self.grants.saturating_add(1);
        let (grant, to_ask) =
            if has_lapsed { (GrantState::DueAgain, missing) } else { (GrantState::Due, 0) };
        let segment = Segment { entry, tid, len, start, grant, missing, to_ask, tail: Tail::NONE };
        self.segments.push_back(segment).ok().expected();
    }

    /// With selective resend: notes a packet, and asks for those that it has overtaken.
    pub(super) fn note(&mut self, sequence: u16) {
        if sequence > self.expected {
            self.ask_for(self.expected, sequence);
        }
        self.expected = self.expected.max(sequence.wrapping_add(1));
    }

    /// Without selective resend: whether a packet is the very next. If not, all are asked for.
    pub(super) fn is_next(&mut self, sequence: u16) -> bool {
        if sequence == self.expected {
            self.expected = sequence.wrapping_add(1);
            self.stall = Stall::None;
            return true;
        }
        if core::mem::replace(&mut self.stall, Stall::Gap) != Stall::Gap {
            self.ask_for_all();
        }
        false
    }

    pub(super) const fn note_turned_away(&mut self) {
        self.stall = Stall::TurnedAway;
    }

    pub(super) fn note_finished_segment(&mut self) {
        if core::mem::replace(&mut self.stall, Stall::None) == Stall::TurnedAway {
            self.ask_for(0, self.expected);
        }
    }

    pub(super) fn ask_for_all(&mut self) {
        self.ask_for(0, self.frontier);
    }

    fn ask_for(&mut self, from: u16, to: u16) {
        for segment in self.segments.iter_mut() {
            segment.to_ask |= segment.missing & segment.before(to) & !segment.before(from);
        }
    }

    /// The oldest segment whose grant or NAK is still to be sent, and how many come before it.
    pub(super) fn next_to_report(&self) -> Option<usize> {
        self.segments
            .iter()
            .position(|segment| segment.grant != GrantState::Sent || segment.to_ask != 0)
    }
}
