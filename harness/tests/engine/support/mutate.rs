//! Damage that the ICRC does not stop.

use keyway_harness::sim::{Frame, SimRng};
use rand::RngExt;

/// Changes the length of a packet, or some of its first `reach` bytes, and repairs its ICRC.
///
/// `words` are values worth trying wherever a key or a length may stand.
pub(crate) fn mutate(frame: &mut Frame, reach: usize, words: &[u32], rng: &mut SimRng) {
    let bytes = &mut frame.bytes;
    let at = rng.random_range(0..reach.min(bytes.len()));
    match rng.random_range(0..8) {
        0 => bytes[0] = rng.random_range(0..0x18),
        1 => bytes[11] = bytes[11].wrapping_add_signed(rng.random_range(-4..=4)),
        2 => bytes.resize(
            bytes.len().saturating_add_signed(4 * rng.random_range(-8..=8i8) as isize),
            0xEE,
        ),
        3 => bytes[at] = rng.random(),
        4 => bytes[at] = if rng.random() { 0 } else { 0xFF },
        5 => bytes[at] ^= 1 << rng.random_range(0..8),
        _ => {
            let word = words[rng.random_range(0..words.len())].to_be_bytes();
            bytes
                .iter_mut()
                .skip(at.max(12) & !3)
                .zip(word)
                .for_each(|(place, byte)| *place = byte);
        }
    }
    frame.seal();
}
