//! TID RDMA between two processes, over the UDP link.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{addresses, keyway, server};

fn capture(name: impl std::fmt::Display) -> String {
    format!("{}/tid-{name}.pcap", env!("CARGO_TARGET_TMPDIR"))
}

/// Runs `rping`, which checks its bytes. Returns the TID packets that the client saw, and the summary.
fn rping(server_flags: &str, client_flags: &str) -> (Vec<Value>, String) {
    let [a, b] = addresses();
    let (server, file) = (server(&format!("rping -s -a {a} {server_flags}")), capture(b));
    keyway(&format!("rping -c -a {a} -I {b} -S 65535 -C 3 -V --pcap {file} {client_flags}"))
        .succeeds();
    server.succeeds();
    let [json, text] =
        ["--json", ""].map(|flag| keyway(&format!("decode {file} {flag}")).succeeds());
    std::fs::remove_file(file).unwrap();
    let packets = json.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    (packets.filter(|packet| packet["name"].as_str().unwrap().contains("TID")).collect(), text)
}

#[test]
fn two_processes_write_and_read_by_grants_and_the_decoder_follows() {
    let (packets, text) = rping("--tid", "--tid");
    let names: BTreeSet<_> =
        packets.iter().map(|packet| packet["name"].as_str().unwrap()).collect();
    let kinds = [
        "WRITE REQ",
        "WRITE RESP",
        "WRITE DATA",
        "WRITE DATA last",
        "ACK",
        "READ REQ",
        "READ RESP",
    ];
    assert!(kinds.iter().all(|kind| names.contains(&*format!("TID {kind}"))), "{names:?}");
    assert!(packets[0]["name"] == "RC TID offer" && packets[0]["selective"] == true);

    // A slow machine may resend some, so each place counts once.
    let data = packets.iter().filter_map(|packet| {
        let place = ["source", "psn", "offset"].map(|key| packet[key].to_string());
        Some((place, packet["bytes"].as_u64()?))
    });
    let bytes: u64 = data.collect::<BTreeSet<_>>().into_iter().map(|(_, bytes)| bytes).sum();
    assert_eq!(bytes, 2 * 3 * 65535);
    assert_eq!(text.matches(" between ").count(), 1, "{text}");
    assert!(!text.contains("in its requests"), "{text}");
}

#[test]
fn one_end_alone_gets_plain_rc() {
    for (server, client) in [("--tid", ""), ("", "--tid")] {
        assert_eq!(rping(server, client).0, [Value::Null; 0]);
    }
}

#[test]
fn the_demo_recovers_from_loss() {
    assert!(keyway("demo --tid --loss 0.05").succeeds().contains("fetch-add"));
}

#[test]
fn other_backends_refuse_it() {
    for command in ["demo --backend iwarp", "conformance -s -a 127.0.0.2 --backend iwarp"] {
        let exit = keyway(&format!("--tid {command}")).wait();
        assert!(exit.status == Some(2) && exit.stderr.contains("--tid"), "{exit:?}");
    }
}
