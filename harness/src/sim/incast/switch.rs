//! The switch port in front of the receiver: a drop-tail queue that marks ECN.

use std::collections::VecDeque;

use rand::RngExt;

use crate::sim::{Frame, SimRng};

const ECN: u8 = 0b11;

pub(super) struct Switch {
    queue: VecDeque<Frame>,
    queued: usize,
    capacity: usize,
    pub(super) drops: u64,
    pub(super) marks: u64,
}

impl Switch {
    pub(super) fn new(capacity: u32) -> Self {
        Self { queue: VecDeque::new(), queued: 0, capacity: capacity as usize, drops: 0, marks: 0 }
    }

    pub(super) fn push(&mut self, frame: Frame) {
        if self.queued + frame.wire_len() > self.capacity {
            self.drops += 1;
        } else {
            self.queued += frame.wire_len();
            self.queue.push_back(frame);
        }
    }

    /// The next frame to leave. The chance of a mark rises from none with the queue an eighth full,
    /// to certainty with it three quarters full.
    pub(super) fn pop(&mut self, rng: &mut SimRng) -> Option<Frame> {
        let mut frame = self.queue.pop_front()?;
        self.queued -= frame.wire_len();
        let fullness = self.queued as f64 / self.capacity as f64;
        let chance = (fullness - 0.125) / (0.75 - 0.125);
        if frame.envelope.traffic_class & ECN != 0 && rng.random::<f64>() < chance {
            frame.envelope.traffic_class |= ECN;
            self.marks += 1;
        }
        Some(frame)
    }
}
