//! Start-up and close, with peers that are old, slow or wrong.

use std::time::Duration;

use keyway::iwarp::{Cause, Config, Ended, Revision, RtrKinds};
use keyway::{
    Access, CloseReason, Depths, Error, Event, Failure, Inline, Offer, RejectReason, Rkey, Step,
    Work,
};

use crate::script::*;
use crate::support::{HANDSHAKES, Side, config, zeros};

const TIMEOUT: Duration = Config::DEFAULT.timeout;
const TICK: Duration = Duration::from_nanos(1);

#[test]
fn an_initiator_falls_back_once_with_its_private_data() {
    let mut side = Side::new(Config::DEFAULT);
    let conn = side.dial(Offer::DEFAULT.private_data(b"hi"));
    assert_eq!(side.said(), frame(REQUEST, CRC | 0x10, 2, b"\xC0\x10\xC0\x10hi"));
    side.hear_end(Ended::Closed);
    assert_eq!(side.said(), frame(REQUEST, CRC, 1, b"hi"));
    side.hear_end(Ended::Closed);
    let expected = CloseReason::Rejected { reason: RejectReason::UNSUPPORTED, depths: None };
    assert_eq!((side.down(conn).reason(), side.sockets()), (expected, 0));
}

#[test]
fn data_right_behind_the_reply_is_received() {
    let mut side = Side::new(Config::DEFAULT);
    let conn = side.dial(Offer::DEFAULT);
    side.nic.post(conn.qp(), Work::recv(zeros(5))).unwrap();
    side.said();
    side.hear(&[frame(REPLY, 0, 1, &[9; 512]), fpdu(&send(1, b"early"))].concat());
    let step = side.nic.advance_with(conn, |data| assert_eq!(data, [9; 512]));
    assert!(matches!(step, Step::Up(_)));
    assert_eq!(*side.done().remove(0).into_buffer().unwrap(), *b"early");
}

#[test]
fn a_responder_does_not_speak_first() {
    let mut side = Side::new(Config::DEFAULT);
    let request = side.called(&frame(REQUEST, 0x0F, 1, &[])).unwrap();
    let conn = side.accept(request, Depths::both(1));
    assert_eq!(side.said(), frame(REPLY, CRC, 1, &[]));
    let conn = side.up(conn);
    side.nic.post(conn.qp(), Work::send(Inline::new(b"first"))).unwrap();
    assert_eq!(side.said(), b"");
    side.hear(&fpdu(&tagged(0, SINK, &[])));
    assert_eq!(segments(&side.said()), [send(1, b"first")]);
}

#[test]
fn each_ready_to_receive_message_is_sent_and_taken_unseen() {
    // The flags in the two words; the message; its answer; the MSN of the first real SEND.
    let table = [
        (PEER_TO_PEER, RTR_WRITE, tagged(0, SINK, &[]), vec![], 1),
        (PEER_TO_PEER | RTR_SEND, 0, send(1, &[]), vec![], 2),
        (PEER_TO_PEER, RTR_READ, read(1, SINK, 0), vec![tagged(2, SINK, &[])], 1),
    ];
    for (first, second, rtr, answers, msn) in table {
        let reply = enhanced(REPLY, CRC, first | 1, second | 1);
        let mut server = Side::new(Config::DEFAULT);
        let request = server.called(&enhanced(REQUEST, 0, first | 1, second | 1)).unwrap();
        let conn = server.accept(request, Depths::both(1));
        server.nic.post(conn.qp(), Work::recv(zeros(4))).unwrap();
        assert_eq!((server.said(), server.events()), (reply.clone(), vec![]));
        server.hear(&[fpdu(&rtr), fpdu(&send(msn, b"real"))].concat());
        let _conn = server.up(conn);
        assert_eq!(segments(&server.said()), answers);
        assert_eq!(server.done().remove(0).result.unwrap().len, 4);

        let mut client = Side::new(Config::DEFAULT);
        let conn = client.replied(&reply);
        let conn = client.up(conn);
        client.nic.post(conn.qp(), Work::send(Inline::new(b"real"))).unwrap();
        assert_eq!(segments(&client.said()), [rtr, send(msn, b"real")]);
        answers.iter().for_each(|answer| client.hear(&fpdu(answer)));
        assert_eq!((client.done().len(), client.events()), (1, vec![]));
    }
}

