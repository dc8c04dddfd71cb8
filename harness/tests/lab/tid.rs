//! An engine with TID RDMA enabled is a standard peer to rxe.

use std::collections::BTreeSet;

use crate::conformance::{VERBS, not_run};
use crate::rping::{keyway_calls, keyway_serves};
use crate::support::{KEYWAY, Lab};

/// The opcodes that Wireshark finds in a capture, and the number of offers of TID RDMA.
fn survey(lab: &Lab, capture: &str) -> (BTreeSet<u8>, usize) {
    let fields = "-T fields -e infiniband.bth.opcode -e infiniband.reth.va";
    let packets = lab.host().run(&format!("tshark -r {capture} -Y udp.port==4791 {fields}"));
    let opcodes = packets.lines().map(|line| line.split('\t').next().unwrap().parse().unwrap());
    (opcodes.collect(), packets.lines().filter(|&line| line == "19\t0xffffffffffffffff").count())
}

/// The capture must hold long WRITEs and READs, and neither TID RDMA nor an offer of it.
fn holds_plain_rc_alone(lab: &Lab, capture: &str) {
    let (opcodes, offers) = survey(lab, capture);
    assert!(opcodes.contains(&0x07) && opcodes.contains(&0x0E), "{opcodes:?}");
    assert!(opcodes.last() < Some(&0xE0) && offers == 0, "{opcodes:?} and {offers} offers");
}

#[test]
fn wireshark_would_show_it() {
    let lab = Lab::take();
    lab.host().run(&format!("'{KEYWAY}' demo --tid --pcap $LAB_SHARE/tid-demo.pcap"));
    let (opcodes, offers) = survey(&lab, "$LAB_SHARE/tid-demo.pcap");
    assert!(opcodes.contains(&0xE2) && offers != 0, "{opcodes:?} and {offers} offers");
}

#[test]
fn stock_rping_gets_plain_rc_in_both_roles() {
    let lab = Lab::take();
    let capture = "$LAB_SHARE/tid-rping.pcap";
    let flags = format!("--tid --pcap {capture}");
    keyway_serves(&lab, &flags, lab.host().ipv4(), 65535, 3);
    holds_plain_rc_alone(&lab, capture);
    keyway_calls(&lab, &flags, lab.guest().ipv4(), 65535, 3);
    holds_plain_rc_alone(&lab, capture);
}

#[test]
fn the_conformance_suite_passes_against_rxe_in_both_roles() {
    let lab = Lab::take();
    let capture = "$LAB_SHARE/tid-conformance.pcap";
    let (engine, rxe) = ((lab.host(), "--tid"), (lab.guest(), VERBS));
    for (server, client) in [(engine, rxe), (rxe, engine)] {
        let tcpdump = lab.host().serve(&format!(
            "tcpdump -i br0 -Z root --immediate-mode -B 16384 -s 128 -w {capture} udp port 4791"
        ));
        assert_eq!(not_run(server, client, server.0.ipv4().into(), ""), [""; 0]);
        tcpdump.interrupt();
        tcpdump.succeeds();
        holds_plain_rc_alone(&lab, capture);
    }
}
