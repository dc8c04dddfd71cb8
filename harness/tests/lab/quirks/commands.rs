//! The command on imitated hardware.

use super::{BNXT_RE, OLD_LIBIBVERBS};
use crate::support::{KEYWAY, Lab};

/// LNet grants a region where there are no windows, and Broadcom only claims to have them.
#[test]
fn lnet_moves_a_file_without_windows() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let _imitation = guest.use_driver(BNXT_RE);
    let _server = host.serve(&format!(
        "exec '{KEYWAY}' lnet serve -a {} --store $(mktemp -d -p $LAB_SHARE)",
        host.ipv4()
    ));
    let lnet = format!("'{KEYWAY}' --backend verbs lnet");
    let route = format!("-a {} -I {} --match 1", host.ipv4(), guest.ipv4());
    guest.run(&format!(
        "cd $(mktemp -d); head -c 100000 /dev/urandom >out
         {lnet} put {route} out; {lnet} get {route} back; cmp out back"
    ));
}

/// libibverbs before 32 has no `ibv_query_gid_ex`.
#[test]
fn an_old_libibverbs_lists_the_same_gids_or_is_named_as_the_cause() {
    let lab = Lab::take();
    let guest = lab.guest();
    let devices = format!("'{KEYWAY}' devices");
    let _imitation = guest.use_driver(OLD_LIBIBVERBS);
    let expected = guest.run(&format!("LD_PRELOAD= {devices}"));
    assert!(expected.contains("192.0.2.2 (RoCEv2)"), "{expected}");
    let listing = guest.spawn(&devices).wait();
    if listing.status == 0 {
        assert_eq!(listing.stdout, expected);
    } else {
        assert!(listing.stderr.contains("libibverbs"), "{listing:?}");
    }
}
