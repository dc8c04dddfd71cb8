//! TID RDMA: against itself under faults, and against a scripted peer for each rule.

mod faults;
mod negotiation;
mod outages;
mod requester;
mod responder;
mod script;
mod sequence;
mod star;

use keyway::roce::tid::{Capacity, Settings, Tables};
use keyway::wire::tid::Message;
use keyway_harness::sim::{Frame, SimNic};

/// Segments of one page, for requests of any length.
fn enable(nic: &mut SimNic, adjust: impl FnOnce(&mut Settings, &mut Capacity)) {
    let (mut settings, mut capacity) = (Settings::DEFAULT, Capacity::default());
    (settings.segment, settings.threshold) = (4096, 1);
    adjust(&mut settings, &mut capacity);
    nic.enable_tid(settings, Tables::allocate(&capacity).unwrap()).unwrap();
}

fn message(frame: &Frame) -> Option<(Message, &[u8])> {
    Message::parse(&frame.packet()?).ok()
}

/// The flows, entries, bytes and waiting transfers.
fn held<B: keyway::Buffer>(nic: &SimNic<B>) -> [usize; 4] {
    let usage = nic.tid_usage();
    [usage.flows, usage.entries, usage.bytes as usize, usage.waiting]
}
