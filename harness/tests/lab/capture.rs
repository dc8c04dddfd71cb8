//! What Wireshark makes of `--pcap`, and how it compares with what was on the wire.

use crate::support::{KEYWAY, Lab};

#[test]
fn tshark_finds_nothing_malformed_in_the_demo() {
    let lab = Lab::take();
    let host = lab.host();
    host.run(&format!("'{KEYWAY}' demo --pcap $LAB_SHARE/demo.pcap"));
    let tshark = |arguments: &str| {
        let checksums = "-o ip.check_checksum:TRUE -o udp.check_checksum:TRUE";
        host.run(&format!("tshark -r $LAB_SHARE/demo.pcap {checksums} {arguments}"))
    };
    assert_eq!(tshark("-Y '_ws.malformed || _ws.expert.severity >= warning || !infiniband'"), "");

    let opcodes = tshark("-T fields -e infiniband.bth.opcode");
    let mut opcodes: Vec<u8> = opcodes.lines().map(|line| line.parse().unwrap()).collect();
    opcodes.sort_unstable();
    opcodes.dedup();
    // RC's SENDs, WRITEs, READs, ACKs and atomics, its SEND with invalidate, and the CM's UD SEND.
    for expected in [0, 1, 2, 3, 4, 6, 7, 8, 9, 12, 13, 14, 15, 17, 18, 19, 20, 23, 100] {
        assert!(opcodes.contains(&expected), "no opcode {expected} in {opcodes:?}");
    }
}

/// A socket shows neither side's IPv4 ID, so the recorder has to work both out.
#[test]
fn a_recording_has_the_headers_that_were_on_the_wire() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let tcpdump = guest.serve(
        "tcpdump -i eth0 -Z root --immediate-mode -s 200 -c 150 -w $LAB_SHARE/wire.pcap udp port 4791",
    );
    let address = host.ipv4();
    let server =
        host.serve(&format!("'{KEYWAY}' rping -s -a {address} --pcap $LAB_SHARE/ours.pcap"));
    guest.run(&format!("rping -c -a {address} -S 20000 -C 5"));
    server.succeeds();
    tcpdump.succeeds();

    let fields = "-e ip.src -e ip.id -e ip.flags -e ip.ttl -e ip.dsfield -e ip.len -e udp.srcport";
    let [wire, ours] = ["wire", "ours"]
        .map(|name| host.run(&format!("tshark -r $LAB_SHARE/{name}.pcap -T fields {fields}")));
    assert_eq!(wire.lines().count(), 150);
    for packet in wire.lines() {
        assert!(ours.lines().any(|line| line == packet), "not recorded: {packet}");
    }
}
