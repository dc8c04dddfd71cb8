//! MPA's start-up, and DDP segments.

use keyway::Rkey;
use keyway::iwarp::Ended;
use keyway::wire::iwarp::{
    AtomicRequest, AtomicResponse, Cause, Evidence, Framer, Framing, Message, Place, ReadRequest,
    Segment, Terminate,
};
use keyway::wire::roce::Atomic;

use super::donor;
use crate::context::{Context, Side};
use crate::edit::{edit, put, resize};
use crate::links::mpa::Mpa;
use crate::links::streams::{Kind, Label};
use crate::links::wiretap::Packet;

const ENDS: [Ended; 4] = [Ended::Closed, Ended::Refused, Ended::Unreachable, Ended::Reset];

pub(crate) fn tamper(
    packet: &mut Packet<Label>,
    past: &[Packet<Label>],
    cx: &mut Context<'_>,
) -> bool {
    let (Packet { to, label, bytes }, donor) = (packet, donor(past, cx));
    match (label.kind, cx.input.below(16)) {
        (Kind::Open, _) | (Kind::Startup, 2..5) => {
            label.kind = Kind::Open;
            bytes.truncate(cx.input.pick(&[0, 0, 19, usize::MAX]));
        }
        (_, 0) | (Kind::End(_), _) => label.kind = Kind::End(cx.input.pick(&ENDS)),
        (Kind::Startup, 1) => edit(bytes, 0..20, (*to, donor), cx),
        (Kind::Startup, _) => {
            edit(bytes, 16..24, (*to, donor), cx);
            let len = bytes.len().saturating_sub(20) as u16;
            put(bytes, 18, &len.to_be_bytes());
        }
        (_, 1) => label.kind = Kind::Damaged(cx.input.below(600)),
        (_, 2 | 3) => edit(bytes, 0..2, (*to, donor), cx),
        (_, 4 | 5) => resize(bytes, cx),
        (_, 6..=9) => edit(bytes, 2..70, (*to, donor), cx),
        _ => *bytes = forge(*to, [bytes, donor], cx),
    }
    true
}

/// Any segment, with about the MSN, the offset or the key of one of `sources`.
fn forge(to: Side, sources: [&[u8]; 2], cx: &mut Context<'_>) -> Vec<u8> {
    let ((at, len), input) = (cx.place(to), &mut cx.input);
    let source = input.pick(&sources);
    let word = |at| {
        source.get(at..).and_then(<[u8]>::first_chunk).map_or(1, |&word| u32::from_be_bytes(word))
    };
    let (place, solicited) = (Place::new(at.rkey, at.address), input.flip());
    // Where a READ request wants its answer, or where an answer went.
    let start = input.pick(&[18, 2]);
    let sink = Place::new(Rkey(word(start)), word(start + 8).into());
    let evidence = Evidence::default();
    let (message, len) = match input.below(8) {
        0 => (Message::Write(place), len),
        1 => (Message::ReadResponse(sink), input.pick(&[len, word(30) as usize % 4096])),
        2 => {
            let (offset, invalidate) =
                (input.pick(&[0, word(14)]), input.one_in(2).then_some(at.rkey));
            (Message::Send { offset, invalidate, solicited }, len)
        }
        3 => {
            (Message::ReadRequest(ReadRequest { sink, len: (len as u32).into(), source: place }), 0)
        }
        4 => (Message::Immediate { data: input.edge().into(), solicited }, 0),
        5 => (Message::AtomicRequest(AtomicRequest::new(1, place, Atomic::FetchAdd(1))), 0),
        6 => {
            (Message::AtomicResponse(AtomicResponse { id: word(22).into(), original: 1.into() }), 0)
        }
        _ => (Message::Terminate(Terminate::new(Cause(input.any()), &evidence).0), 0),
    };
    let msn = if input.flip() { input.near(word(10)) } else { input.below(4) as u32 };
    let (segment, mut fpdu) = (Segment { msn, last: !input.one_in(4), message }, Vec::new());
    let mut framer = Framer::new(Framing { crc: None, markers: false });
    framer.write(&segment, &vec![b'!'; len], &mut |bytes| fpdu.extend_from_slice(bytes));
    Mpa::default().unframe(&mut &fpdu[..])
}
