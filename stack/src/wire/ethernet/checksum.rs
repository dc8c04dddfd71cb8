//! The Internet checksum (RFC 1071).

/// A running sum. Only the last bytes added may be of odd length.
#[derive(Clone, Copy, Default)]
pub(crate) struct Checksum(u32);

impl Checksum {
    /// Adds at most 64 KiB.
    pub(crate) fn add(self, bytes: &[u8]) -> Self {
        let (words, odd) = bytes.as_chunks();
        words.iter().copied().fold(self, Self::word).word([odd.first().copied().unwrap_or(0), 0])
    }

    #[inline]
    pub(crate) const fn word(self, bytes: [u8; 2]) -> Self {
        Self(self.0.wrapping_add(u16::from_be_bytes(bytes) as u32))
    }

    /// What goes in the checksum field; or zero, if the sum covered a field that was right.
    #[inline]
    pub(crate) fn finish(self) -> u16 {
        let fold = |sum: u32| (sum >> 16).wrapping_add(sum & 0xFFFF);
        let [.., high, low] = fold(fold(self.0)).to_be_bytes();
        !u16::from_be_bytes([high, low])
    }
}