#[test]
fn a_silent_server_is_told_once_more_that_the_client_is_ready() {
    let rtr = || tagged(0, SINK, &[]);
    for (flag, is_heard, reminders) in
        [(RTR_WRITE, false, vec![rtr()]), (RTR_WRITE, true, vec![]), (RTR_READ, false, vec![])]
    {
        let mut client = Side::new(config(|it| it.keepalive = None));
        let conn = client.replied(&enhanced(REPLY, CRC, PEER_TO_PEER | 1, flag | 1));
        let _conn = client.up(conn);
        client.said();
        if is_heard {
            client.hear(&fpdu(&rtr()));
        }
        client.pass(TIMEOUT / 16 - TICK);
        assert_eq!(client.said(), b"");
        client.pass(TICK);
        assert_eq!(segments(&std::mem::take(&mut client.socket().outbox)), reminders);
        client.pass(TIMEOUT * 5);
        assert_eq!((client.said(), client.nic.deadline(), client.events()), (vec![], None, vec![]));
    }
}

#[test]
fn a_ready_to_receive_message_that_was_not_agreed_is_terminated() {
    let no_match = CloseReason::Failed(Failure::Protocol(Cause::NO_MATCHING_RTR));
    let only_write =
        config(|it| it.peer_to_peer = Some(RtrKinds { write: true, ..<_>::default() }));
    let mut client = Side::new(only_write);
    let conn = client.replied(&enhanced(REPLY, 0, PEER_TO_PEER, RTR_READ));
    assert_eq!(segments(&client.said()), [terminate(0x2007, &[0, 0])]);
    assert_eq!(client.down(conn).reason(), no_match);

    for wrong in [send(1, &[]), tagged(0, SINK, b"data"), unfinished(tagged(0, SINK, &[]))] {
        let mut server = Side::new(only_write);
        let request = server.called(&enhanced(REQUEST, 0, PEER_TO_PEER | RTR_SEND, 0)).unwrap();
        let conn = server.accept(request, Depths::both(1));
        assert_eq!(server.said(), enhanced(REPLY, CRC, PEER_TO_PEER, RTR_WRITE));
        server.hear(&fpdu(&wrong));
        assert_eq!(segments(&server.said()), [terminate(0x2007, &[0, 0])]);
        assert_eq!(server.down(conn).reason(), no_match);
    }
}

#[test]
fn a_ready_to_receive_message_reaches_no_memory() {
    for kind in [RTR_READ, RTR_WRITE] {
        let mut server = Side::new(Config::DEFAULT);
        let grant = server.grant(zeros(1), Access::ALL);
        let at = grant.remote();
        let greedy = if kind == RTR_READ { read(1, at, 1) } else { tagged(0, at, b"x") };
        let request = server.called(&enhanced(REQUEST, 0, PEER_TO_PEER | 1, kind | 1)).unwrap();
        let _conn = server.accept(request, Depths::both(1));
        server.said();
        server.hear(&fpdu(&greedy));
        assert_eq!(segments(&server.said()), [terminate(0x2007, &[0, 0])]);
        assert_eq!(server.nic.revoke(grant).unwrap(), zeros(1));
    }
}

#[test]
fn a_bad_request_is_closed_and_counted_and_never_shown() {
    let bad = [
        b"GET /".to_vec(),
        frame(REPLY, 0, 1, &[]),
        frame(REQUEST, 0, 0, &[]),
        frame(REQUEST, 0, 3, &[]),
        frame(REQUEST, 0, 1, &[0; 513]),
        frame(REQUEST, 0x10, 2, &[0; 3]),
        [frame(REQUEST, 0, 1, &[]), fpdu(&send(1, &[]))].concat(),
    ];
    let mut side = Side::new(Config::DEFAULT);
    for (bytes, count) in bad.iter().zip(1..) {
        assert!(side.called(bytes).is_none());
        assert_eq!((side.sockets(), side.nic.backend().counters().bad_startups), (0, count));
    }
}

