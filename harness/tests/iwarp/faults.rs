//! Every fault in an open stream gets the right Terminate, and a flush that returns every buffer.

use keyway::iwarp::{Cause, Config, Ended};
use keyway::{
    Access, CloseReason, Depths, Event, Failure, Offer, QpConfig, Remote, Rkey, Work, WorkKind,
};

use crate::script::*;
use crate::support::{Side, config, pattern, zeros};

/// A payload that is placed as it arrives, because neither the TCP nor the engine has room for it.
const TOO_LONG_TO_HOLD: usize = 10_000;

/// The regions of eight bytes that the engine has granted.
struct Places {
    writable: Remote,
    readable: Remote,
    foreign: Remote,
    unknown: Remote,
}

type Make = fn(&Places) -> Vec<u8>;

/// Sends the engine, which has one receive and one READ of eight bytes posted, the FPDU that `make`
/// builds. Returns that, the Terminate, the failure, and what the READ and the receive ended with.
fn provoke(
    config: Config,
    make: impl Fn(&Places) -> Vec<u8>,
) -> (Vec<u8>, Vec<u8>, Failure, [Failure; 2]) {
    let (mut side, conn) = connected(config, Depths::both(1));
    let other = side.nic.create_pd().unwrap();
    let grants = [
        side.grant(zeros(8), Access::WRITE | Access::ATOMIC),
        side.grant(zeros(8), Access::READ),
        side.nic.grant(&other, zeros(8), Access::ALL).unwrap(),
    ];
    let [writable, readable, foreign] = grants.each_ref().map(|grant| grant.remote());
    let unknown = Remote { rkey: Rkey(writable.rkey.0 ^ 1 << 31), ..writable };
    side.nic.post(conn.qp(), Work::recv(zeros(8))).unwrap();
    side.nic.post(conn.qp(), Work::read(zeros(8), SINK)).unwrap();
    side.said();

    let bytes = make(&Places { writable, readable, foreign, unknown });
    // What follows a fault must not be acted on.
    side.hear(&[bytes.clone(), fpdu(&tagged(0, writable, b"too late"))].concat());
    let [terminate] = segments(&side.said()).try_into().unwrap();
    assert!(side.socket().is_finished);
    let [Event::Failed(_, failure), Event::Closed(_, reason)] = side.events()[..] else { panic!() };
    assert_eq!(reason, CloseReason::Failed(failure));
    let mut done = side.done();
    done.sort_by_key(|done| done.kind == WorkKind::Recv);
    let results = [done[0].result.unwrap_err(), done[1].result.unwrap_err()];
    assert_eq!(done.into_iter().flat_map(|done| done.buffers).count(), 2);
    assert!(grants.into_iter().all(|grant| side.nic.revoke(grant).unwrap() == zeros(8)));
    side.hear_end(Ended::Closed);
    assert_eq!((side.events(), side.sockets()), (vec![Event::Releasable(conn.id())], 0));
    (bytes, terminate, failure, results)
}

fn with(mut segment: Vec<u8>, index: usize, byte: u8) -> Vec<u8> {
    segment[index] = byte;
    segment
}

#[test]
fn each_bad_segment_gets_its_own_terminate_which_quotes_it() {
    // The cause, the bytes of the segment that the Terminate quotes, and the segment.
    let table: [(u16, usize, Make); 27] = [
        (0x1100, 14, |at| tagged(0, at.unknown, b"x")),
        (0x1101, 14, |at| tagged(0, at.writable.plus(1), b"too long")),
        (0x1102, 14, |at| tagged(0, at.foreign, b"x")),
        (0x1103, 14, |at| tagged(0, at.writable.plus(u64::MAX), b"xy")),
        (0x0102, 14, |at| tagged(0, at.readable, b"x")),
        (0x1104, 14, |at| with(tagged(0, at.writable, b"x"), 0, 0xC2)),
        (0x0205, 14, |at| with(tagged(0, at.writable, b"x"), 1, 0x80)),
        (0x0206, 14, |at| tagged(3, at.writable, b"x")),
        (0x0100, 46, |at| read(1, at.unknown, 1)),
        (0x0101, 46, |at| read(1, at.readable, 9)),
        (0x0102, 46, |at| read(1, at.writable, 1)),
        (0x0103, 46, |at| read(1, at.foreign, 1)),
        (0x0104, 46, |at| read(1, at.readable.plus(u64::MAX), 2)),
        (0x1203, 18, |at| read(2, at.readable, 1)),
        (0x1205, 18, |at| [read(1, at.readable, 1), vec![0]].concat()),
        (0x0207, 18, |at| read(1, at.readable, 1)[..45].into()),
        (0x1203, 18, |_| send(0, b"x")),
        (0x1203, 18, |_| send(2, &[])),
        (0x1204, 18, |_| untagged(3, [0, 0, 1, 1], b"x")),
        (0x1201, 18, |_| untagged(3, [0, 1, 1, 0], b"x")),
        (0x1206, 18, |_| with(send(1, b"x"), 0, 0x40)),
        (0x0206, 18, |_| untagged(15, [0, 0, 1, 0], b"x")),
        (0x0102, 18, |at| fetch_add(1, at.readable, 1)),
        (0x0207, 18, |at| fetch_add(1, at.writable.plus(1), 1)),
        (0x0206, 18, |at| with(fetch_add(1, at.writable, 1), 21, 1)),
        (0x0207, 0, |_| send(1, &[])[..17].into()),
        (0x0207, 0, |_| vec![]),
    ];
    for (cause, quoted, make) in table {
        let extended = config(|config| config.extensions = true);
        let (sent, answer, failure, results) = provoke(extended, |at| fpdu(&make(at)));
        let rest = match quoted {
            0 => vec![0, 0],
            _ => [&[if quoted == 46 { 0xE0 } else { 0xC0 }, 0], &sent[..2 + quoted]].concat(),
        };
        assert_eq!(answer, terminate(cause, &rest), "{cause:#06x}");
        let expected = match cause {
            0x0100..=0x0104 | 0x1100..=0x1103 => Failure::AccessViolation,
            0x1205 => Failure::MessageTooLong,
            _ => Failure::Protocol(Cause(cause)),
        };
        assert_eq!((failure, results), (expected, [Failure::Flushed; 2]), "{cause:#06x}");
    }
}

