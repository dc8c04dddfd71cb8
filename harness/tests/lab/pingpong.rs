//! `keyway pingpong` against rdma-core's `ibv_*_pingpong`, on rxe.

use crate::support::{KEYWAY, Lab, Port};

/// Plays both roles, with checks on. `arguments` are those that both programs take.
fn both_roles(lab: &Lab, transport: &str, arguments: &str) {
    let (host, guest) = (lab.host(), lab.guest());
    let stock = format!("ibv_{transport}_pingpong -g 1 -c -n 20 {arguments}");
    let ours = format!("'{KEYWAY}' pingpong {transport} -I {} -c -n 20 {arguments}", host.ipv4());
    // Stock programs report wrong data, but exit with status 0.
    let check = |stock: String, ours: String| {
        assert!(stock.contains("20 iters") && !stock.contains("invalid data"), "{stock}");
        assert!(ours.starts_with("20 round trips"), "{ours}");
    };

    let server = host.serve(&ours);
    check(guest.run(&format!("{stock} {}", host.ipv4())), server.succeeds());

    let server = guest.serve_on(Port::Tcp(18515), &stock);
    let client = host.run(&format!("{ours} {}", guest.ipv4()));
    check(server.succeeds(), client);
}

#[test]
fn every_transport_with_its_defaults() {
    let lab = Lab::take();
    for transport in ["rc", "uc", "ud"] {
        both_roles(&lab, transport, "");
    }
}

#[test]
fn rc_at_every_mtu() {
    let lab = Lab::take();
    let _mtu = lab.mtu(4200);
    for mtu in [256, 512, 1024, 2048, 4096] {
        both_roles(&lab, "rc", &format!("-m {mtu} -s 20001"));
    }
}

#[test]
fn uc_and_ud_with_padding() {
    let lab = Lab::take();
    both_roles(&lab, "uc", "-m 512 -s 9002");
    both_roles(&lab, "ud", "-s 3");
}
