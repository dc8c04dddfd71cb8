//! Wherever the stream is cut, the result is the same.

use keyway::iwarp::Config;
use keyway::{Access, Depths, Failure, Piece, Work, WorkKind};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::script::{connected, fpdu, read, send, tagged};
use crate::support::{Buf, KEEPS_NOTHING, RING, Side, config, converse, join, pattern, zeros};

const REGION: usize = 70_000;

#[derive(Clone, Copy, Debug)]
enum Action {
    Send,
    Write,
    Read,
    WriteImmediate,
    FetchAdd,
}

fn actions() -> impl Strategy<Value = Vec<(Action, usize)>> {
    use Action::*;
    let action = prop::sample::select(&[Send, Write, Read, WriteImmediate, FetchAdd][..]);
    vec((action, prop_oneof![8 => 0..1100usize, 1 => 64_700..REGION]), 0..8)
}

fn configs() -> impl Strategy<Value = Config> {
    let max_segment = prop_oneof![128..700u16, Just(u16::MAX)];
    (any::<bool>(), any::<bool>(), max_segment).prop_map(|(crc, markers, max_segment)| {
        config(|it| {
            (it.crc, it.markers, it.max_segment, it.extensions) = (crc, markers, max_segment, true)
        })
    })
}

fn cuts() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..8usize, 1..2000usize], 1..20).prop_map(|cuts| [cuts, vec![301]].concat())
}

/// Each completion's kind and length, what it carried, and its buffers' bytes.
type Completion = (WorkKind, usize, Option<u64>, Vec<u8>);

/// One side's completions, those of its send queue first, and what its writable region holds.
type Seen = (Vec<Completion>, Buf);

/// What a side that does `ours` must see, while its peer does `theirs`.
fn expected(ours: &[(Action, usize)], theirs: &[(Action, usize)]) -> Seen {
    let (mut completions, mut region, mut sum) = (Vec::new(), zeros(REGION), 0);
    for (seed, &(action, len)) in ours.iter().enumerate() {
        completions.push(match action {
            Action::Send => (WorkKind::Send, len, None, pattern(seed, len).into()),
            Action::Read => (WorkKind::Read, len, None, pattern(99, len).into()),
            Action::FetchAdd => (WorkKind::Atomic, 8, Some(sum), vec![]),
            _ => (WorkKind::Write, len, None, pattern(seed, len).into()),
        });
        sum += if let Action::FetchAdd = action { len as u64 } else { 0 };
    }
    for (seed, &(action, len)) in theirs.iter().enumerate() {
        match action {
            Action::Send => {
                completions.push((WorkKind::Recv, len, None, pattern(seed, len).into()))
            }
            Action::WriteImmediate => {
                completions.push((WorkKind::Recv, len, Some(seed as u64), vec![]))
            }
            _ => {}
        }
        if let Action::Write | Action::WriteImmediate = action {
            region[..len].copy_from_slice(&pattern(seed, len));
        }
    }
    (completions, region)
}

/// Both sides do their actions at once.
fn play(
    has_ring: bool,
    configs: [Config; 2],
    actions: &[Vec<(Action, usize)>; 2],
    window: usize,
    cuts: &[usize],
) -> [Seen; 2] {
    let mut cuts = cuts.iter().copied().cycle();
    let mut sides =
        configs.map(|config| Side::on_tcp(if has_ring { RING } else { KEEPS_NOTHING }, config));
    let (conns, _) = join(sides.each_mut(), [Depths::both(2); 2], || cuts.next().unwrap());
    let grants = sides.each_mut().map(|side| {
        side.socket().window = window;
        [zeros(REGION), pattern(99, REGION), zeros(8)].map(|buffer| side.grant(buffer, Access::ALL))
    });
    for (own, other) in [(0, 1), (1, 0)] {
        let [writable, readable, counter] = grants[other].each_ref().map(|grant| grant.remote());
        for (seed, &(action, len)) in actions[own].iter().enumerate() {
            let (nic, qp, data) = (&mut sides[own].nic, conns[own].qp(), pattern(seed, len));
            let pieces =
                || [&data[..len / 3], &[], &data[len / 3..]].map(|it| Piece::whole(it.into()));
            match action {
                Action::Send => nic.post(qp, Work::send(pieces())).unwrap(),
                Action::Write => nic.post(qp, Work::write(data, writable)).unwrap(),
                Action::Read => nic.post(qp, Work::read(data, readable)).unwrap(),
                Action::FetchAdd => nic.post(qp, Work::fetch_add(counter, len as u64)).unwrap(),
                Action::WriteImmediate => {
                    nic.post(qp, Work::write(pieces(), writable).immediate(seed as u32)).unwrap()
                }
            }
            if let Action::Send | Action::WriteImmediate = action {
                let len = if let Action::Send = action { len } else { 0 };
                sides[other].nic.post(conns[other].qp(), Work::recv(zeros(len))).unwrap();
            }
        }
    }
    converse(sides.each_mut(), || cuts.next().unwrap());

    let mut regions = grants.into_iter();
    sides.map(|mut side| {
        let mut done = side.done();
        done.sort_by_key(|done| done.kind == WorkKind::Recv);
        let completions = done.into_iter().map(|done| {
            let outcome = done.result.unwrap();
            let carried = outcome.original.or(outcome.immediate.map(u64::from));
            (done.kind, outcome.len, carried, done.buffers.flatten().collect())
        });
        let [region, ..] = regions.next().unwrap();
        (completions.collect(), side.nic.revoke(region).unwrap())
    })
}

