//! Many senders and one receiver, through one switch: the real engine under congestion and loss.
//!
//! From a cold start, every sender moves an equal share of the bytes into the receiver's memory.
//!
//! ```
//! use keyway_harness::sim::incast::{Mode, Scenario};
//!
//! let report = Scenario { senders: 1, bytes: 4 << 20, ..Scenario::new(Mode::Write) }.run()?;
//! assert!(report.goodput > 0.95 && report.drops == 0);
//! # Ok::<(), anyhow::Error>(())
//! ```

mod fabric;
mod switch;
mod tuning;
mod workload;

use anyhow::{Result, ensure};
use keyway::Instant;

use super::Link;
use fabric::Fabric;
use workload::Workload;

/// Every link of the fabric.
const LINK: Link = Link::DEFAULT;

/// A run that takes this many times as long as the link needs is cut short.
const PATIENCE: f64 = 20.0;

/// How the bytes are moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Senders WRITE, held back only by their windows
    Write,
    /// The receiver READs, no more at once than its switch port can queue
    Read,
    /// Senders WRITE, and obey congestion notifications
    Dcqcn,
    /// Senders WRITE by TID RDMA, and the receiver grants no more than its switch port can queue
    Tid,
}

/// What to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// How the bytes are moved.
    pub mode: Mode,
    /// How many hosts send.
    pub senders: u16,
    /// The bytes that the receiver's switch port can queue.
    pub queue: u32,
    /// The share of packets lost at random, in each direction.
    pub loss: f64,
    /// The bytes that all the senders move together. Each share is rounded up to whole messages.
    pub bytes: u64,
    /// Each queue pair's window in bytes, in place of the tuned one.
    pub window: Option<u32>,
    /// Decides every random choice.
    pub seed: u64,
}

/// How it went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Report {
    /// The payload delivered, as a share of what the link could carry until the last sender finished.
    pub goodput: f64,
    /// Jain's index of the senders' own rates: 1 if they are equal, and 1/N if one has it all.
    pub fairness: f64,
    /// The packets that found the switch's queue full.
    pub drops: u64,
    /// The packets that the switch marked as congested.
    pub marks: u64,
    /// The request packets that were sent again.
    pub retransmits: u64,
    /// The connections that ran out of retries, and were made again.
    pub reconnects: u64,
}

impl Scenario {
    /// 64 senders move 128 MiB through a queue of 256 KiB, with no random loss.
    pub const fn new(mode: Mode) -> Self {
        Self {
            mode,
            senders: 64,
            queue: 256 << 10,
            loss: 0.0,
            bytes: 128 << 20,
            window: None,
            seed: 1,
        }
    }

    /// Runs it, and checks every byte that was delivered.
    pub fn run(&self) -> Result<Report> {
        ensure!(self.senders > 0 && self.bytes > 0, "there is nothing to send");
        let mut fabric = Fabric::new(self)?;
        let mut workload = Workload::new(self, &mut fabric)?;
        while !workload.is_connected() {
            let host = fabric.step()?;
            workload.serve(host, &mut fabric)?;
        }

        let start = fabric.begin(self.loss);
        let seconds = |until: Instant| until.since(start).as_secs_f64();
        let bytes_per_second = LINK.bits_per_second as f64 / 8.0;
        // Even a short run gets long enough to connect again.
        let limit = (PATIENCE * workload.bytes() as f64 / bytes_per_second).max(0.1);
        workload.begin(&mut fabric)?;
        while !workload.is_done() && seconds(fabric.now()) < limit {
            let host = fabric.step()?;
            workload.serve(host, &mut fabric)?;
        }

        let end = fabric.now();
        let shares = workload.verify(&mut fabric)?;
        let rates: Vec<_> = shares
            .iter()
            .map(|share| share.bytes as f64 / seconds(share.finished.unwrap_or(end)))
            .collect();
        let delivered: u64 = shares.iter().map(|share| share.bytes).sum();
        Ok(Report {
            goodput: delivered as f64 / (bytes_per_second * seconds(end)),
            fairness: jain_index(&rates),
            drops: fabric.switch.drops,
            marks: fabric.switch.marks,
            retransmits: fabric.retransmits(),
            reconnects: workload.reconnects,
        })
    }
}

/// Zero if nobody got anything.
fn jain_index(rates: &[f64]) -> f64 {
    let (sum, squares): (f64, f64) =
        (rates.iter().sum(), rates.iter().map(|rate| rate * rate).sum());
    if squares == 0.0 { 0.0 } else { sum * sum / (rates.len() as f64 * squares) }
}

#[cfg(test)]
mod tests {
    use super::jain_index;

    #[test]
    fn fairness_runs_from_one_over_n_to_one() {
        let indices = [[5.0; 4], [8.0, 0.0, 0.0, 0.0], [1.0, 1.0, 3.0, 3.0], [0.0; 4]]
            .map(|rates| jain_index(&rates));
        assert_eq!(indices, [1.0, 0.25, 0.8, 0.0]);
    }
}
