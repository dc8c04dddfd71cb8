//! Cuts, idle connections and killed programs, against rxe and with every default.

mod stock;

use std::time::{Duration, Instant};

use keyway::roce::DropReason;
use keyway::{CloseReason, Event, Failure};
use keyway_platform::{EngineNic, Host};

use crate::support::{Direction, Lab};
use stock::Program::*;
use stock::{Bench, Peer};

/// Two periods of the keepalive, with their jitter.
const LONGEST_IDLE: Duration = Duration::from_secs(35);

/// Why the connection has ended, once it has.
fn ending(nic: &mut EngineNic, peer: &Peer<'_>) -> Option<CloseReason> {
    std::iter::from_fn(|| nic.poll_event(&peer.cq)).find_map(|event| match event {
        Event::Closed(_, reason) => Some(reason),
        Event::Failed(_, failure) => Some(CloseReason::Failed(failure)),
        _ => None,
    })
}

/// Checks that the engine's first request was followed by an empty WRITE with its PSN, and that by an ACK.
fn assert_probed(wire: &str, peer: &Peer<'_>) {
    let [own, theirs] = peer.qpns.map(|qpn| format!("{:#08x}", qpn.get()));
    let mut packets = wire.lines().map(|line| Vec::from_iter(line.split('\t')));
    let opcode = match peer.program {
        RpingClient => "12",
        AtomicServer => "20",
        _ => "4",
    };
    let psn = packets.find(|it| it[..2] == [&*theirs, opcode]).expect("there was a request")[2];
    let is_probed = packets.any(|it| it == [&*theirs, "10", psn, "0", ""]);
    // rxe acknowledges a duplicate with its `ack_psn`, which a READ does not move, so any PSN will do.
    let is_answered = packets.any(|it| [it[0], it[1], it[4]] == [&*own, "17", "0"]);
    assert!(is_probed && is_answered, "{:?} at {psn}, with {:?}:\n{wire}", peer.program, peer.qpns);
}

/// Each of these takes its time, so they run side by side.
#[test]
fn requests_outlast_a_cut_and_probes_find_the_dead_without_disturbing_the_living() {
    let lab = Lab::take();
    let (host, guest, mut bench) = (lab.host(), lab.guest(), Bench::new(&lab));
    let tcpdump = host
        .serve("tcpdump -i br0 -Z root --immediate-mode -w $LAB_SHARE/probes.pcap udp port 4791");
    let programs = [RpingServer, RpingClient, PingpongServer, PingpongClient, AtomicServer];
    let mut living = programs.map(|program| bench.start(program));
    let mut doomed = [0, 1, 2, 3].map(|nth| bench.start(programs[nth]));
    for peer in &mut doomed {
        bench.request(peer);
        drop(bench.complete(peer));
    }

    // The cut also swallows the DREQs that the kernel sends for the programs that are killed.
    let last_heard = Instant::now();
    let ways = [Direction::ToGuest, Direction::FromGuest];
    let cut = bench.during(|| ways.map(|way| guest.lose(way, 100)));
    living.iter().for_each(|peer| bench.request(peer));
    let start = Instant::now();
    bench.during(|| doomed.iter_mut().for_each(|peer| peer.process = None));
    bench.run_until(start + Duration::from_secs(10));
    assert!(living.iter().all(|peer| bench.host.nic().poll(&peer.cq).is_none()));
    bench.during(|| drop(cut));
    let firsts = living.each_mut().map(|peer| bench.complete(peer));
    let idle_since = Instant::now();

    for peer in &doomed {
        let reason = bench.until(|nic| ending(nic, peer));
        let (time, program) = (last_heard.elapsed(), peer.program);
        println!("{program:?} was found dead within {time:?}");
        assert_eq!(reason, CloseReason::Failed(Failure::RetryExceeded), "{program:?}");
        assert!(time < Duration::from_secs(60), "{program:?} took {time:?}");
    }

    bench.run_until(idle_since + LONGEST_IDLE);
    tcpdump.interrupt();
    let fields = ["bth.destqp", "bth.opcode", "bth.psn", "reth.dmalen", "aeth.syndrome.opcode"];
    let fields = fields.map(|field| format!(" -e infiniband.{field}")).concat();
    let wire = bench.during(|| {
        tcpdump.succeeds();
        host.run(&format!("tshark -r $LAB_SHARE/probes.pcap -T fields{fields}"))
    });
    for (peer, first) in living.into_iter().zip(firsts) {
        assert_probed(&wire, &peer);
        assert_eq!(ending(bench.host.nic(), &peer), None, "{:?}", peer.program);
        bench.finish(peer, first);
    }
}

#[test]
fn the_kernel_disconnects_for_a_program_that_is_killed() {
    let lab = Lab::take();
    let mut bench = Bench::new(&lab);
    for program in [RpingServer, RpingClient] {
        let mut peer = bench.start(program);
        bench.during(|| peer.process = None);
        assert_eq!(bench.until(|nic| ending(nic, &peer)), CloseReason::Peer);
    }
}

#[test]
fn rxe_s_own_request_outlasts_a_cut_of_4_s_on_the_terms_that_we_ask_for() {
    let lab = Lab::take();
    let (guest, mut bench) = (lab.guest(), Bench::new(&lab));
    let retries = || -> u64 {
        let counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err";
        guest.run(&format!("cat {counter}")).trim().parse().unwrap()
    };
    let (before, mut peer) = (retries(), bench.start(RpingServer));

    // Its SEND finds no receive, and so is still outstanding when the cut begins.
    bench.request(&peer);
    bench.until(|nic| (nic.backend().counters().dropped(DropReason::NoReceive) > 0).then_some(()));
    bench.during(|| lab.host().run("lab cut 4"));
    let first = bench.complete(&mut peer);
    bench.finish(peer, first);
    assert!(retries() >= before + 3, "the cut cost rxe no retries");
}