#[test]
fn a_bad_reply_fails_the_connection_and_flushes_it() {
    for bytes in
        [frame(REQUEST, 0, 1, &[]), frame(REPLY, 0, 3, &[]), frame(REPLY, REJECT | 0x10, 2, &[])]
    {
        let mut side = Side::new(Config::DEFAULT);
        let conn = side.dial(Offer::DEFAULT);
        side.nic.post(conn.qp(), Work::recv(zeros(4))).unwrap();
        side.said();
        side.hear(&bytes);
        assert_eq!(
            side.down(conn).reason(),
            CloseReason::Failed(Failure::Protocol(Cause::STARTUP))
        );
        assert_eq!(side.done().remove(0).buffers.count(), 1);
    }
}

#[test]
fn a_peer_that_stalls_is_timed_out_at_every_step() {
    let outlasts_exactly_the_timeout = |side: &mut Side| {
        side.run();
        side.pass(TIMEOUT - TICK);
        assert_eq!(side.sockets(), 1);
        side.pass(TICK);
        assert_eq!((side.sockets(), side.nic.deadline()), (0, None));
    };
    let mut side = Side::new(Config::DEFAULT);
    assert!(side.called(&REQUEST[..9]).is_none());
    outlasts_exactly_the_timeout(&mut side);

    let request = side.called(&enhanced(REQUEST, 0, PEER_TO_PEER, RTR_WRITE)).unwrap();
    side.pass(TIMEOUT * 5);
    let awaiting_rtr = side.accept(request, Depths::both(1));
    outlasts_exactly_the_timeout(&mut side);
    assert_eq!(side.down(awaiting_rtr).reason(), CloseReason::Unreachable);

    let awaiting_reply = side.dial(Offer::DEFAULT);
    outlasts_exactly_the_timeout(&mut side);
    assert_eq!(side.down(awaiting_reply).reason(), CloseReason::Unreachable);

    let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
    side.pass(TIMEOUT * 5);
    let conn = side.nic.close(conn).unwrap();
    let refused = side.nic.release(conn).unwrap_err();
    assert_eq!(refused.why, Error::TimeWait);
    outlasts_exactly_the_timeout(&mut side);
    assert_eq!(side.events(), [Event::Releasable(refused.back.id())]);
    let _qp = side.nic.release(refused.back).unwrap();
}

#[test]
fn each_step_has_the_whole_timeout_however_late_this_side_comes_to_it() {
    let mut side = Side::new(Config::DEFAULT);
    let conn = side.dial(Offer::DEFAULT);
    side.socket().window = 0;
    side.run();
    side.socket().window = 1000;
    side.pass(TIMEOUT * 5);
    side.said();
    side.pass(TIMEOUT - TICK);
    side.hear(&enhanced(REPLY, 0, PEER_TO_PEER, RTR_WRITE));
    let conn = side.up(conn);
    let _closed = side.nic.close(conn).unwrap();
    side.run();
    side.pass(TIMEOUT - TICK);
    assert_eq!(side.sockets(), 1);
}

#[test]
fn each_way_in_which_a_dial_ends_has_its_own_reason() {
    use CloseReason::{Aborted, NoRoute, Unreachable};
    let rejected = |reason| CloseReason::Rejected { reason, depths: None };
    // How long after the Request it ends, if that has gone; how much of a Reply came; the end.
    let table = [
        (None, 0, Ended::Refused, rejected(RejectReason::NO_LISTENER)),
        (None, 0, Ended::NoRoute, NoRoute),
        (None, 0, Ended::Unreachable, Unreachable),
        (None, 0, Ended::Closed, rejected(RejectReason::TIMEOUT)),
        (None, 0, Ended::Reset, Aborted),
        (Some(TICK), 0, Ended::Closed, rejected(RejectReason::UNSUPPORTED)),
        (Some(TICK), 9, Ended::Closed, Aborted),
        (Some(TIMEOUT / 2), 0, Ended::Closed, Aborted),
    ];
    for row @ (after, len, ended, reason) in table {
        let mut side = Side::new(config(|it| it.revision = Revision::Two));
        let conn = side.dial(Offer::DEFAULT);
        if let Some(after) = after {
            side.said();
            side.hear(&REPLY[..len]);
            side.pass(after);
        }
        side.hear_end(ended);
        assert_eq!(side.down(conn).reason(), reason, "{row:?}");
    }
}

