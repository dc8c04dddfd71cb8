//! The CRC that the host's SIMD instructions compute.

use crc32fast::Hasher;

/// A [`Crc32`](keyway::wire::roce::Crc32) that is as fast as this processor allows.
pub fn crc32(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}
