//! A grant, as the side that sends data holds it: a WRITE's requester, or a READ's responder.

use super::flow::first_packets;
use crate::counting::bump;
use crate::roce::Counters;
use crate::wire::tid::{Data, Entry, FlowPsn, Generation, Tid};
use crate::{Mtu, Psn};

#[derive(Clone, Copy, Debug)]
pub(super) struct SegmentGrant {
    pub(super) psn: Psn,
    pub(super) len: u32,
    tid: Tid,
    /// The sequence number of its first packet.
    pub(super) start: u16,
    unsent: u64,
    /// The packet after the highest that has been sent.
    frontier: u32,
}

impl SegmentGrant {
    /// A segment of `len` bytes, none of them wanted yet, if `list` is one entry that just covers it.
    pub(super) fn new(psn: Psn, len: u32, start: FlowPsn, list: &[u8]) -> Option<Self> {
        let entry = Entry::from_bytes(list.try_into().ok()?);
        let granted =
            Self { psn, len, tid: entry.tid, start: start.sequence, unsent: 0, frontier: 0 };
        (entry == Entry::covering(len, entry.tid) && len != 0).then_some(granted)
    }

    pub(super) fn want(&mut self, packets: u64, mtu: Mtu) {
        self.unsent |= packets & first_packets(mtu.packets(self.len));
    }

    pub(super) const fn forget_wants(&mut self) {
        self.unsent = 0;
    }

    pub(super) const fn is_wanted(&self) -> bool {
        self.unsent != 0
    }

    /// Whether its last packet has been sent.
    pub(super) fn has_ended(&self, mtu: Mtu) -> bool {
        self.frontier >= mtu.packets(self.len)
    }

    /// Takes the first packet that is wanted, and returns it with its length.
    pub(super) fn next_packet(
        &mut self,
        generation: Generation,
        mtu: Mtu,
        counters: &mut Counters,
    ) -> (Data, u32) {
        let index = self.unsent.trailing_zeros();
        self.unsent &= self.unsent.wrapping_sub(1);
        if index < self.frontier {
            bump(&mut counters.retransmits);
        }
        self.frontier = self.frontier.max(index.wrapping_add(1));
        let offset = mtu.span(index);
        let rest = self.len.saturating_sub(offset);
        let sequence = self.start.wrapping_add(index.try_into().unwrap_or(0));
        let data = Data {
            psn: self.psn,
            flow: FlowPsn { generation, sequence },
            tid: self.tid,
            offset,
            ends_segment: rest <= mtu.bytes(),
        };
        (data, rest.min(mtu.bytes()))
    }
}
