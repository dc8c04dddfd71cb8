//! PUT and GET between two nodes, with the extensions and without.

use std::cell::RefCell;
use std::rc::Rc;

use keyway::lnet::{Bulk, Call, Errno, Failure, FixedTables, Lnet, MAX_TRANSFER, Peer, Put};
use keyway::state::Up;
use keyway::{Error, Limit, Table};
use keyway_harness::sim::Verdict;

use crate::world::{A, B, Buf, Setup, THERE, World, address, nid, pattern, zeros};

const MIB: usize = MAX_TRANSFER as usize;

/// Moves `source` to `sink` by PUT or by GET, and returns the sink and the length that both report.
fn transfer(
    (mut world, [peer, _]): (World, [Peer<Up>; 2]),
    by: Call,
    source: Bulk<Buf>,
    sink: Bulk<Buf>,
) -> (Buf, usize) {
    let (source, sink) = (source.tag(1), sink.tag(2));
    let (nodes, calls) = if by == Call::Put {
        world[A].put(&peer, THERE, source).unwrap();
        let request = world.put_request(B);
        world[B].accept(request, sink).unwrap();
        ([A, B], [Call::Put, Call::Accept])
    } else {
        world[A].get(&peer, THERE, sink).unwrap();
        let request = world.get_request(B);
        world[B].reply(request, source).unwrap();
        ([B, A], [Call::Reply, Call::Get])
    };
    let [source, sink] = nodes.map(|node| world.done(node));
    assert_eq!([source.call, sink.call], calls);
    assert_eq!([sink.peer, source.peer], nodes.map(nid));
    assert_eq!([(source.tag, source.address), (sink.tag, sink.address)], [(1, THERE), (2, THERE)]);
    assert_eq!(source.result, sink.result);
    world.audit();
    (sink.buffer, sink.result.unwrap())
}

fn every_way() -> impl Iterator<Item = (Setup, Call)> {
    [Setup::KEYWAY, Setup::PLAIN].into_iter().flat_map(|s| [(s, Call::Put), (s, Call::Get)])
}

#[test]
fn unequal_totals_truncate_and_both_sides_learn_the_length() {
    let sizes = [0, 1, 3976, 3977, 70_000];
    let pairs = sizes.into_iter().flat_map(|had| sizes.map(|room| (had, room)));
    for (had, room) in pairs.chain([(MIB, MIB), (MIB, MIB + 1)]) {
        for (setup, by) in every_way() {
            let (sink, len) =
                transfer(World::pair(0, setup), by, pattern(had, 0).into(), zeros(room).into());
            assert_eq!(len, had.min(room));
            assert!(*sink == [pattern(len, 0), zeros(room - len)].concat(), "{had} into {room}");
        }
    }
}

#[test]
fn an_exact_get_fails_unless_it_fills_its_sink() {
    for setup in [Setup::KEYWAY, Setup::PLAIN] {
        let (mut world, [peer, _]) = World::pair(0, setup);
        for (had, room) in [(0, 0), (7, 8), (8, 8), (9, 8), (0, 9000), (8999, 9000), (9001, 9000)] {
            world[A].get_exact(&peer, THERE, zeros(room)).unwrap();
            let request = world.get_request(B);
            world[B].reply(request, pattern(had, 0)).unwrap();
            let (done, _) = (world.done(A), world.done(B));
            assert_eq!(done.result, if had < room { Err(Failure::Short) } else { Ok(room) });
            assert!(had < room || done.buffer == pattern(room, 0));
        }
        world.audit();
    }
}

#[test]
fn transfers_around_each_limit_survive_two_percent_loss() {
    for (seed, (setup, by)) in (0..).zip(every_way()) {
        for len in [0, 3976, 3977, MIB - 1, MIB] {
            let (mut world, peers) = World::pair(seed, setup);
            world.net.faults = keyway_harness::sim::Faults::loss(0.02);
            let moved = transfer((world, peers), by, pattern(len, 0).into(), zeros(len).into());
            assert!(moved == (pattern(len, 0), len));
        }
    }
}

