//! What all of an engine's RC queue pairs may have in flight together: a window and a quarter.
//!
//! A queue pair takes a few packets' worth at a time, and gives them back when they are acknowledged
//! or time out. When the budget is spent, those that hold none of it wait in line, and the others
//! get no more until they have given all theirs back and joined the line.

use super::task::Task;
use crate::storage::{Row, Storage};
use crate::table::{Ix, Schedule};

/// One queue pair's whole window, whatever its path MTU.
const WINDOW: u32 = 1 << 24;
const TOTAL: u32 = WINDOW + WINDOW / 4;

/// What a packet takes, for a queue pair whose window is `packets`.
#[inline]
pub(super) fn cost_of_packet(packets: u16) -> u32 {
    WINDOW.checked_div(packets.into()).unwrap_or(0)
}

/// The queue pair behind this one in the line, or this one if it is the last.
#[derive(Clone, Copy, Hash)]
pub(super) struct Waiter(Option<Ix>);

impl Row for Waiter {
    const EMPTY: Self = Self(None);
}

/// What a queue pair that asks may send.
pub(super) enum Allowance {
    All,
    /// One request packet, beyond the budget.
    One,
    Nothing,
}

#[cfg_attr(feature = "inspect", derive(educe::Educe), educe(Hash))]
pub(super) struct Budget<S: Storage> {
    used: u32,
    /// A place is never withdrawn, so it can outlive its queue pair.
    line: S::Table<Waiter>,
    first: Option<Ix>,
    last: Option<Ix>,
    /// The first in line has asked in vain in this turn, and keeps its place.
    was_refused: bool,
    /// So many of those in line may each send one packet beyond the budget.
    passes: u16,
}

impl<S: Storage> Budget<S> {
    pub(super) fn new(line: S::Table<Waiter>) -> Self {
        Self { used: 0, line, first: None, last: None, was_refused: false, passes: 0 }
    }

    #[inline]
    pub(super) const fn is_contended(&self) -> bool {
        self.first.is_some()
    }

    #[cfg(feature = "inspect")]
    pub(super) const fn is_unused(&self) -> bool {
        self.used == 0 && self.first.is_none()
    }

    /// Answers queue pair `ix`, which has `held` and wants `more`. If it gets nothing, either the
    /// budget or its own acknowledgement wakes it.
    #[inline]
    pub(super) fn ask(&mut self, ix: Ix, held: u32, more: u32) -> Allowance {
        let left = TOTAL.checked_sub(self.used.saturating_add(more));
        let is_its_turn = self.first.is_none_or(|first| first == ix);
        // As in a switch with dynamic thresholds, nobody holds more than four times what it leaves
        // free. So one on a long path, or with a dead peer, always leaves room for the next.
        if left
            .is_some_and(|left| is_its_turn && (held == 0 || held.saturating_add(more) / 4 <= left))
        {
            Allowance::All
        } else if held == 0 {
            self.wait(ix)
        } else {
            Allowance::Nothing
        }
    }

    fn wait(&mut self, ix: Ix) -> Allowance {
        if let Some(place @ Waiter(None)) = ix.of_mut(&mut self.line) {
            *place = Waiter(Some(ix));
            match self.last.replace(ix).and_then(|last| last.of_mut(&mut self.line)) {
                Some(last) => *last = Waiter(Some(ix)),
                None => self.first = Some(ix),
            }
        }
        if self.first == Some(ix) {
            if let Some(passes) = self.passes.checked_sub(1) {
                self.passes = passes;
                return Allowance::One;
            }
            self.was_refused = true;
        }
        Allowance::Nothing
    }

    /// Notes that a queue pair which held `before` now holds `after`.
    pub(super) fn charge(&mut self, before: u32, after: u32, schedule: &mut Schedule<S>) {
        self.used = self.used.wrapping_add(after).wrapping_sub(before);
        if after < before {
            self.wake_first(schedule);
        }
    }

    /// Notes that a queue pair has held its share for a whole timeout. Those in line may have dead
    /// peers too, and would each do the same in turn. So each timeout lets two more of them find
    /// out with one packet, and a line of thousands clears in a dozen timeouts.
    pub(super) const fn note_timeout(&mut self) {
        if self.is_contended() {
            self.passes = self.passes.saturating_add(2);
        }
    }

    /// Follows each turn of queue pair `ix`. The first in line has now been served, or wants nothing.
    #[inline]
    pub(super) fn end_turn(&mut self, ix: Ix, schedule: &mut Schedule<S>) {
        if self.first == Some(ix) && !core::mem::take(&mut self.was_refused) {
            self.pop();
            self.wake_first(schedule);
        }
    }

    fn pop(&mut self) {
        let next = self.first.and_then(|first| first.of_mut(&mut self.line)?.0.take());
        self.first = next.filter(|_| self.first != self.last);
        if self.first.is_none() {
            self.last = None;
            self.passes = 0;
        }
    }

    /// One that waits for a neighbour loses its place, so as to hold up nobody.
    fn wake_first(&mut self, schedule: &mut Schedule<S>) {
        while let Some(first) = self.first.map(Task::Qp) {
            if !first.is_parked(schedule) {
                return first.wake(schedule);
            }
            self.pop();
        }
    }
}
