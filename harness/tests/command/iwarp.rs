use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{addresses, keyway, server, start};

#[test]
fn the_demo_verifies_every_operation_however_the_stream_starts() {
    for options in [
        "",
        "--no-crc",
        "--markers",
        "--markers --no-crc --max-segment 128",
        "--mpa 1",
        "--rtr send",
        "--rtr read",
        "--rtr none",
    ] {
        let output = keyway(&format!("demo --backend iwarp {options}")).succeeds();
        for step in ["WRITE, then READ", "WRITE with immediate", "with invalidate", "fetch-add"] {
            assert!(output.contains(step), "{options}: {output}");
        }
    }
}

#[test]
fn perf_runs_every_mode() {
    for arguments in [
        "write --size 65536",
        "read --size 9001 --qps 20",
        "send --size 1",
        "send --size 300000 --qps 3",
        "atomic --qps 2",
        "write --latency",
        "read --latency",
        "send --latency",
    ] {
        let result = crate::perf::measure("--backend iwarp", arguments);
        assert!(result["msgs_per_s"].as_f64().unwrap() > 0.0, "{arguments}");
    }
}

/// The server's kernel goes on acknowledging, so only the lack of an answer or of credit shows it.
#[test]
fn perf_gives_up_on_a_server_that_has_stopped() {
    let runs = ["read", "send --size 1"].map(|mode| {
        let [a] = addresses();
        let server = server(&format!("perf serve -a {a} --backend iwarp"));
        (server, keyway(&format!("perf {mode} -a {a} --backend iwarp --seconds 600")))
    });
    std::thread::sleep(Duration::from_secs(1));
    for (_server, client) in runs.map(|(server, client)| (server.signal(Signal::STOP), client)) {
        client.fails(&["that it is running"]);
    }
}

#[test]
fn a_client_falls_back_to_revision_1_unless_told_not_to() {
    let [a] = addresses();
    let server = server(&format!("rping -s -a {a} --backend iwarp --mpa 1"));
    let client = format!("rping -c -a {a} --backend iwarp -C 3 -V --json");
    keyway(&format!("{client} --mpa 2")).fails(&["does not support the request"]);
    assert_eq!(keyway(&client).result()["pings"], 3);
    server.succeeds();
}

#[test]
fn a_server_serves_others_beside_peers_that_stall_babble_or_die() {
    let [a] = addresses();
    let server = server(&format!("rping -s -a {a} --backend iwarp -P"));
    let [_silent, mut stalled, mut unready, mut babbler] =
        [(); 4].map(|()| TcpStream::connect((a, 7174)).unwrap());
    stalled.write_all(b"MPA ID Req").unwrap();
    // It asks for peer-to-peer mode, is accepted, and never says that it is ready.
    unready.write_all(b"MPA ID Req Frame\x10\x02\x00\x04\x80\x01\x80\x01").unwrap();
    unready.read_exact(&mut [0; 24]).unwrap();
    babbler.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert_eq!(babbler.read(&mut [0]).unwrap(), 0);

    let client = format!("rping -c -a {a} --backend iwarp");
    keyway(&format!("{client} -v")).after("ping data").signal(Signal::KILL).wait();
    assert_eq!(keyway(&format!("{client} -C 20 -S 65535 -V --json")).result()["pings"], 20);
    server.after("20 pings from").signal(Signal::INT).succeeds();
}

#[test]
fn a_server_that_ran_out_of_descriptors_takes_those_who_waited() {
    let ([a], keyway) = (addresses(), env!("CARGO_BIN_EXE_keyway"));
    let limited = format!("--nofile=24 {keyway} rping -s -a {a} --backend iwarp -P");
    let _server = start("prlimit", &limited).after("listening on");
    let crowd = [(); 30].map(|()| TcpStream::connect((a, 7174)).unwrap());
    let mut last = TcpStream::connect((a, 7174)).unwrap();
    last.write_all(b"MPA ID Req Frame\x00\x01\x00\x00").unwrap();
    last.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    last.read_exact(&mut [0; 20]).unwrap_err();
    drop(crowd);
    last.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    last.read_exact(&mut [0; 20]).unwrap();
}

#[test]
fn mistakes_are_named() {
    let [a] = addresses();
    let client = format!("rping -c -a {a} --backend iwarp");
    keyway(&client).fails(&["nothing listens"]);
    let listen = format!("rping -s -a {a} --backend iwarp");
    let _first = server(&listen);
    keyway(&listen).fails(&["port is in use"]);
    assert_eq!(keyway("demo --no-crc").wait().status, Some(2));
    let demos = ["demo --loss 0.1", "demo --max-segment 127", "demo --link tap:x", "demo --vlan 3"];
    let others = ["demo --dcqcn 1000", &format!("pingpong ud -I {a}")];
    for wrong in demos.into_iter().chain(others) {
        assert_eq!(keyway(&format!("{wrong} --backend iwarp")).wait().status, Some(2), "{wrong}");
    }
}