/// Feeds an engine a SEND, a WRITE, a READ request and a SEND, with `damage` done to them. Returns
/// its answer, its receives' results, and its region. It checks that nothing else was touched.
fn damaged(
    crc: bool,
    damage: &[(usize, u8)],
    cuts: &[usize],
) -> (Vec<u8>, Vec<Result<Buf, Failure>>, Buf) {
    let (mut side, conn) = connected(config(|it| it.crc = crc), Depths::both(1));
    let (open, closed) = (side.grant(zeros(40), Access::ALL), side.grant(zeros(40), Access::READ));
    for _ in 0..2 {
        side.nic.post(conn.qp(), Work::recv(Piece::part(zeros(30), 5..25))).unwrap();
    }
    let (data, at) = (pattern(0, 20), open.remote());
    let segments =
        [send(1, &data), tagged(0, at, &data), read(1, closed.remote(), 9), send(2, &data)];
    let mut bytes = segments.map(|segment| fpdu(&segment)).concat();
    let len = bytes.len();
    damage.iter().for_each(|&(place, bits)| bytes[place % len] ^= bits);

    // Nothing is sent meanwhile, as a Terminate overtakes an answer that has not gone yet.
    side.socket().window = 0;
    let (mut rest, mut cuts) = (&bytes[..], cuts.iter().cycle());
    while !rest.is_empty() {
        side.hear(rest.split_off(..rest.len().min(*cuts.next().unwrap())).unwrap());
    }
    side.socket().window = 1000;
    let answer = side.said();
    side.nic.discard(conn).unwrap();
    let results = side.done().into_iter().map(|done| {
        let (result, buffer) = (done.result, done.into_buffer().unwrap());
        assert_eq!([&buffer[..5], &buffer[25..]], [[0; 5]; 2]);
        result.map(|outcome| buffer[5..][..outcome.len].into())
    });
    let results = results.collect();
    assert_eq!(side.nic.revoke(closed).unwrap(), zeros(40));
    (answer, results, side.nic.revoke(open).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn every_operation_gives_the_same_result(
        configs in [configs(), configs()],
        actions in [actions(), actions()],
        window in prop_oneof![532..3000usize, Just(1 << 20)],
        cuts in cuts(),
        has_ring: bool,
    ) {
        let [ours, theirs] = &actions;
        prop_assert!(play(has_ring, configs, &actions, window, &cuts) == [expected(ours, theirs), expected(theirs, ours)]);
    }
}

proptest! {
    #[test]
    fn damage_gives_the_same_result_and_never_passes_the_crc(
        crc: bool,
        damage in vec(any::<(usize, u8)>(), 0..4),
        cuts in vec(1..30usize, 1..9),
    ) {
        let whole = damaged(crc, &damage, &[usize::MAX]);
        prop_assert_eq!(&damaged(crc, &damage, &cuts), &whole);
        prop_assert_eq!(whole.1.len(), 2);
        prop_assert!(!crc || whole.1.iter().flatten().all(|data| *data == pattern(0, 20)));
        prop_assert!(!crc || whole.2 == zeros(40) || *whole.2 == [pattern(0, 20), zeros(20)].concat());
        prop_assert!(!damage.is_empty() || whole.1.iter().all(Result::is_ok));
    }
}
