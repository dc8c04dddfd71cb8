//! A NIC that breaks or goes away while it has work.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use keyway::{Access, Event, Inline, Work};
use keyway_platform::Host;

use super::MLX5;
use crate::support::ends::{Ends, on_each};

/// Starts one of the faults in `harness/lab/quirks/faults.c`.
fn start(fault: &str) {
    let folder = PathBuf::from(std::env::var_os("LAB_FAULTS").unwrap());
    std::fs::write(folder.join(fault), "").unwrap();
}

#[test]
fn a_removed_device_gives_back_its_work_and_its_memory() {
    on_each(&[MLX5], || {
        let mut ends = Ends::new();
        let [conn, _] = ends.connect();
        let client = &mut ends.client;
        let region = client.grant(b"granted", Access::WRITE);
        let buffer = client.buffer(b"posted");
        client.nic().post(conn.qp(), Work::recv(buffer)).unwrap();

        start("unplugged");
        // A real removal makes the descriptor of events ready. Here a change of GID does.
        let script =
            "for step in add delete; do ip address $step 192.0.2.50/24 dev eth0; sleep 1; done";
        assert!(Command::new("bash").args(["-ec", script]).status().unwrap().success());
        let error = client.host.wait(Some(Duration::from_secs(30))).unwrap_err();

        let done = client.host.nic().poll(&client.cq).expect("the receive did not come back");
        assert!(done.result.is_err());
        assert_eq!(&*done.into_buffer().unwrap(), b"posted");
        assert_eq!(&*client.nic().revoke(region).unwrap(), b"granted");
        assert!(error.to_string().contains("the device has been removed"), "{error}");
    });
}

#[test]
fn a_lost_completion_fails_its_queue_pair() {
    on_each(&[MLX5], || {
        let mut ends = Ends::new();
        let [conn, _] = ends.connect();
        let target = ends.server.grant(&[0], Access::WRITE).remote();
        let client = &mut ends.client;
        start("loses-completions");
        client.nic().post(conn.qp(), Work::write(Inline::new(&[1]), target)).unwrap();
        assert!(client.done().result.is_err());
        let mut events = std::iter::from_fn(|| client.host.nic().poll_event(&client.cq));
        assert!(events.any(|event| matches!(event, Event::Failed(qp, _) if qp == conn.id())));
    });
}
