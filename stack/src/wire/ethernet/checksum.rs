//! The Internet checksum (RFC 1071).

/// A running sum. Only the last bytes added may be of odd length.
#[derive(Clone, Copy, Default)]
pub(crate) struct Checksum(u32);

impl Checksum {
    /// Adds at most 64 KiB.
    #[inline]
    pub(crate) fn add(self, bytes: &[u8]) -> Self {
        let (words, odd) = bytes.as_chunks();
        let mut sum = self.0.wrapping_add(odd.first().map_or(0, |&byte| u32::from(byte) << 8));
        for &word in words {
            sum = sum.wrapping_add(u16::from_be_bytes(word).into());
        }
        Self(sum)
    }

    /// What goes in the checksum field; or zero, if the sum covered a field that was right.
    #[inline]
    pub(crate) fn finish(self) -> u16 {
        let fold = |sum: u32| (sum >> 16).wrapping_add(sum & 0xFFFF);
        let [.., high, low] = fold(fold(self.0)).to_be_bytes();
        !u16::from_be_bytes([high, low])
    }
}
