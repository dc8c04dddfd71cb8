//! The conformance suite in each pairing that has a verbs device.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{KEYWAY, Lab, Node};

/// The cases that need what iWARP or siw lacks. No others may be left out.
const NOT_ON_SIW: usize = 32;

/// Where one half runs, and the flags that choose its backend.
type Half<'lab> = (Node<'lab>, &'static str);
pub(crate) const VERBS: &str = "--backend verbs";

/// Runs the suite, and returns the verdicts of the cases that did not run.
pub(crate) fn not_run(server: Half, client: Half, address: IpAddr, filter: &str) -> Vec<String> {
    let half = |flags, role| format!("'{KEYWAY}' {flags} conformance {role} -a {address} {filter}");
    let patience = Duration::from_secs(600);
    let serving = server.0.serve(&half(server.1, "-s")).within(patience);
    let verdicts = client.0.spawn(&half(client.1, "-c")).within(patience).succeeds();
    assert_eq!(serving.succeeds(), verdicts);
    verdicts.lines().filter(|line| !line.contains(": passed")).map(String::from).collect()
}

fn passes_every_case(server: Half, client: Half) {
    assert_eq!(not_run(server, client, server.0.ipv4().into(), ""), [""; 0]);
    // The cases that deal in addresses.
    for filter in ["terms", "datagrams", "lookup"] {
        assert_eq!(not_run(server, client, server.0.ipv6().into(), filter), [""; 0]);
    }
}

#[test]
fn rxe_against_rxe() {
    let lab = Lab::take();
    passes_every_case((lab.guest(), VERBS), (lab.second_guest(), VERBS));
}

#[test]
fn the_engine_as_client_of_rxe() {
    let lab = Lab::take();
    passes_every_case((lab.guest(), VERBS), (lab.host(), "--backend roce"));
}

#[test]
fn rxe_as_client_of_the_engine() {
    let lab = Lab::take();
    passes_every_case((lab.host(), "--backend roce"), (lab.guest(), VERBS));
}

#[test]
fn siw_against_siw() {
    let lab = Lab::take();
    let (server, client) = (lab.guest(), lab.second_guest());
    let _siw = [server.use_siw(), client.use_siw()];
    let not_run = not_run((server, VERBS), (client, VERBS), server.ipv4().into(), "");
    assert_eq!(not_run.len(), NOT_ON_SIW, "{not_run:#?}");
}

#[test]
fn the_iwarp_engine_against_siw_in_both_roles() {
    let lab = Lab::take();
    let (engine, siw) = ((lab.host(), "--backend iwarp"), (lab.guest(), VERBS));
    let _siw = siw.0.use_siw();
    for (server, client) in [(siw, engine), (engine, siw)] {
        let left_out = not_run(server, client, server.0.ipv4().into(), "");
        assert_eq!(left_out.len(), NOT_ON_SIW, "{left_out:#?}");
        assert_eq!(not_run(server, client, server.0.ipv6().into(), "terms"), [""; 0]);
    }
}

#[test]
fn one_command_checks_a_device_and_describes_it() {
    let lab = Lab::take();
    let guest = lab.guest();
    let check = |arguments: &str| {
        let script = format!("'{KEYWAY}' conformance --backend verbs {arguments}");
        guest.spawn(&script).within(Duration::from_secs(600))
    };
    let printed = check("").succeeds();
    let kernel = format!("kernel: {}", guest.run("uname -r"));
    for line in ["device: rxe0\n", "driver: Rxe\n", &kernel, "libibverbs: 1.", "librdmacm: 1."] {
        assert!(printed.contains(line), "no {line}");
    }
    let passed = printed.matches(": passed").count();
    assert!(passed > 50 && printed.ends_with(&format!("\n{passed} passed, 0 not run, 0 failed\n")));
    assert!(!printed.contains("192.0.2."));
    assert!(check("-d rxe9").wait().stderr.contains("there is no RDMA device rxe9"));

    // An iWARP port has no GID to take an address from.
    let _siw = guest.use_siw();
    let printed = check("-d siw0 --json _read_is").succeeds();
    let lines: Vec<Value> = printed.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!([&lines[0]["driver"], &lines[0]["protocol"]], ["Siw", "iWARP"]);
    assert_eq!(lines.last(), Some(&json!({ "passed": 3, "not_run": 0, "failed": 0 })));
}

#[test]
fn one_command_checks_an_engine() {
    let lab = Lab::take();
    for backend in ["roce", "iwarp"] {
        let printed =
            lab.host().run(&format!("'{KEYWAY}' conformance --backend {backend} _read_is"));
        assert!(printed.ends_with("\n3 passed, 0 not run, 0 failed\n"));
    }
}
