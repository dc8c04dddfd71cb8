//! Changes to a header, for any protocol.

use std::ops::Range;

use crate::context::{Context, Side};

/// Changes one or two of the `fields` of a message for side `to`, or its length.
/// `donor` is an earlier message, whose numbers may still be live.
pub(crate) fn edit(
    bytes: &mut Vec<u8>,
    fields: Range<usize>,
    (to, donor): (Side, &[u8]),
    cx: &mut Context<'_>,
) {
    for _ in 0..cx.input.pick(&[1, 1, 1, 2]) {
        let offset = cx.input.below(fields.end.min(bytes.len()).saturating_sub(fields.start));
        let (byte, word) = (fields.start + offset, fields.start + (offset & !3));
        let old = bytes.get(byte).copied().unwrap_or(0);
        match cx.input.below(13) {
            0 | 1 => put(bytes, byte, &[cx.input.any()]),
            2 => put(bytes, byte, &[old ^ 1 << cx.input.below(8)]),
            3 | 4 => put(bytes, byte, &[cx.input.near(old.into()) as u8]),
            5 => put(bytes, word, &cx.input.edge().to_be_bytes()),
            6 => put(bytes, word, &cx.input.edge().to_le_bytes()),
            7 => put(bytes, word, &cx.place(to).0.rkey.0.to_be_bytes()),
            8 => {
                let from = if cx.input.flip() { word } else { cx.input.below(donor.len()) & !3 };
                let taken = donor.get(from..).unwrap_or_default();
                put(bytes, word, &taken[..taken.len().min(4 << cx.input.below(4))]);
            }
            9 => {
                let len = cx.input.below(17);
                put(bytes, byte, &Vec::from_iter((0..len).map(|_| cx.input.any())));
            }
            10 | 11 => resize(bytes, cx),
            _ => bytes.resize(fields.start + cx.size().min(4200), 0),
        }
    }
}

/// Makes a message a little shorter or longer.
pub(crate) fn resize(bytes: &mut Vec<u8>, cx: &mut Context<'_>) {
    let change = cx.input.pick(&[-1, -4, 1, 4, -8, -17, -64, 64]);
    bytes.resize(bytes.len().saturating_add_signed(change), 0);
}

/// Writes as much of `new` as fits.
pub(crate) fn put(bytes: &mut [u8], at: usize, new: &[u8]) {
    bytes.iter_mut().skip(at).zip(new).for_each(|(place, &byte)| *place = byte);
}
