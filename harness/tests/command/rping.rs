use std::time::Duration;

use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use crate::support::{addresses, keyway, keyway_with, server};

#[test]
fn both_halves_print_the_text_of_stock_rping() {
    let [a, b] = addresses();
    let server = server(&format!("rping -s -a {a} -v"));
    let output = keyway(&format!("rping -c -a {a} -I {b} -C 2 -S 30 -vV")).succeeds();
    assert!(output.starts_with("ping data: rdma-ping-0: ABCDEFGHIJKLMNOP\n"), "{output}");
    assert!(server.succeeds().contains("server ping data: rdma-ping-1: BCDEFGHIJKLMNOPQ\n2 pings"));
}

#[test]
fn a_persistent_server_serves_others_beside_a_client_that_died() {
    let [a, b, c] = addresses();
    let server = server(&format!("rping -s -a {a} -P"));
    keyway(&format!("rping -c -a {a} -I {b} -v")).after("ping data").signal(Signal::KILL).wait();
    for size in [23, 4099, 65535] {
        let client = keyway(&format!("rping -c -a {a} -I {c} -C 20 -S {size} -V --json"));
        assert_eq!(client.result()["pings"], 20);
    }
    let server = (0..3).fold(server, |server, _| server.after("20 pings from"));
    server.signal(Signal::INT).succeeds();
}

#[test]
fn ctrl_c_in_the_client_disconnects_the_server() {
    let [a, b] = addresses();
    let server = server(&format!("rping -s -a {a}"));
    keyway(&format!("rping -c -a {a} -I {b} -v")).after("ping data").signal(Signal::INT).succeeds();
    assert!(server.succeeds().contains(&format!("pings from {b}")));
}

#[test]
fn ctrl_c_in_the_server_disconnects_the_client() {
    let [a, b] = addresses();
    let server = server(&format!("rping -s -a {a}"));
    let client = keyway(&format!("rping -c -a {a} -I {b} -v")).after("ping data");
    server.signal(Signal::INT).succeeds();
    client.fails(&["closed by the peer"]);
}

#[test]
fn a_disconnect_that_nobody_answers_is_reported_and_a_clean_one_is_not() {
    for (signal, is_reported) in [(Signal::CONT, false), (Signal::STOP, true)] {
        let [a, b] = addresses();
        let server = server(&format!("rping -s -a {a}"));
        let client = keyway(&format!("rping -c -a {a} -I {b} -v")).after("ping data");
        let _server = server.signal(signal);
        let exit = client.signal(Signal::INT).wait();
        assert_eq!(exit.status, Some(0));
        assert_eq!(
            exit.stderr.contains("the disconnect timed out"),
            is_reported,
            "{}",
            exit.stderr
        );
    }
}

#[test]
fn a_client_whose_output_is_not_read_still_answers_its_peer_and_loses_no_line() {
    let [a, b] = addresses();
    let server = server(&format!("rping -s -a {a} -v"));
    let (reader, writer) = std::io::pipe().unwrap();
    // The first line is more than the pipe holds.
    let arguments = format!("rping -c -a {a} -I {b} -v -S 65535");
    let client = keyway_with(&arguments, |command| command.stdout(writer));
    while ioctl_fionread(&reader).unwrap() == 0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    let exit = server.signal(Signal::INT).wait();
    assert!(!exit.stderr.contains("timed out"), "{}", exit.stderr);
    let printed = std::io::read_to_string(reader).unwrap();
    assert!(printed.starts_with("ping data: rdma-ping-0: ") && printed.len() == 11 + 65535);
    client.fails(&["closed by the peer"]);
}
