//! `keyway rds`.

use std::io::Write;
use std::time::Duration;

use keyway::Error;
use keyway::rds::{Capacity, Config, Rds, Socket, Tables, queue_len};
use keyway_harness::sim::model::{salted, zeros};
use keyway_platform::{Clock, EngineHost, Heap, Host, UdpLink};
use rustix::process::Signal;

use crate::support::{Keyway, addresses, keyway, keyway_reading, server};

fn send(arguments: &str, input: &str) -> Keyway {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let client = keyway_reading(&format!("rds send {arguments}"), reader);
    writer.write_all(input.as_bytes()).unwrap();
    client
}

#[test]
fn send_gets_its_own_reply_run_after_run() {
    let [there, here] = addresses();
    let echo = server(&format!("rds echo -a {there} -p 4000"));
    for (len, tos) in [(0, 0), (1, 0), (4096, 0), (4097, 8), (1 << 20, 8), (5, 0)] {
        let input: String = ('a'..='w').cycle().skip(len % 7).take(len).collect();
        let reply = send(&format!("-a {there} -I {here} -p 4000 --tos {tos}"), &input).succeeds();
        assert!(reply == input, "{} bytes for {len}", reply.len());
    }
    let reply = send(&format!("-a {there} -I {here} -p 4000 --json"), "hello").result();
    assert_eq!(reply, serde_json::json!({ "bytes": 5, "data": "hello" }));
    echo.signal(Signal::INT).succeeds();
}

#[test]
fn a_client_that_takes_no_replies_holds_up_no_other_and_loses_none() {
    const LEN: usize = 20_000;
    let [there, slow, here] = addresses();
    let _echo = server(&format!("rds echo -a {there} -p 4000"));
    let mut host = EngineHost::new(UdpLink::bind(slow.into()).unwrap()).unwrap();
    let (config, capacity, clock) = (Config::new(slow.into()), Capacity::default(), Clock::start());
    let memory = zeros(config.memory_len(capacity.connections));
    let tables = Tables::<Heap>::allocate(&capacity).unwrap();
    let mut rds = Rds::open(host.nic(), &config, tables, memory, &mut rand::rng()).unwrap();
    let socket = rds.bind(0, zeros(queue_len(2, LEN))).unwrap();
    let mut until = |is_done: &mut dyn FnMut(&mut Rds<Heap>, &Socket) -> bool| {
        while !is_done(&mut rds, &socket) {
            assert!(clock.now().as_nanos() < 120_000_000_000, "it never happened");
            host.wait(Some(Duration::from_millis(1))).unwrap();
            while rds.poll(host.nic(), clock.now()).is_some() {}
        }
    };

    // It sends until it is held back, and then stops running while another client is served.
    let (mut sent, mut received) = (0, 0);
    until(&mut |rds, socket| {
        let result = rds.send_to(socket, (there, 4000).into(), salted(LEN, sent));
        sent += usize::from(result.is_ok());
        result.is_err_and(|refused| refused.why == Error::Congested)
    });
    assert_eq!(send(&format!("-a {there} -I {here} -p 4000"), "hi").succeeds(), "hi");
    until(&mut |rds, socket| {
        while let Some(echo) = rds.recv_from(socket) {
            assert!(*echo.bytes == *salted(LEN, received));
            received += 1;
        }
        received == sent
    });
}

#[test]
fn ping_counts_or_runs_until_interrupted() {
    let [there, here] = addresses();
    let _echo = server(&format!("rds echo -a {there} -p 4000"));
    let ping = format!("rds ping -a {there} -I {here}");
    let last = keyway(&format!("{ping} -C 3 --json")).result();
    assert!(last["ping"] == 3 && last["from"] == there.to_string(), "{last}");
    keyway(&ping).after("2: answer from").signal(Signal::INT).succeeds();
}

#[test]
fn perf_counts_the_echoes() {
    let [there, here] = addresses();
    let _echo = server(&format!("rds echo -a {there} -p 4000"));
    for size in [0, 64, 1 << 20] {
        let perf = format!("rds perf -a {there} -I {here} -p 4000 --size {size} --seconds 0.05");
        let result = keyway(&format!("{perf} --json")).result();
        let [messages, seconds, rate] =
            ["messages", "seconds", "msgs_per_s"].map(|key| result[key].as_f64().unwrap());
        assert!(messages >= 1.0 && seconds >= 0.05, "{result}");
        assert!(result["size"] == size && (rate * seconds - messages).abs() < 0.01, "{result}");
    }
}

#[test]
fn it_runs_over_iwarp_too() {
    let [there, here] = addresses();
    let _echo = server(&format!("--backend iwarp rds echo -a {there} -p 4000"));
    for input in ["short".into(), "long".repeat(1 << 18)] {
        let arguments = format!("--backend iwarp -a {there} -I {here} -p 4000");
        assert!(send(&arguments, &input).succeeds() == input);
    }
}

#[test]
fn failures_name_their_cause() {
    let [there, here] = addresses();
    let arguments = format!("-a {there} -I {here} -p 4000");
    send(&arguments, &"x".repeat((1 << 20) + 1)).fails(&["at most 1048576 bytes"]);
    let _no_rds = server(&format!("rping -s -a {there}"));
    send(&arguments, "x").fails(&["cannot connect", "listen"]);
    assert_eq!(keyway(&format!("rds echo -a {here} -p 1")).wait().status, Some(2));
}