#[test]
fn scattered_ranges_are_paired_and_nothing_beside_them_is_touched() {
    for (setup, by) in every_way() {
        for unit in [1, 50] {
            let scale = |(start, end): (usize, usize)| start * unit..end * unit;
            let from = [(700, 800), (5, 5), (100, 600)].map(scale);
            let into = [(500, 900), (1, 2), (2, 40), (300, 400)].map(scale);
            let (source, mut expected) = (pattern(900 * unit, 0), zeros(900 * unit));
            for (from, to) in from.iter().cloned().flatten().zip(into.iter().cloned().flatten()) {
                expected[to] = source[from];
            }
            let source = Bulk::scattered(source, from).unwrap();
            let sink = Bulk::scattered(zeros(900 * unit), into).unwrap();
            assert!(transfer(World::pair(0, setup), by, source, sink) == (expected, 539 * unit));
        }
    }
}

/// The first packet of each message, READ and WRITE that a PUT takes, as the RoCE opcode and then
/// a message's type. Also its time from end to end, in one-way trips.
fn put_on_the_wire(setups: [Setup; 2], source: Bulk<Buf>) -> (Vec<u8>, u128) {
    let mut world = World::new(0, &setups);
    world.net.link.latency = std::time::Duration::from_millis(1);
    let [peer, _] = world.connect(A, B);
    let (seen, started) = (Rc::new(RefCell::new(Vec::new())), world.net.now());
    let log = Rc::clone(&seen);
    world.net.tap(move |_, frame| {
        match frame.bytes[0] {
            SEND => log.borrow_mut().push(frame.bytes[12 + 6]),
            opcode @ (WRITE | READ) => log.borrow_mut().push(opcode),
            _ => {}
        }
        Verdict::Pass
    });
    world[A].put(&peer, THERE, source).unwrap();
    let request = world.put_request(B);
    world[B].accept(request, zeros(4000)).unwrap();
    assert_eq!(world.done(A).result, Ok(4000));
    (seen.take(), world.net.now().since(started).as_millis())
}

const SEND: u8 = 4;
const WRITE: u8 = 10;
const READ: u8 = 12;

#[test]
fn a_put_is_pulled_only_if_both_agree_and_the_whole_buffer_may_be_read() {
    use crate::script::{GET_DONE, IMMEDIATE, PUT_ACK, PUT_DONE, PUT_REQ};
    let (whole, part) = (|| zeros(4000).into(), Bulk::part(zeros(4001), 0..4000).unwrap());
    let [keyway, plain] = [Setup::KEYWAY, Setup::PLAIN];
    assert_eq!(put_on_the_wire([keyway; 2], whole()), (vec![PUT_REQ, READ, GET_DONE], 4));
    let pushed = (vec![PUT_REQ, PUT_ACK, WRITE, PUT_DONE, IMMEDIATE], 4);
    assert_eq!(put_on_the_wire([keyway, plain], whole()), pushed);
    assert_eq!(put_on_the_wire([plain, keyway], whole()), pushed);
    assert_eq!(put_on_the_wire([keyway; 2], part), pushed);
}

#[test]
fn a_refusal_reaches_a_keyway_peer_whatever_the_size() {
    let (mut world, [peer, _]) = World::pair(0, Setup::KEYWAY);
    for len in [0, 10, 9000] {
        world[A].put(&peer, THERE, zeros(len)).unwrap();
        world[A].get(&peer, THERE, zeros(len)).unwrap();
        let (put, get) = (world.put_request(B), world.get_request(B));
        world[B].refuse(put, Errno::NO_MATCH);
        world[B].refuse(get, Errno::NO_MATCH);
        for done in [world.done(A), world.done(A)] {
            assert_eq!(done.result, Err(Failure::Refused(Errno::NO_MATCH)));
            assert_eq!(done.buffer.len(), len);
        }
    }
    world.audit();
}

