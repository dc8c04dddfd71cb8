//! The conformance suite between two guests with the same imitated device.

use std::time::Duration;

use super::{BNXT_RE, CXGB4, ERDMA, IRDMA_IWARP, IRDMA_ROCE, IWARP, MLX5, OLD_LIBIBVERBS};
use crate::support::{KEYWAY, Lab};

/// siw's completions do not say which messages were solicited, so the imitations on it wake for all.
const BEYOND_SIW: &str = "only_solicited_messages_wake";

/// `identity` is the device's name, vendor and part, as stock `ibv_devinfo` prints them.
/// `left_out` counts the cases that need what the device lacks. No others may be left out.
fn passes_the_suite(device: &str, identity: [&str; 3], left_out: usize) {
    let lab = Lab::take();
    let (server, client) = (lab.guest(), lab.second_guest());
    let _imitations = [server.use_driver(device), client.use_driver(device)];
    let described = server.run("ibv_devinfo");
    assert!(identity.iter().all(|word| described.contains(&format!("\t{word}\n"))), "{described}");

    let suite =
        |role| format!("'{KEYWAY}' --backend verbs conformance {role} -a {}", server.ipv4());
    let _serving = server.serve(&suite("-s"));
    let verdicts = client.spawn(&suite("-c")).within(Duration::from_secs(900)).wait().stdout;
    let cases = |verdict: &str| -> Vec<&str> {
        let lines = verdicts.lines().filter_map(|line| line.split_once(": "));
        lines.filter(|(_, rest)| rest.starts_with(verdict)).map(|(case, _)| case).collect()
    };
    let mut failed = cases("FAILED");
    failed.retain(|&case| !(case == BEYOND_SIW && IWARP.contains(&device)));
    assert_eq!(failed, [""; 0]);
    assert!(verdicts.contains("a_lookup_is_refused_or_cancelled: "), "the suite did not finish");
    let not_run = cases("not run");
    assert_eq!(not_run.len(), left_out, "{not_run:#?}");
}

#[test]
fn connectx() {
    passes_the_suite(MLX5, ["mlx5_0", "0x02c9", "4119"], 0);
}

#[test]
fn intel_on_roce() {
    passes_the_suite(IRDMA_ROCE, ["irdma0", "0x8086", "5522"], 16);
}

#[test]
fn intel_on_iwarp() {
    passes_the_suite(IRDMA_IWARP, ["irdma0", "0x8086", "14288"], 31);
}

#[test]
fn broadcom() {
    passes_the_suite(BNXT_RE, ["bnxt_re0", "0x14e4", "5968"], 11);
}

#[test]
fn chelsio() {
    passes_the_suite(CXGB4, ["cxgb4_0", "0x1425", "25601"], 31);
}

#[test]
fn erdma() {
    passes_the_suite(ERDMA, ["erdma_0", "0x1ded", "4223"], 32);
}

#[test]
fn old_libibverbs() {
    passes_the_suite(OLD_LIBIBVERBS, ["rxe0", "0xffffff", "0"], 0);
}