#[test]
fn a_fault_is_given_to_the_request_that_it_spoils() {
    use Failure::{AccessViolation, BadResponse, Flushed, MessageTooLong};
    let table: [(u16, [Failure; 2], Make); 7] = [
        (0x1205, [Flushed, MessageTooLong], |_| send(1, b"nine byte")),
        (0x0109, [Flushed, AccessViolation], |at| untagged(4, [at.writable.rkey.0, 0, 1, 0], &[])),
        (0x1100, [BadResponse, Flushed], |at| tagged(2, at.writable, b"12345678")),
        (0x1101, [BadResponse, Flushed], |_| tagged(2, SINK, b"123456789")),
        (0x1101, [BadResponse, Flushed], |_| tagged(2, SINK.plus(1), b"1234567")),
        (0x0207, [BadResponse, Flushed], |_| tagged(2, SINK, b"short")),
        (0x0206, [BadResponse, Flushed], |_| untagged(11, [0, 3, 1, 0], &[0; 12])),
    ];
    for (cause, expected, make) in table {
        let (_, answer, _, results) = provoke(Config::DEFAULT, |at| fpdu(&make(at)));
        assert_eq!((&answer[18..20], results), (&cause.to_be_bytes()[..], expected));
    }
}

#[test]
fn the_extensions_are_unknown_opcodes_until_turned_on() {
    let (_, atomic, ..) = provoke(Config::DEFAULT, |at| fpdu(&fetch_add(1, at.writable, 1)));
    let (_, immediate, ..) =
        provoke(Config::DEFAULT, |_| fpdu(&untagged(8, [0, 0, 1, 0], &[0; 8])));
    assert_eq!([&atomic[18..20], &immediate[18..20]], [[2, 6]; 2]);
}

#[test]
fn a_bad_crc_completes_nothing_and_outranks_what_it_spoiled() {
    let table: [Make; 4] = [
        |_| send(1, b"message"),
        |_| tagged(2, SINK, b"response"),
        |at| fetch_add(1, at.writable, 1),
        |at| tagged(0, at.unknown, b"x"),
    ];
    for make in table {
        let (_, answer, failure, results) = provoke(config(|it| it.extensions = true), |at| {
            let mut bytes = fpdu(&make(at));
            *bytes.last_mut().unwrap() ^= 1;
            bytes
        });
        assert_eq!(answer, terminate(0x2002, &[0, 0]));
        assert_eq!((failure, results), (Failure::Protocol(Cause::CRC), [Failure::Flushed; 2]));
    }
}

#[test]
fn a_marker_that_points_elsewhere_is_terminated() {
    let (mut side, conn) =
        connected(config(|it| (it.markers, it.crc) = (true, false)), Depths::both(1));
    side.hear(&[vec![0, 0, 0, 4], fpdu(&tagged(0, SINK, &[]))].concat());
    assert_eq!(side.said()[20..22], [0x20, 3]);
    assert_eq!(side.events()[0], Event::Failed(conn.id(), Failure::Protocol(Cause::MARKER)));
}

