//! A loop that sleeps until the engine's deadline misses nothing, in whatever order its lines come.

use keyway::iwarp::{Config, Ended};
use keyway::{Depths, Work};

use crate::script::*;
use crate::support::{Side, config, zeros};

/// Polls once and then runs, for as long as the deadline says so. Returns how much `poll` has found.
fn found_before_sleeping(side: &mut Side, mut poll: impl FnMut(&mut Side) -> bool) -> usize {
    side.nic.wake_all();
    let mut found = 0;
    for _ in 0..20 {
        found += usize::from(poll(side));
        side.nic.run(side.now);
        if side.nic.deadline().is_none_or(|deadline| deadline > side.now) {
            return found;
        }
    }
    panic!("it never sleeps");
}

#[test]
fn completions_and_events_are_polled_before_a_sleep() {
    let (mut side, conn) = connected(config(|it| it.keepalive = None), Depths::both(1));
    (0..6).for_each(|_| side.nic.post(conn.qp(), Work::send(zeros(8))).unwrap());
    assert_eq!(found_before_sleeping(&mut side, |it| it.nic.poll(&it.cq).is_some()), 6);
    side.socket().ended = Some(Ended::Closed);
    assert_eq!(found_before_sleeping(&mut side, |it| it.nic.poll_event(&it.cq).is_some()), 2);
}

#[test]
fn requests_are_polled_before_a_sleep_but_one_that_is_left_keeps_no_loop_awake() {
    let mut side = Side::new(Config::DEFAULT);
    (0..2).for_each(|_| side.call(&frame(REQUEST, 0, 1, &[])));
    assert_eq!(found_before_sleeping(&mut side, |it| it.nic.incoming(&it.listener).is_some()), 2);

    side.call(&frame(REQUEST, 0, 1, &[]));
    found_before_sleeping(&mut side, |side| {
        side.nic.wake_all();
        false
    });
    assert!(side.nic.incoming(&side.listener).is_some());
}
