//! `keyway sim`: the real engine in simulated networks.

use anyhow::Result;
use keyway_harness::sim::incast::{Report, Scenario};
use serde_json::json;

use super::Options;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Many senders to one receiver, through a switch with 25 Gb/s links and a 10 µs round trip
    Incast(Scenario),
    /// Run every protocol through seeded faults, and check what it promises
    Soak(super::soak::Args),
}

pub(crate) fn run(options: &Options, args: &Args) -> Result<()> {
    match args {
        Args::Incast(scenario) => incast(options, scenario),
        Args::Soak(args) => super::soak::run(options, args),
    }
}

fn incast(options: &Options, scenario: &Scenario) -> Result<()> {
    let Report { goodput, fairness, drops, marks, retransmits, reconnects } = scenario.run()?;
    options.report(
        format_args!(
            "goodput {goodput:.3}, fairness {fairness:.3}, {drops} drops, {marks} marks, \
             {retransmits} retransmits, {reconnects} reconnects"
        ),
        json!({
            "goodput": goodput, "fairness": fairness, "drops": drops, "marks": marks,
            "retransmits": retransmits, "reconnects": reconnects,
        }),
    )
}
