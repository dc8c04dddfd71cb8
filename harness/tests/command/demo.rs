use std::net::UdpSocket;

use serde_json::Value;

use crate::support::keyway;

#[test]
fn it_verifies_every_operation() {
    let output = keyway("demo --json").succeeds();
    let steps: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(steps[0]["mtu"], 4096);
    let verified = steps.iter().filter(|step| step["verified"] == true);
    let mut names: Vec<_> = verified.map(|step| step["operation"].as_str().unwrap()).collect();
    names.dedup();
    assert_eq!(
        names,
        [
            "SEND",
            "WRITE, then READ",
            "SEND with immediate",
            "WRITE with immediate",
            "SEND with invalidate",
            "compare-swap",
            "fetch-add"
        ]
    );
}

#[test]
fn it_recovers_from_loss() {
    assert!(keyway("--json demo --loss 0.05").result()["retransmits"].as_u64().unwrap() > 0);
}

#[test]
fn total_loss_is_reported_with_its_counter() {
    keyway("demo --loss 1").fails(&["did not answer", "dropped on purpose"]);
}

#[test]
fn several_run_at_once_beside_a_server_on_localhost() {
    // If this fails, something else has the port, which is just as good.
    let _taken = UdpSocket::bind("127.0.0.1:4791");
    for demo in [keyway("demo"), keyway("demo"), keyway("demo")] {
        assert!(demo.succeeds().contains("fetch-add"));
    }
}