#[test]
fn memory_that_cannot_be_granted_fails_one_transfer_and_releases_its_buffer_once() {
    let (mut world, [peer, _]) = World::pair(0, Setup::PLAIN);
    let nic = &mut world.net[world.nodes[B].host];
    let pd = nic.create_pd().unwrap();
    let hoard: Vec<_> =
        std::iter::from_fn(|| nic.grant(&pd, zeros(1), keyway::Access::NONE).ok()).collect();

    world[A].put(&peer, THERE, zeros(9000)).unwrap();
    let request = world.put_request(B);
    world[B].accept(request, zeros(9000)).unwrap();
    assert_eq!(world.done(B).result, Err(Failure::Local(Error::TableFull(Table::Regions))));
    assert_eq!(world.done(A).result, Err(Failure::Refused(Errno::NO_MEMORY)));

    world[A].put(&peer, Put::to(THERE).unacknowledged(), zeros(9)).unwrap();
    assert_eq!(world.done(A).result, Ok(9));
    let nic = &mut world.net[world.nodes[B].host];
    hoard.into_iter().for_each(|grant| drop(nic.revoke(grant).unwrap()));
    world.audit();
}

#[test]
fn a_call_that_cannot_go_ahead_gives_its_buffer_back() {
    let (mut world, [peer, _]) = World::pair(0, Setup::KEYWAY);
    let too_long = world[A].put(&peer, THERE, zeros(MIB + 1)).unwrap_err();
    assert!(matches!(too_long.why, Error::AboveLimit { what: Limit::MessageLength, .. }));
    assert_eq!(too_long.back.len(), MIB + 1);
    assert_eq!(world[A].get_exact(&peer, THERE, zeros(MIB + 1)).unwrap_err().why, too_long.why);
    assert_eq!(Bulk::part(zeros(4), 2..5).unwrap_err().why, Error::OutOfBounds);
    assert!(Bulk::scattered(zeros(9), (0..9).map(|at| at..at + 1)).is_err());

    (0..64).for_each(|_| world[A].get(&peer, THERE, zeros(1)).unwrap());
    let full = world[A].get(&peer, THERE, zeros(2)).unwrap_err();
    assert_eq!((full.why, full.back.len()), (Error::TableFull(Table::Transfers), 2));
}

#[test]
fn a_node_runs_in_fixed_tables() {
    let mut world = World::new(0, &[Setup::KEYWAY]);
    let host = world.add_host(B);
    let mut tables = FixedTables::<Buf, 1, 2>::new();
    let config = keyway::lnet::Config::new(*address(B).ip(), std::num::NonZeroU64::MIN);
    let mut small = Lnet::new(&mut world.net[host], config, tables.lend()).unwrap();
    assert_eq!(small.buffers_wanted(), 8);
    (0..8).for_each(|_| small.provide(zeros(4096)).unwrap());
    small.listen(&mut world.net[host], address(B).port()).unwrap();

    let pending = world[A].connect(address(B)).unwrap();
    let mut serve_until_news = |world: &mut World| {
        world.run_until(|world| {
            let now = world.net.now();
            while let Some(event) = small.poll(&mut world.net[host], now) {
                if let keyway::lnet::Event::Get(request) = event {
                    small.reply(request, pattern(9000, 0)).unwrap();
                }
            }
            world.nodes[A].events.front().map(drop)
        })
    };
    serve_until_news(&mut world);
    let peer = world.outcome(A, pending).unwrap();
    (0..9).for_each(|_| world[A].get(&peer, THERE, zeros(9000)).unwrap());
    for _ in 0..9 {
        serve_until_news(&mut world);
        assert!(world.done(A).buffer == pattern(9000, 0));
    }
}