#[test]
fn peers_that_stall_make_way_for_those_that_do_not() {
    let mut side = Side::new(Config::DEFAULT);
    (0..HANDSHAKES).for_each(|_| assert!(side.called(b"MPA").is_none()));
    let _outgoing = side.dial(Offer::DEFAULT);
    assert!(side.called(&frame(REQUEST, 0, 1, b"me")).is_none());
    side.pass(TIMEOUT / 16);
    let request = side.nic.incoming(&side.listener).unwrap();
    assert_eq!(side.nic.private_data(&request), b"me");
}

#[test]
fn requests_beyond_the_table_wait_their_turn_in_order() {
    let mut side = Side::new(Config::DEFAULT);
    (0..10).for_each(|number| side.call(&frame(REQUEST, 0, 1, &[number])));
    side.run();
    for number in 0..10 {
        side.pass(TIMEOUT);
        side.pass(TIMEOUT);
        let request = side.nic.incoming(&side.listener).unwrap();
        assert_eq!(side.nic.private_data(&request), [number]);
        side.nic.reject(request, &[]).unwrap();
    }
}

#[test]
fn a_request_that_was_withdrawn_can_still_be_accepted() {
    let mut side = Side::new(Config::DEFAULT);
    let request = side.called(&frame(REQUEST, 0, 1, b"gone")).unwrap();
    side.hear_end(Ended::Closed);
    assert_eq!(side.nic.private_data(&request), b"gone");
    let conn = side.accept(request, Depths::both(1));
    let conn = side.down(conn);
    assert!(matches!(conn.reason(), CloseReason::Rejected { .. }));
    let _qp = side.nic.release(conn).unwrap();
}

#[test]
fn closing_a_port_or_an_acceptance_rejects() {
    let (request, rejection) = (frame(REQUEST, 0, 1, &[]), frame(REPLY, CRC | REJECT, 1, &[]));
    let mut side = Side::new(Config::DEFAULT);
    let asked = side.called(&request).unwrap();
    let conn = side.accept(asked, Depths::both(1));
    side.nic.discard(conn).unwrap();
    assert_eq!(side.said(), rejection);
    side.hear_end(Ended::Closed);

    side.call(&request);
    side.call(&[]);
    side.run();
    let other = side.nic.listen((side.listener.address().ip(), 2).into()).unwrap();
    side.nic.unlisten(std::mem::replace(&mut side.listener, other)).unwrap();
    assert_eq!((side.said(), side.sockets()), (rejection, 1));
}

#[test]
fn the_extensions_are_refused_until_turned_on() {
    let (mut side, conn) = connected(Config::DEFAULT, Depths::both(1));
    let write = Work::write(zeros(0), SINK).immediate(1);
    assert!(matches!(side.nic.post(conn.qp(), write).unwrap_err().why, Error::Unsupported(_)));
    let atomic = Work::fetch_add(SINK, 1);
    assert!(matches!(side.nic.post(conn.qp(), atomic).unwrap_err().why, Error::Unsupported(_)));

    let (mut side, conn) = connected(config(|it| it.extensions = true), Depths::both(1));
    side.nic.post(conn.qp(), Work::write(zeros(1), SINK).immediate(7).solicited()).unwrap();
    side.nic.post(conn.qp(), Work::fetch_add(SINK, 5)).unwrap();
    side.nic.post(conn.qp(), Work::send_and_invalidate(zeros(0), Rkey(9)).solicited()).unwrap();
    let immediate = untagged(9, [0, 0, 1, 0], &[0, 0, 0, 7, 0, 0, 0, 7]);
    let expected =
        [tagged(0, SINK, &[0]), immediate, fetch_add(1, SINK, 5), untagged(6, [9, 0, 2, 0], &[])];
    assert_eq!(segments(&side.said()), expected);
}
