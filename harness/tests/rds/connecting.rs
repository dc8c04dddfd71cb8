//! Versions, types of service, crossed requests and redials.

use std::time::Duration;

use keyway::rds::{Message, Reason, Version};
use keyway::wire::cm;
use keyway::wire::rds::listening_port;
use keyway::{CloseReason, Dial, Instant, Offer, RejectReason};
use keyway_harness::sim::{Faults, Frame, Verdict};

use crate::raw;
use crate::world::{A, B, PORT, World, ipv4, zeros};

fn request(frame: &Frame) -> Option<cm::Req> {
    if let (_, cm::Message::Req(req)) = frame.cm()? { Some(*req) } else { None }
}

#[test]
fn any_two_versions_meet_at_the_older() {
    let versions = [Version::V3_1, Version::V4_0, Version::V4_1];
    for newest in versions.into_iter().flat_map(|one| versions.map(|other| [one, other])) {
        let mut world = World::pair(1, |node, setup| setup.config.version = newest[node]);
        world.deliver(A, b"hello");
        let agreed = [(0, newest[A].min(newest[B]))];
        assert_eq!([&world[A].ups, &world[B].ups], [&agreed; 2]);
        let fell_back = newest[B] == Version::V3_1 && newest[A] != Version::V3_1;
        assert_eq!(world[A].downs, Vec::from_iter(fell_back.then_some(Reason::Incompatible)));
    }
}

#[test]
fn each_type_of_service_has_a_connection_with_its_own_marking() {
    let mut world = World::pair(1, |_, _| ());
    let requests = world.record(request);
    for tos in [0, 0xb8, 0, 0xb8] {
        world.send(A, Message::new(zeros(1)).tos(tos));
    }
    world.settle();
    let marks = |req: &cm::Req| {
        (req.private_data[12], req.path.traffic_class, req.path.service_level.get())
    };
    let asked: Vec<_> = requests.try_iter().map(|(_, req)| marks(&req)).collect();
    assert_eq!(asked, [(0, 0, 0), (0xb8, 0xb8, 8)]);
    assert_eq!(world[B].ups, [(0, Version::V4_1), (0xb8, Version::V4_1)]);
}

#[test]
fn crossed_requests_end_in_one_connection() {
    for seed in 0..40 {
        let mut world = World::pair(seed, |_, _| ());
        world.net.faults = if seed == 0 { Faults::NONE } else { Faults::HOSTILE };
        world.send(A, zeros(1));
        world.send(B, zeros(2));
        assert_eq!((world.receive(B).len(), world.receive(A).len()), (1, 2));
        world.settle();
        assert_eq!((world[A].take(), world[B].take()), (None, None));
        if seed == 0 {
            assert_eq!(world[A].rds.counters().rejections, 1);
            assert_eq!((world[A].ups.len(), world[B].ups.len()), (1, 1));
        }
    }
}

#[test]
fn redials_back_off_to_a_second_and_succeed_when_the_peer_starts() {
    let (mut world, host) = raw::world(|_| ());
    let requests = world.record(request);
    world.send_to(A, (ipv4(B), PORT).into(), zeros(7)).unwrap();
    world.run_for(Duration::from_secs(20));

    let times: Vec<_> = requests.try_iter().map(|(time, _)| time).collect();
    let round_trip = Duration::from_micros(50);
    for (attempt, pair) in times.windows(2).enumerate() {
        let ceiling = Duration::from_millis(((1u64 << attempt.min(11)) / 2).min(1000));
        assert!(pair[1].since(pair[0]) <= ceiling + round_trip, "attempt {attempt}");
    }
    assert!((30..80).contains(&times.len()), "{} attempts", times.len());

    world.add_on(host, crate::world::Setup::at(ipv4(B)));
    assert_eq!(world.receive(B).len(), 7);
}

#[test]
fn messages_fail_with_the_last_reason_when_patience_runs_out() {
    let (mut world, _) = raw::world(|setup| setup.config.patience = Some(Duration::from_secs(3)));
    world.send_to(A, (ipv4(B), PORT).into(), zeros(7)).unwrap();
    let (message, result) = world.until(|world| world[A].sent.pop());
    let reason = CloseReason::Rejected { reason: RejectReason::NO_LISTENER, depths: None };
    assert_eq!((message.buffer.len(), result), (7, Err(Reason::Closed(reason))));
    assert_eq!(world.net.now(), Instant::ZERO + Duration::from_secs(3));
    assert_eq!(world[A].rds.deadline(), None);
}

#[test]
fn connections_that_come_up_and_die_unheard_do_not_shorten_the_waits() {
    let (mut world, host) = raw::world(|_| ());
    let listener = world.net[host].listen((ipv4(B), listening_port(ipv4(B))).into()).unwrap();
    world.send_to(A, (ipv4(B), PORT).into(), zeros(1)).unwrap();
    for _ in 0..12 {
        let request = world.until(|world| world.net[host].incoming(&listener));
        let (qp, hello) = (raw::queue_pair(&mut world, host), raw::hello(4, 1, 3));
        let offer = Offer::DEFAULT.private_data(&hello);
        let conn = world.net[host].accept(request, qp, &offer).unwrap();
        world.until(|world| world[A].ups.pop());
        world.net[host].discard(conn).unwrap();
    }
    assert!(world.net.now().since(Instant::ZERO) > Duration::from_millis(100));
}

#[test]
fn a_request_from_the_address_of_a_live_peer_leaves_its_connection_alone() {
    let mut world = World::pair(1, |_, _| ());
    world.deliver(B, b"before");
    let host = world[B].host;
    let (refusal, _) = raw::dial(&mut world, host, &raw::hello(4, 1, 3));
    assert!(matches!(refusal, Err(CloseReason::Rejected { .. })), "{refusal:?}");
    world.run_for(Duration::from_secs(10));
    world.deliver(B, b"after");
    assert_eq!((world[A].ups.len(), &world[A].downs[..]), (1, &[][..]));
}

#[test]
fn a_peer_that_has_gone_is_replaced_even_if_its_queue_pair_would_go_on_trying() {
    let (mut world, host) = raw::world(|_| ());
    let (qp, hello) = (raw::queue_pair(&mut world, host), raw::hello(3, 1, 3));
    let mut patient = Dial::new(Offer::DEFAULT.private_data(&hello));
    patient.packet_lifetime = Duration::from_secs(2);
    let to = (ipv4(A), listening_port(ipv4(A))).into();
    let _old = world.net[host].connect(qp, to, &patient).unwrap();
    world.until(|world| world[A].ups.pop());
    world.net.tap(|_, frame| if frame.cm().is_some() { Verdict::Pass } else { Verdict::Drop });
    assert!(raw::dial(&mut world, host, &raw::hello(3, 1, 3)).0.is_err());
    world.run_for(Duration::from_secs(2));
    assert_eq!(world[A].downs, [Reason::Replaced]);
    let _new = raw::connect(&mut world, host, &[]);
}
