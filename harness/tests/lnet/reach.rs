//! What a peer can do to a transfer's buffer, on both engines. The lab runs the same on verbs.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use keyway::lnet::{Failure, Reason};
use keyway_platform::{EngineHost, IwarpHost, UdpLink};

use crate::script::*;
use crate::stand_in::reach::Rig;
use crate::world::{A, THERE, pattern, zeros};

/// Loopback addresses that no other test has.
fn addresses() -> [Ipv4Addr; 2] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let pid = std::process::id().to_le_bytes();
    let next =
        || Ipv4Addr::new(127, 32 + pid[1] % 32, pid[0], NEXT.fetch_add(1, Ordering::Relaxed));
    [next(), next()]
}

macro_rules! on_both_engines {
    ($($check:ident,)*) => {$(
        #[test]
        fn $check() {
            let roce = |at: Ipv4Addr| EngineHost::new(UdpLink::bind(at.into()).unwrap()).unwrap();
            Rig::new(addresses(), roce).$check();
            Rig::new(addresses(), |at| IwarpHost::new(at.into()).unwrap()).$check();
        }
    )*};
}

on_both_engines! {
    a_peer_writes_only_inside_a_sinks_ranges,
    a_sinks_old_bytes_are_never_reported_as_data,
    a_key_works_only_on_its_connection_and_until_its_transfer_ends,
    a_peer_reads_only_a_sources_bytes,
    a_peer_neither_reads_a_sink_nor_writes_a_source,
    a_short_source_arrives_whole,
}

/// A source that goes out in several WRITEs is registered, and its key is told to nobody. The
/// simulator repeats itself, so another run shows which key that is.
#[test]
fn a_peer_that_guesses_the_key_of_a_pushed_source_cannot_write_it() {
    let about_to_push = |pieces: &[(u64, u64)]| {
        let (mut script, peer) = Script::connected(Little, 8);
        let sink = script.grant(9000).remote();
        script.world[A].put(&peer, THERE, pattern(8000, 0)).unwrap();
        let request = script.receive(PUT_REQ);
        let pieces: Vec<_> = pieces.iter().map(|&(at, len)| (sink.address + at, len)).collect();
        script.world.nodes[A].is_stopped = true;
        script.send(PUT_ACK, 0, &[&request[72..], COOKIE, &Little.descriptor(sink.rkey, &pieces)]);
        script.all_sent();
        script.world.nodes[A].is_stopped = false;
        (script, peer)
    };
    let (mut script, peer) = about_to_push(&[(0, 8000)]);
    script.world[A].get_exact(&peer, THERE, zeros(8000)).unwrap();
    let told = script.all_sent().into_iter().find(|message| message[6] == GET_REQ).unwrap();
    let (next_grant, _) = sole_fragment(&told[128..]);

    let (mut script, _) = about_to_push(&[(0, 4000), (5000, 4000)]);
    script.world.run_for(Duration::ZERO);
    script.write(Box::from([0xFE]), next_grant);
    let done = script.world.done(A);
    assert!(done.buffer == pattern(8000, 0));
    assert!(matches!(done.result, Err(Failure::Down(Reason::Closed(_)))), "{done:?}");
}
