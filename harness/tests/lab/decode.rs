//! The decoder against Wireshark's tools. These tests boot no guest.

use std::process::Command;

use keyway_harness::decode::{Format, explain};
use serde_json::Value;

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");

fn run(program: &str, arguments: &[&str]) -> Vec<u8> {
    let output = Command::new(program).args(arguments).current_dir(CAPTURES).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The frame number, opcode, QPN and PSN of each RoCE packet, as tshark prints them.
fn ours(capture: &[u8]) -> Vec<String> {
    let mut json = Vec::new();
    explain(capture, &mut json, Format::Json).unwrap();
    let objects = serde_json::Deserializer::from_slice(&json).into_iter::<Value>();
    let rows = objects.map(Result::unwrap).filter(|o| o["protocol"] == "roce").map(|o| {
        assert_eq!(o["icrc"], "ok");
        let qpn = o["qpn"].as_u64().unwrap();
        format!("{}\t{}\t{qpn:#08x}\t{}", o["frame"], o["opcode"], o["psn"])
    });
    rows.collect()
}

fn assert_agreement(capture: &[u8]) -> usize {
    let path = format!("{}/decode-{:?}", env!("CARGO_TARGET_TMPDIR"), std::thread::current().id());
    std::fs::write(&path, capture).unwrap();
    let fields = "-Y infiniband -T fields -e frame.number \
                  -e infiniband.bth.opcode -e infiniband.bth.destqp -e infiniband.bth.psn";
    let arguments: Vec<_> = ["-r", &path].into_iter().chain(fields.split(' ')).collect();
    let theirs = String::from_utf8(run("tshark", &arguments)).unwrap();
    assert_eq!(ours(capture), theirs.lines().collect::<Vec<_>>());
    theirs.lines().count()
}

#[test]
fn tshark_agrees_on_every_roce_frame() {
    let paths = std::fs::read_dir(CAPTURES).unwrap().map(|entry| entry.unwrap().path());
    let captures = paths.filter(|path| !path.ends_with("README.md"));
    let frames: usize = captures.map(|path| assert_agreement(&std::fs::read(path).unwrap())).sum();
    assert!(frames >= 907, "only {frames} frames were compared");
}

#[test]
fn tshark_agrees_on_what_editcap_and_mergecap_write() {
    for options in ["-F pcapng -a 3:remark", "-F nsecpcap", "-F modpcap", "-C 14 -T rawip"] {
        let arguments: Vec<_> = options.split(' ').chain(["linux-rxe-rping.pcap", "-"]).collect();
        assert_eq!(assert_agreement(&run("editcap", &arguments)), 88, "{options}");
    }
    let inputs = ["linux-siw-rping.pcap", "linux-rds.pcap", "linux-rxe-tour-any.pcap.gz"];
    let merged = run("mergecap", &[&["-w", "-"][..], &inputs].concat());
    assert_eq!(assert_agreement(&[&merged[..], &merged].concat()), 2 * (85 + 372));
}
