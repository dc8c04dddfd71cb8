//! What TID RDMA counts with, and what it negotiates.

use crate::wire::roce::TimeoutCode;

/// The unit of an entry's length.
pub const PAGE: u32 = 4096;

/// Tells a flow's packets from those sent before it last started afresh: 20 bits that wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Generation(u32);

impl Generation {
    /// Also the one value that no flow has.
    const MASK: u32 = 0xF_FFFF;

    /// Keeps the low 20 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MASK)
    }

    /// The number itself.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The one that follows, skipping the reserved value.
    #[must_use]
    pub const fn next(self) -> Self {
        match Self::new(self.0.wrapping_add(1)) {
            Self(Self::MASK) => Self(0),
            next => next,
        }
    }

    /// Whichever of the two came later.
    #[must_use]
    pub const fn or_later(self, other: Self) -> Self {
        if other.0.wrapping_sub(self.0) & Self::MASK <= Self::MASK / 2 { other } else { self }
    }
}

/// A data packet's number in its flow: 31 bits on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct FlowPsn {
    /// The high 20 bits.
    pub generation: Generation,
    /// The low 11 bits.
    pub sequence: u16,
}

impl FlowPsn {
    /// The sequence number that no data has, and the number of packets between two sync points.
    pub const SYNC: u16 = 0x7FF;

    pub(super) const fn from_bits(bits: u32) -> Self {
        Self { generation: Generation::new(bits >> 11), sequence: (bits & 0x7FF) as u16 }
    }

    pub(super) const fn bits(self) -> u32 {
        self.generation.0 << 11 | (self.sequence & Self::SYNC) as u32
    }
}

/// Names a slot of the receiver's: the index of a pair, above two bits that choose within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tid(u16);

impl Tid {
    /// How many slots can be named.
    pub const SLOTS: u16 = 2048;

    /// Keeps the low 12 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self((value & 0xFFF) as u16)
    }

    /// The name of slot number `slot`.
    pub const fn of_slot(slot: u32) -> Self {
        Self::new(slot >> 1 << 2 | if slot & 1 == 0 { 1 } else { 2 })
    }

    /// The number itself.
    pub const fn get(self) -> u32 {
        self.0 as u32
    }
}

/// A grant of memory, as the lists in WRITE RESP and READ REQ hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Entry {
    /// What data packets call it.
    pub tid: Tid,
    /// Its length in [`PAGE`]s: 11 bits.
    pub pages: u32,
}

impl Entry {
    /// The entry for `len` bytes.
    pub const fn covering(len: u32, tid: Tid) -> Self {
        Self { tid, pages: len.div_ceil(PAGE) }
    }

    /// Reads one from a list.
    pub const fn from_bytes(bytes: [u8; 4]) -> Self {
        let word = u32::from_le_bytes(bytes);
        Self { tid: Tid::new(word >> 20), pages: word & 0x7FF }
    }

    /// Its bytes in a list.
    pub const fn to_bytes(self) -> [u8; 4] {
        (self.tid.get() << 20 | self.pages & 0x7FF).to_le_bytes()
    }
}

bitfield::bitfield! {
    /// What one side offers (OPFN). It is the value that a compare-swap at
    /// [`ADDRESS`](Self::ADDRESS) expects, or that its answer finds.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Parameters(u64);
    impl Debug;
    u8;
    /// What is being negotiated: [`TID_RDMA`](Self::TID_RDMA).
    pub feature, set_feature: 3, 0;
    /// The most segments of WRITEs that may be unfinished.
    pub write_segments, set_write_segments: 9, 4;
    /// The same for READs.
    pub read_segments, set_read_segments: 15, 10;
    /// Always zero.
    pub version, set_version: 24, 22;
    /// Packets may be placed out of order, and only the missing ones sent again.
    pub selective, set_selective: 26;
    timeout_code, set_timeout_code: 36, 32;
    u32, last_page, set_last_page: 47, 37;
}

impl Parameters {
    /// The address that no region can have.
    pub const ADDRESS: u64 = u64::MAX;
    /// The number of the feature.
    pub const TID_RDMA: u8 = 1;
    /// The answer that declines.
    pub const DECLINED: Self = Self(Self::TID_RDMA as u64);

    /// An offer of `window` segments of `segment` bytes each way, from a side with this ACK timeout.
    pub fn new(segment: u32, window: u8, timeout: TimeoutCode) -> Self {
        let mut parameters = Self::DECLINED;
        parameters.set_write_segments(window);
        parameters.set_read_segments(window);
        parameters.set_timeout_code(timeout.get());
        parameters.set_last_page((segment / PAGE).saturating_sub(1));
        parameters
    }

    /// The bytes in a segment.
    pub fn segment(&self) -> u32 {
        self.last_page().wrapping_add(1).wrapping_mul(PAGE)
    }

    /// The sender's ACK timeout.
    pub fn timeout(&self) -> TimeoutCode {
        TimeoutCode::new(self.timeout_code())
    }
}

impl From<u64> for Parameters {
    fn from(word: u64) -> Self {
        Self(word)
    }
}

impl From<Parameters> for u64 {
    fn from(parameters: Parameters) -> Self {
        parameters.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generations_wrap_past_the_reserved_one_and_keep_their_order() {
        let last = Generation::new(0xF_FFFE);
        assert_eq!([last.next(), Generation::new(0xF_FFFF).next()], [Generation::new(0); 2]);
        assert_eq!([last.or_later(last.next()), last.next().or_later(last)], [last.next(); 2]);
    }

    #[test]
    fn entries_and_parameters_have_their_bits_where_hfi1_has_them() {
        let entry = Entry::covering(0x4_0000 - 1, Tid::of_slot(2047));
        assert_eq!(entry.to_bytes(), [0x40, 0, 0xE0, 0xFF]);
        assert_eq!(Entry::from_bytes(entry.to_bytes()), entry);

        let parameters = Parameters::new(256 << 10, 4, TimeoutCode::new(14));
        assert_eq!(u64::from(parameters), 63 << 37 | 14 << 32 | 4 << 10 | 4 << 4 | 1);
        assert_eq!((parameters.segment(), parameters.timeout().get()), (256 << 10, 14));
    }
}
