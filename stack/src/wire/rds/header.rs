//! The header at the front of every SEND, and its extensions.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use crate::wire::{Rkey, header, packed_byte, put, take};

packed_byte! {
    /// The flags of a [`Header`].
    pub struct Flags {
        /// The message is a congestion map, if no other flag is set.
        pub map, set_map: 0;
        /// The sender wants an acknowledgement now.
        pub ack_required, set_ack_required: 1;
        /// The message was sent on an earlier connection too.
        pub retransmitted, set_retransmitted: 2;
    }
}

header! {
    /// What every fragment of a message begins with.
    pub struct Header: 48 bytes {
        /// The message's number on its connection.
        pub sequence: U64,
        /// The last whole message that the sender has received.
        pub ack: U64,
        /// The bytes in the whole message.
        pub len: U32,
        /// The sender's port.
        pub source: U16,
        /// The receiver's port.
        pub destination: U16,
        /// The flags. Only those of a message's first fragment apply to it.
        pub flags: Flags,
        /// The receives that the sender has posted since it last announced any.
        pub credits: u8,
        padding: [u8; 4],
        checksum: U16,
        /// Extension headers, each a type byte and its data. Type zero ends them.
        pub extensions: [u8; 16],
    }
}

impl Header {
    /// The bytes in a header.
    pub const LEN: usize = size_of::<Self>();

    /// Fills in the checksum.
    pub fn seal(&mut self) {
        self.checksum.set(0);
        self.checksum.set(!self.sum());
    }

    /// Whether the checksum is right, or is zero, which stands for none.
    pub fn is_intact(&self) -> bool {
        self.checksum.get() == 0 || self.sum() == u16::MAX
    }

    /// Whether the SEND is no part of a message, and carries only `ack` and `credits`.
    pub fn is_ack_only(&self, payload_len: usize) -> bool {
        self.source.get() == 0 && self.destination.get() == 0 && payload_len == 0
    }

    /// Whether the message is a congestion map, by the test of Linux's `rds_ib_process_recv`.
    pub fn is_map(&self) -> bool {
        self.flags.0 == 1
    }

    /// Whether this can be a later fragment of the message that began with `first`.
    #[doc(hidden)]
    pub fn continues(&self, first: &Self) -> bool {
        let identity = |h: &Self| (h.sequence, h.len, h.source, h.destination);
        identity(self) == identity(first)
    }

    fn sum(&self) -> u16 {
        self.as_bytes().as_chunks().0.iter().fold(0, |sum: u16, &word| {
            let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(word));
            sum.wrapping_add(carry.into())
        })
    }
}

/// All zeros: an acknowledgement of nothing.
impl Default for Header {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

/// A place in memory that a peer may READ or WRITE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cookie {
    /// The region's key.
    pub rkey: Rkey,
    /// The address, in the region's own numbering.
    pub offset: u32,
}

impl Cookie {
    /// The place `bytes` further on.
    #[must_use]
    pub const fn plus(self, bytes: u32) -> Self {
        Self { rkey: self.rkey, offset: self.offset.wrapping_add(bytes) }
    }
}

/// From the number that a Linux application holds.
impl From<u64> for Cookie {
    fn from(number: u64) -> Self {
        let [offset, rkey]: [U32; 2] = zerocopy::transmute!(U64::new(number));
        Self { rkey: Rkey(rkey.get()), offset: offset.get() }
    }
}

impl From<Cookie> for u64 {
    fn from(cookie: Cookie) -> Self {
        Self::from(cookie.offset) << 32 | Self::from(cookie.rkey.0)
    }
}

/// The extensions of a [`Header`] that mean something over RDMA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extensions {
    /// The sender has finished with the receiver's region that has this key.
    pub rdma_done: Option<Rkey>,
    /// The sender's memory, for the receiver to READ or WRITE.
    pub cookie: Option<Cookie>,
}

const VERSION: u8 = 1;
const RDMA_DONE: u8 = 2;
const RDMA_DESTINATION: u8 = 3;
const PATH_COUNT: u8 = 5;
const GENERATION: u8 = 6;

impl Extensions {
    /// Reads up to the first type that is unknown, as only its type tells an extension's length.
    pub fn parse(bytes: &[u8; 16]) -> Self {
        let (mut found, mut rest) = (Self::default(), bytes.as_slice());
        while found.take_one(&mut rest).is_some() {}
        found
    }

    fn take_one(&mut self, rest: &mut &[u8]) -> Option<()> {
        match *take::<u8>(rest).ok()? {
            RDMA_DONE => self.rdma_done = Some(Rkey(take::<U32>(rest).ok()?.get())),
            RDMA_DESTINATION => {
                let [rkey, offset] = take::<[U32; 2]>(rest).ok()?;
                self.cookie = Some(Cookie { rkey: Rkey(rkey.get()), offset: offset.get() });
            }
            VERSION | GENERATION => *rest = rest.get(size_of::<u32>()..)?,
            PATH_COUNT => *rest = rest.get(size_of::<u16>()..)?,
            _ => return None,
        }
        Some(())
    }

    /// The bytes for a header, which has room for both.
    pub fn to_bytes(self) -> [u8; 16] {
        let mut bytes = [0; 16];
        let rest = &mut bytes.as_mut_slice();
        if let Some(rkey) = self.rdma_done {
            put(rest, RDMA_DONE);
            put(rest, U32::new(rkey.0));
        }
        if let Some(cookie) = self.cookie {
            put(rest, RDMA_DESTINATION);
            put(rest, [cookie.rkey.0, cookie.offset].map(U32::new));
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_checksum_catches_any_one_bit(bytes in any::<[u8; 48]>(), bit in 0..48 * 8usize) {
            let mut header: Header = zerocopy::transmute!(bytes);
            header.seal();
            prop_assert!(header.is_intact());
            let sealed = header.checksum;
            header.as_mut_bytes()[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(!header.is_intact() || sealed.get() == 0 || header.checksum.get() == 0);
        }

        #[test]
        fn whatever_is_parsed_is_written_back_the_same(bytes in proptest::array::uniform16(0..8u8)) {
            let extensions = Extensions::parse(&bytes);
            prop_assert_eq!(Extensions::parse(&extensions.to_bytes()), extensions);
        }
    }

    #[test]
    fn extensions_are_found_behind_others_and_not_behind_the_end() {
        let behind_others = [5, 0, 1, 1, 0, 0, 4, 1, 2, 0, 0, 1, 2, 3, 9, 9];
        let expected = Extensions { rdma_done: Some(Rkey(0x102)), cookie: None };
        assert_eq!(Extensions::parse(&behind_others), expected);
        let behind_the_end = [0, 2, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(Extensions::parse(&behind_the_end), Extensions::default());
    }

    #[test]
    fn a_cookie_has_its_key_in_the_low_half() {
        let cookie = Cookie { rkey: Rkey(0x0102_0304), offset: 0x506 };
        assert_eq!(u64::from(cookie), 0x506_0102_0304);
        assert_eq!(Cookie::from(0x506_0102_0304), cookie);
    }
}
