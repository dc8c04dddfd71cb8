//! A peer that is dead is given up in time and for a true reason, and one that is only slow is not.

use std::time::Duration;

use keyway::iwarp::{Config, Ended};
use keyway::state::Up;
use keyway::{Access, CloseReason, Conn, Depths, Disconnect, Event, Inline, Work};

use crate::script::*;
use crate::support::{KEEPS_NOTHING, RING, Side, config, zeros};

const STEP: Duration = Duration::from_millis(500);
const STEPS_PER_S: u32 = 2;

/// A connection that has been open and idle for this many seconds, to a peer whose TCP is alive.
fn idle_for(seconds: u32) -> (Side, Conn<Up>) {
    let (mut side, conn) = connected_on(RING, Config::DEFAULT, Depths::both(1));
    assert_eq!(end_within(&mut side, seconds, |side| drop(side.said())), None);
    (side, conn)
}

/// Lets the `peer` act twice a second. Returns the second in which the connection ended, and why.
fn end_within(
    side: &mut Side,
    seconds: u32,
    mut peer: impl FnMut(&mut Side),
) -> Option<(u32, CloseReason)> {
    (1..=seconds * STEPS_PER_S).find_map(|step| {
        peer(side);
        side.pass(STEP);
        side.events().into_iter().find_map(|event| match event {
            Event::Closed(_, reason) => Some((step / STEPS_PER_S, reason)),
            _ => None,
        })
    })
}

#[track_caller]
fn is_given_up(side: &mut Side, reason: CloseReason, peer: impl FnMut(&mut Side)) {
    let end = end_within(side, 60, peer);
    assert!(matches!(end, Some((25..=28, found)) if found == reason), "{end:?}");
    assert_eq!(side.sockets(), 0);
}

#[test]
fn a_peer_that_takes_nothing_is_given_up_within_30_seconds_whatever_it_owes() {
    for (idle, kind) in
        [0, 7, 14, 16, 31].into_iter().flat_map(|idle| [0, 1, 2].map(|it| (idle, it)))
    {
        let (mut side, conn) = idle_for(idle);
        let from = side.grant(zeros(8), Access::READ).remote();
        match kind {
            0 => side.nic.post(conn.qp(), Work::send(zeros(8))).unwrap(),
            1 => side.nic.post(conn.qp(), Work::read(zeros(8), SINK)).unwrap(),
            _ => side.hear(&fpdu(&read(1, from, 8))),
        }
        is_given_up(&mut side, CloseReason::Unreachable, Side::run);
        assert_eq!(side.done().len(), usize::from(kind != 2));
        let conn = side.nic.close(conn).unwrap();
        assert_eq!(side.nic.disconnect_status(&conn), Ok(Disconnect::Unanswered));
    }
}

#[test]
fn a_tcp_that_reports_no_acknowledgements_shows_a_dead_peer_by_its_lack_of_room() {
    let (mut side, conn) = connected_on(KEEPS_NOTHING, Config::DEFAULT, Depths::both(1));
    side.socket().window = 1000;
    side.nic.post(conn.qp(), Work::send(zeros(5000))).unwrap();
    is_given_up(&mut side, CloseReason::Unreachable, Side::run);
}

#[test]
fn a_kernel_that_acknowledges_everything_is_no_answer_to_a_read() {
    let (mut side, conn) = idle_for(3);
    side.nic.post(conn.qp(), Work::read(zeros(8), SINK)).unwrap();
    is_given_up(&mut side, CloseReason::Unreachable, |side| {
        side.nic.post(conn.qp(), Work::send(Inline::new(b"heartbeat"))).unwrap();
        side.said();
    });
}

#[test]
fn a_stream_that_stops_inside_a_message_is_given_up() {
    let mut damaged = fpdu(&send(1, b"message"));
    damaged[0] ^= 0x10;
    // After a damaged length, whatever else the peer sends looks like more of the same FPDU.
    let probe = fpdu(&tagged(0, SINK, &[]));
    for (start, more) in
        [(damaged, probe), (vec![0], vec![]), (fpdu(&unfinished(send(1, b"x"))), vec![])]
    {
        let (mut side, conn) = idle_for(3);
        side.nic.post(conn.qp(), Work::recv(zeros(8))).unwrap();
        side.hear(&start);
        is_given_up(&mut side, CloseReason::Stalled, |side| side.hear(&more));
    }
}

