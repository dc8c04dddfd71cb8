//! An engine with TID RDMA enabled is a standard peer to rxe.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::{KEYWAY, Lab, Port};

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
    let (host, guest, capture) = (lab.host(), lab.guest(), "$LAB_SHARE/tid-rping.pcap");
    let (keyway, pings) = (format!("'{KEYWAY}' --tid --pcap {capture}"), "-S 65535 -C 3 -V");

    let mut server = host.spawn(&format!("{keyway} rping -s -a {}", host.ipv4()));
    server.wait_for_line("listening");
    guest.run(&format!("rping -c -a {} {pings}", host.ipv4()));
    assert!(server.succeeds().starts_with("3 pings"));
    holds_plain_rc_alone(&lab, capture);

    let mut server = guest.spawn(&format!("rping -s -a {} -S 65535 -V", guest.ipv4()));
    server.wait_for_port(Port::RdmaCm(7174));
    host.run(&format!("{keyway} rping -c -a {} {pings}", guest.ipv4()));
    server.succeeds();
    holds_plain_rc_alone(&lab, capture);
}

#[test]
fn the_conformance_suite_passes_against_rxe_in_both_roles() {
    let lab = Lab::take();
    let capture = "$LAB_SHARE/tid-conformance.pcap";
    let (engine, rxe) = ((lab.host(), "--tid"), (lab.guest(), "--backend verbs"));
    for (server, client) in [(engine, rxe), (rxe, engine)] {
        let mut tcpdump = lab.host().spawn(&format!(
            "tcpdump -i br0 -Z root --immediate-mode -B 16384 -s 128 -w {capture} udp port 4791"
        ));
        tcpdump.wait_for_line("listening");
        let half =
            |flags, role| format!("'{KEYWAY}' {flags} conformance {role} -a {}", server.0.ipv4());
        let patience = Duration::from_secs(600);
        let mut serving = server.0.spawn(&half(server.1, "-s")).within(patience);
        serving.wait_for_line("listening on");
        let verdicts = client.0.spawn(&half(client.1, "-c")).within(patience).succeeds();
        serving.succeeds();
        assert!(verdicts.lines().all(|line| line.contains(": passed")), "{verdicts}");
        tcpdump.interrupt();
        tcpdump.succeeds();
        holds_plain_rc_alone(&lab, capture);
    }
}