#[test]
fn a_send_that_began_with_no_receive_is_not_saved_by_a_late_one() {
    let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
    let bytes = fpdu(&send(1, &[0; TOO_LONG_TO_HOLD]));
    side.hear(&bytes[..22]);
    side.nic.post(conn.qp(), Work::recv(zeros(TOO_LONG_TO_HOLD))).unwrap();
    side.hear(&bytes[22..]);
    assert_eq!(segments(&side.said())[0][18..20], [0x12, 2]);
    assert_eq!(side.done()[0].result, Err(Failure::Flushed));
}

#[test]
fn a_terminate_is_reported_and_never_answered() {
    let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
    side.nic.post(conn.qp(), Work::recv(zeros(8))).unwrap();
    side.hear(&fpdu(&terminate(0x1202, &[0xC0; 22])));
    assert_eq!(side.events()[0], Event::Failed(conn.id(), Failure::Terminated(Cause::NO_RECEIVE)));
    assert_eq!((side.said(), side.done().len()), (vec![], 1));
    assert!(side.socket().is_finished);
}

#[test]
fn a_terminate_waits_for_room() {
    let (mut side, _conn) = connected(Config::DEFAULT, Depths::both(1));
    side.socket().window = 0;
    side.hear(&fpdu(&send(1, &[])));
    assert!(!side.socket().is_finished);
    side.socket().window = 200;
    assert_eq!(segments(&side.said())[0][18..20], [0x12, 2]);
}

#[test]
fn a_stream_that_ends_inside_an_fpdu_completes_nothing() {
    let bytes = fpdu(&send(1, b"partial"));
    for (len, ended) in (0..bytes.len()).zip([Ended::Closed, Ended::Unreachable].iter().cycle()) {
        let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
        side.nic.post(conn.qp(), Work::recv(zeros(8))).unwrap();
        side.hear(&bytes[..len]);
        side.hear_end(*ended);
        assert_eq!(side.done()[0].result, Err(Failure::Flushed));
        let reason = match (ended, len) {
            (Ended::Closed, 0) => CloseReason::Peer,
            (Ended::Closed, _) => CloseReason::Aborted,
            _ => CloseReason::Unreachable,
        };
        assert_eq!(side.nic.close(conn).unwrap().reason(), reason);
    }
}

#[test]
fn a_revoke_holds_in_the_middle_of_a_write_and_of_an_answer() {
    let (mut side, _conn) = connected(Config::DEFAULT, Depths::both(1));
    let grant = side.grant(zeros(TOO_LONG_TO_HOLD), Access::WRITE);
    let bytes = fpdu(&tagged(0, grant.remote(), &[7; TOO_LONG_TO_HOLD]));
    side.hear(&bytes[..18]);
    assert_eq!(side.nic.revoke(grant).unwrap()[..4], [7, 7, 0, 0]);
    side.hear(&bytes[18..]);
    assert_eq!(segments(&side.said())[0][18..20], [0x11, 0]);

    let (mut side, _conn) = connected(Config::DEFAULT, Depths::both(1));
    let grant = side.grant(pattern(0, 1000), Access::READ);
    side.socket().window = 600;
    side.hear(&fpdu(&read(1, grant.remote(), 1000)));
    side.nic.revoke(grant).unwrap();
    assert_eq!(segments(&side.said())[0][14..], *pattern(0, 580));
    assert_eq!(segments(&side.said()), [terminate(0x0100, &[0, 0])]);
}

#[test]
fn a_right_is_needed_on_the_queue_pair_as_well_as_the_region() {
    type Make = fn(Remote) -> Vec<u8>;
    let table: [(Access, Make); 3] = [
        (Access::READ | Access::ATOMIC, |at| tagged(0, at, b"x")),
        (Access::WRITE | Access::ATOMIC, |at| read(1, at, 1)),
        (Access::READ | Access::WRITE, |at| fetch_add(1, at, 1)),
    ];
    for (rights, make) in table {
        let mut side = Side::new(config(|it| it.extensions = true));
        let grant = side.grant(zeros(8), Access::ALL);
        let request = side.called(&enhanced(REQUEST, 0, 1, 1)).unwrap();
        let qp = side.nic.open(&QpConfig::new(&side.pd, &side.cq), rights).unwrap();
        let _conn = side.nic.accept(request, qp, &Offer::DEFAULT).unwrap();
        side.said();
        side.hear(&fpdu(&make(grant.remote())));
        assert_eq!(segments(&side.said())[0][18..20], [1, 2]);
        assert_eq!(side.nic.revoke(grant).unwrap(), zeros(8));
    }
}

#[test]
fn a_segment_that_would_overrun_its_receive_writes_nothing() {
    let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
    side.nic.post(conn.qp(), Work::recv(zeros(2))).unwrap();
    side.hear(&fpdu(&send(1, b"abc")));
    assert_eq!(side.done().remove(0).into_buffer(), Some(zeros(2)));
}
