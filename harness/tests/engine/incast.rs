//! Many senders through one switch. The runs are seeded and on a virtual clock, so they repeat exactly.

use keyway_harness::sim::incast::{Mode, Scenario};

#[test]
fn one_sender_fills_the_link_in_every_mode() {
    for mode in [Mode::Write, Mode::Read, Mode::Dcqcn, Mode::Tid] {
        let report = Scenario { senders: 1, bytes: 4 << 20, ..Scenario::new(mode) }.run().unwrap();
        assert!(report.goodput > 0.95 && report.drops == 0, "{mode:?}: {report:?}");
    }
}

#[test]
fn rate_control_saves_what_plain_writes_lose_to_a_full_queue() {
    let [plain, controlled] =
        [Mode::Write, Mode::Dcqcn].map(|mode| Scenario::new(mode).run().unwrap());
    assert!(controlled.goodput > plain.goodput.max(0.85), "{controlled:?} against {plain:?}");
    assert!(controlled.drops < plain.drops / 4, "{controlled:?} against {plain:?}");
}

#[test]
fn a_lone_sender_keeps_most_of_the_link_at_one_percent_loss() {
    for mode in [Mode::Write, Mode::Read] {
        let lossy = Scenario { senders: 1, loss: 0.01, bytes: 32 << 20, ..Scenario::new(mode) };
        let report = lossy.run().unwrap();
        assert!(report.goodput >= 0.8, "{mode:?}: {report:?}");
    }
}

#[test]
fn grants_keep_the_link_full_and_fair_with_no_drop() {
    let report = Scenario::new(Mode::Tid).run().unwrap();
    assert!(report.drops == 0 && report.goodput >= 0.90 && report.fairness >= 0.95, "{report:?}");
}

#[test]
fn selective_resend_keeps_the_link_full_under_loss() {
    let lossy = Scenario { senders: 1, loss: 0.01, bytes: 16 << 20, ..Scenario::new(Mode::Tid) };
    let report = lossy.run().unwrap();
    assert!(report.goodput >= 0.85 && report.retransmits > 0, "{report:?}");
}