#[test]
fn a_peer_that_is_slow_but_makes_progress_is_kept() {
    let (mut side, conn) = idle_for(0);
    side.nic.post(conn.qp(), Work::write(zeros(100), SINK)).unwrap();
    side.nic.post(conn.qp(), Work::read(zeros(8), SINK)).unwrap();
    side.run();
    // It takes a few bytes every 24 s, and then answers the READ as slowly.
    while !side.socket().outbox.is_empty() {
        assert_eq!(end_within(&mut side, 24, Side::run), None);
        let left = side.socket().outbox.len().saturating_sub(20);
        side.socket().outbox.truncate(left);
    }
    for offset in 0..8 {
        assert_eq!(end_within(&mut side, 24, Side::run), None);
        let segment = tagged(2, SINK.plus(offset), b"x");
        side.hear(&fpdu(&if offset == 7 { segment } else { unfinished(segment) }));
    }
    assert!(matches!(&side.done()[..], [write, read] if write.result.and(read.result).is_ok()));
}

#[test]
fn a_peer_whose_window_is_closed_is_kept_while_it_sends() {
    let (mut side, conn) = idle_for(0);
    side.nic.post(conn.qp(), Work::send(zeros(8))).unwrap();
    assert_eq!(end_within(&mut side, 100, |side| side.hear(&fpdu(&tagged(0, SINK, &[])))), None);
}

#[test]
fn a_pause_on_this_side_is_not_blamed_on_the_peer() {
    let (mut side, conn) = idle_for(3);
    side.nic.post(conn.qp(), Work::read(zeros(1), SINK)).unwrap();
    assert_eq!(end_within(&mut side, 10, |side| drop(side.said())), None);
    side.pass(Duration::from_secs(3600));
    side.hear(&fpdu(&tagged(2, SINK, b"x")));
    assert!(side.done()[0].result.is_ok());
}

#[test]
fn an_idle_peer_is_probed_with_an_empty_write_unless_that_is_turned_off() {
    for (keepalive, probes) in [(Config::DEFAULT.keepalive, 1), (None, 0)] {
        let config = config(|it| it.keepalive = keepalive);
        let (mut side, _conn) = connected_on(RING, config, Depths::both(1));
        assert_eq!(end_within(&mut side, 14, |side| assert_eq!(side.said(), b"")), None);
        assert_eq!(end_within(&mut side, 16, Side::run), None);
        assert_eq!(segments(&side.said()), vec![tagged(0, SINK, &[]); probes]);
        assert_eq!((side.done().len(), side.nic.deadline().is_some()), (0, probes != 0));
    }
}

#[test]
fn an_idle_peer_that_vanishes_is_given_up_within_a_minute() {
    for idle in 0..40 {
        let (mut side, _conn) = idle_for(idle);
        side.hear(&fpdu(&tagged(0, SINK, &[])));
        let end = end_within(&mut side, 59, Side::run);
        assert!(matches!(end, Some((25.., CloseReason::Unreachable))), "{idle}: {end:?}");
    }
}

#[test]
fn a_server_that_may_not_speak_first_keeps_its_work_but_still_notices_a_dead_client() {
    let mut side = Side::on_tcp(RING, Config::DEFAULT);
    let request = side.called(&frame(REQUEST, 0, 1, &[])).unwrap();
    let conn = side.accept(request, Depths::both(1));
    side.said();
    let conn = side.up(conn);
    side.nic.post(conn.qp(), Work::send(zeros(8))).unwrap();
    let mut said = Vec::new();
    assert_eq!(end_within(&mut side, 100, |side| said.extend(side.said())), None);
    assert!(segments(&said).iter().all(|segment| *segment == tagged(0, SINK, &[])));
    assert!(matches!(end_within(&mut side, 59, Side::run), Some((_, CloseReason::Unreachable))));
}

#[test]
fn an_icmp_error_that_tcp_reports_as_it_times_out_is_no_refusal() {
    for ended in [Ended::Refused, Ended::NoRoute] {
        let (mut side, conn) = idle_for(0);
        side.hear_end(ended);
        assert_eq!(side.nic.close(conn).unwrap().reason(), CloseReason::Unreachable);
    }
}

#[test]
fn a_disconnect_that_times_out_is_not_a_clean_one() {
    for (ended, status) in [
        (Some(Ended::Closed), Disconnect::Clean),
        (Some(Ended::Unreachable), Disconnect::Unanswered),
        (None, Disconnect::Unanswered),
    ] {
        let (mut side, conn) = idle_for(0);
        let conn = side.nic.close(conn).unwrap();
        side.run();
        assert_eq!(side.nic.disconnect_status(&conn), Ok(Disconnect::Waiting));
        match ended {
            Some(ended) => side.hear_end(ended),
            None => side.pass(Config::DEFAULT.timeout),
        }
        assert_eq!(side.events(), [Event::Releasable(conn.id())]);
        assert_eq!(side.nic.disconnect_status(&conn), Ok(status));
    }
}
