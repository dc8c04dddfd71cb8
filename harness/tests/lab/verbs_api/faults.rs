//! What the backend does about a device that enforces too little, changes or goes away.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use keyway::{
    Access, Destination, Error, Inline, Piece, Psn, QKey, QpConfig, Rc, Remote, Ud, Work,
};
use keyway_platform::Host;
use keyway_platform::verbs::Config;

use super::{connected, routed};
use crate::support::ends::{End, Ends, GUEST, on_each};
use crate::support::{KEYWAY, Lab};

/// Runs a line of bash in this guest, and returns its standard output.
#[track_caller]
fn shell(script: &str) -> String {
    let output = Command::new("bash").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn nothing_is_made_in_a_destroyed_domain() {
    on_each(&["rxe"], || {
        let End { mut host, pd, cq } = End::new(&Config::default());
        let (nic, config) = (host.nic(), QpConfig::new(&pd, &cq));
        let _survivor = nic.create_qp::<Rc>(&config).unwrap();
        nic.destroy_pd(pd).unwrap();
        assert_eq!(nic.create_qp::<Rc>(&config).unwrap_err(), Error::Unknown);
        let _in_the_same_slot = nic.create_pd().unwrap();
        assert_eq!(nic.create_qp::<Rc>(&config).unwrap_err(), Error::Unknown);
    });
}

#[test]
fn siw_never_has_a_region_within_reach_of_a_queue_pair_that_lacks_its_right() {
    on_each(&["siw"], || {
        let is_unsupported = |error| matches!(error, Error::Unsupported(_));
        let End { mut host, pd, cq } = End::new(&Config::default());
        let [first, second] = [8, 8].map(|len| host.alloc(len).unwrap());
        let (nic, config) = (host.nic(), QpConfig::new(&pd, &cq));

        let reader = nic.open::<Rc>(&config, Access::READ).unwrap();
        let readable = nic.grant(&pd, first, Access::READ).unwrap();
        let refused = nic.grant(&pd, second, Access::WRITE).unwrap_err();
        assert!(is_unsupported(refused.why));
        assert!(is_unsupported(nic.open::<Rc>(&config, Access::NONE).unwrap_err()));
        assert!(is_unsupported(nic.modify(&reader, Access::WRITE).unwrap_err()));

        // Each refusal ends with its cause.
        nic.revoke(readable).unwrap();
        nic.modify(&reader, Access::WRITE).unwrap();
        let writable = nic.grant(&pd, refused.back, Access::WRITE).unwrap();
        let refused = nic.revoke(writable).unwrap();
        let refused = nic.grant(&pd, refused, Access::ALL).unwrap_err();
        let _failed = nic.fail(reader).unwrap();
        let _open_to_all = nic.grant(&pd, refused.back, Access::ALL).unwrap();

        let other = nic.create_pd().unwrap();
        let _apart = nic.open::<Rc>(&QpConfig::new(&other, &cq), Access::NONE).unwrap();
    });
}

#[test]
fn on_iwarp_a_sink_is_registered_alone_and_only_for_its_read() {
    on_each(&["siw"], || {
        const LEN: usize = 777;
        let is_registered = || shell("rdma resource show mr").contains(&format!("mrlen {LEN} "));
        let (Ends { mut client, mut server }, conn) = connected();
        let region = server.grant(&[9; 1000], Access::READ);
        let nowhere = Remote { address: 0, ..region.remote() };
        for (from, bytes) in [(region.remote(), Some(9)), (nowhere, None)] {
            let into = Piece::part(client.host.alloc(1000).unwrap(), ..LEN);
            client.nic().post(conn.qp(), Work::read(into, from)).unwrap();
            assert!(is_registered());
            let done = client.host.next_done(&client.cq).unwrap();
            assert!(!is_registered());
            let succeeded = done.result.is_ok();
            assert_eq!(succeeded.then(|| done.into_buffer().unwrap()[LEN - 1]), bytes);
        }
    });
}

/// This libibverbs cannot say that the kernel copies pinned pages at a `fork`, as old kernels do not.
#[test]
fn registered_memory_is_kept_from_a_child_unless_the_kernel_copies_it() {
    on_each(&["old-libibverbs"], || {
        let mut end = End::new(&Config::default());
        let region = end.grant(&vec![0; 1 << 20], Access::WRITE);
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, mapping) = maps.split_once(&format!("\n{:x}-", region.remote().address)).unwrap();
        let flags = mapping.lines().find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.split_whitespace().any(|flag| flag == "dc"), "{flags}");
    });
}

#[test]
fn datagrams_follow_a_change_of_address() {
    /// Puts the guest's addresses back.
    struct Undo;
    impl Drop for Undo {
        fn drop(&mut self) {
            shell(
                "ip route replace local 192.0.2.2 dev eth0 table local src 192.0.2.2
                 ip address delete 192.0.2.50/24 dev eth0",
            );
        }
    }

    on_each(&["rxe"], || {
        const KEY: QKey = QKey(1);
        let mut ends = routed();
        let [sender, receiver] = ends.both().map(|End { host, pd, cq }| {
            let nic = host.nic();
            let qp = nic.open::<Ud>(&QpConfig::new(pd, cq), KEY).unwrap();
            let qp = nic.rtr(qp, ()).unwrap();
            nic.rts(qp, Psn::new(0)).unwrap()
        });
        let to = Destination::new(GUEST.into(), ends.server.nic().qpn(&receiver).unwrap(), KEY);
        let source_of_a_datagram = |ends: &mut Ends| {
            ends.client.host.wait(Some(Duration::ZERO)).unwrap();
            let buffer = ends.server.host.alloc(8).unwrap();
            ends.server.nic().post(&receiver, Work::recv(buffer)).unwrap();
            ends.client.nic().post(&sender, Work::send_to(Inline::new(b"?"), to)).unwrap();
            let done = ends.until(|Ends { server: end, .. }| end.host.nic().poll(&end.cq));
            done.result.unwrap().sender.unwrap().address
        };
        assert_eq!(source_of_a_datagram(&mut ends), GUEST);

        let _undo = Undo;
        shell(
            "ip address add 192.0.2.50/24 dev eth0
             ip route replace local 192.0.2.2 dev eth0 table local src 192.0.2.50
             until grep -qs c000:0232 /sys/class/infiniband/rxe0/ports/1/gids/?; do sleep 0.1; done",
        );
        // The kernel announces the new GID a little after it has added it.
        ends.client.host.wait(Some(Duration::ZERO)).unwrap();
        let moved = IpAddr::from([192, 0, 2, 50]);
        assert!((0..5).any(|_| {
            ends.client.host.wait(Some(Duration::from_millis(200))).unwrap();
            source_of_a_datagram(&mut ends) == moved
        }));
    });
}

#[test]
fn a_listener_learns_that_its_device_has_been_removed() {
    let lab = Lab::take();
    let guest = lab.guest();
    let _spare = guest.change(
        "ip link add spare type dummy; ip address add 198.51.100.1/24 dev spare
         ip link set spare up; rdma link add rxe1 type rxe netdev spare",
        "ip link delete spare",
    );
    let server = guest.serve(&format!("'{KEYWAY}' --backend verbs rping -s -a 198.51.100.1"));
    // This ends only when no process has the device open.
    let removal = guest.spawn("rdma link delete rxe1");
    let exit = server.wait();
    assert!(exit.status == 1 && exit.stderr.contains("the device has been removed"), "{exit:?}");
    removal.succeeds();
}
