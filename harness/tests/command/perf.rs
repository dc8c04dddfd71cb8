use rustix::process::Signal;
use serde_json::Value;

use crate::support::{addresses, keyway, server};

pub(crate) fn measure(backend: &str, arguments: &str) -> Value {
    let [a, b] = addresses();
    let server = server(&format!("perf serve -a {a} {backend}"));
    let client = format!("perf {arguments} -a {a} -I {b} {backend} --seconds 0.05 --json");
    let result = keyway(&client).result();
    server.succeeds();
    result
}

#[test]
fn throughput_counts_the_payload_of_completed_messages() {
    for (mode, size) in [("write", 65536), ("read", 9001), ("send", 1), ("atomic", 8)] {
        for qps in [1, 20] {
            let result = measure("", &format!("{mode} --size {size} --qps {qps}"));
            let number = |key: &str| result[key].as_f64().unwrap();
            let bits = number("messages") * f64::from(size) * 8.0;
            assert!(number("messages") >= f64::from(qps), "{result}");
            assert!((number("gbit_per_s") * number("seconds") * 1e9 / bits - 1.0).abs() < 1e-6);
            assert!(result["retransmits"].is_u64() && number("msgs_per_s") > 0.0, "{result}");
        }
    }
}

#[test]
fn lnet_puts_are_measured_pulled_pushed_and_immediate() {
    for (arguments, size) in [("", 1 << 20), ("--no-extensions", 1 << 20), ("--size 100", 100)] {
        let result = measure("", &format!("lnet {arguments}"));
        assert_eq!((&result["operation"], &result["size"]), (&"lnet".into(), &size.into()));
        assert!(result["messages"].as_u64() >= Some(2), "{result}");
    }
    let [a, b] = addresses();
    assert_eq!(keyway(&format!("perf lnet -a {a} -I {b} --size 1048577")).wait().status, Some(2));
}

#[test]
fn latency_gives_percentiles() {
    for mode in ["write", "write --size 5000", "read", "send", "atomic"] {
        let result = measure("", &format!("{mode} --latency"));
        let [p50, p99] = ["p50_us", "p99_us"].map(|key| result[key].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p99, "{result}");
    }
}

#[test]
fn ctrl_c_ends_a_server_that_waits() {
    let [a] = addresses();
    server(&format!("perf serve -a {a}")).signal(Signal::INT).fails(&["interrupted"]);
}
