//! Who has something to send, and whose timer is next, so that nothing ever scans a table.
//!
//! Both are hints that are never withdrawn. A task that is woken or timed out for nothing finds
//! nothing to do, which is cheaper than keeping a heap exact on every acknowledgement.

use super::Ix;
use crate::Instant;
use crate::storage::{Row, Storage};

#[derive(Clone, Copy, Hash)]
pub(crate) struct ScheduleRow {
    /// These fields describe the task with this row's index.
    is_ready: bool,
    #[cfg(feature = "ethernet")]
    is_parked: bool,
    next_ready: Option<Ix>,
    heap_place: Option<Ix>,
    /// These two are the timer heap's element with this row's index, which may be any task's.
    timer_task: Option<Ix>,
    timer_at: Instant,
}

impl Row for ScheduleRow {
    const EMPTY: Self = Self {
        is_ready: false,
        #[cfg(feature = "ethernet")]
        is_parked: false,
        next_ready: None,
        heap_place: None,
        timer_task: None,
        timer_at: Instant::ZERO,
    };
}

#[cfg_attr(feature = "inspect", derive(educe::Educe), educe(Hash))]
pub(crate) struct Schedule<S: Storage> {
    rows: S::Table<ScheduleRow>,
    first_ready: Option<Ix>,
    last_ready: Option<Ix>,
    /// The first and the last of the ready tasks that have stepped out of the queue.
    #[cfg(feature = "ethernet")]
    parked: Option<(Ix, Ix)>,
    timers: usize,
}

impl<S: Storage> Schedule<S> {
    pub(crate) fn new(rows: S::Table<ScheduleRow>) -> Self {
        Self {
            rows,
            first_ready: None,
            last_ready: None,
            #[cfg(feature = "ethernet")]
            parked: None,
            timers: 0,
        }
    }

    /// Puts `task` at the back of the ready queue, unless it is in it or is parked.
    #[inline]
    pub(crate) fn wake(&mut self, task: Ix) {
        let Some(row) = task.of_mut(&mut self.rows).filter(|row| !row.is_ready) else {
            return;
        };
        row.is_ready = true;
        match self.last_ready.replace(task).and_then(|last| last.of_mut(&mut self.rows)) {
            Some(last) => last.next_ready = Some(task),
            None => self.first_ready = Some(task),
        }
    }

    /// The task whose turn it is.
    #[inline]
    pub(crate) fn current(&self) -> Option<Ix> {
        self.first_ready
    }

    /// Takes the current task out of the ready queue.
    #[inline]
    pub(crate) fn rest(&mut self) {
        let Some(row) = self.first_ready.and_then(|first| first.of_mut(&mut self.rows)) else {
            return;
        };
        row.is_ready = false;
        self.first_ready = row.next_ready.take();
        if self.first_ready.is_none() {
            self.last_ready = None;
        }
    }

    /// Sends the current task to the back of the ready queue.
    #[inline]
    pub(crate) fn rotate(&mut self) {
        if let Some(task) = self.first_ready.filter(|_| self.first_ready != self.last_ready) {
            self.rest();
            self.wake(task);
        }
    }

    /// Sets the current task aside until [`resume`](Self::resume).
    #[cfg(feature = "ethernet")]
    pub(crate) fn park(&mut self) {
        let Some(task) = self.first_ready else { return };
        self.rest();
        if let Some(row) = task.of_mut(&mut self.rows) {
            row.is_ready = true;
            row.is_parked = true;
        }
        if let Some(last) = self.parked.and_then(|(_, last)| last.of_mut(&mut self.rows)) {
            last.next_ready = Some(task);
        }
        self.parked = Some((self.parked.map_or(task, |(first, _)| first), task));
    }

    #[cfg(feature = "ethernet")]
    pub(crate) fn is_parked(&self, task: Ix) -> bool {
        task.of(&self.rows).is_some_and(|row| row.is_parked)
    }

    #[cfg(feature = "ethernet")]
    #[inline]
    pub(crate) const fn has_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// Puts the parked tasks back at the front of the ready queue, in their order.
    #[cfg(feature = "ethernet")]
    #[cold]
    pub(crate) fn resume(&mut self) {
        let Some((first, last)) = self.parked.take() else { return };
        let mut next = Some(first);
        while let Some(row) = next.and_then(|task| task.of_mut(&mut self.rows)) {
            row.is_parked = false;
            next = row.next_ready;
            row.next_ready = next.or(self.first_ready);
        }
        self.first_ready = Some(first);
        self.last_ready = self.last_ready.or(Some(last));
    }

    /// When there may next be something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.first_ready.map(|_| Instant::ZERO).or(self.timer(0).map(|(at, _)| at))
    }

    /// Makes [`expired`](Self::expired) return `task` no later than `at`.
    #[inline]
    pub(crate) fn arm(&mut self, task: Ix, at: Instant) {
        let place = task.of(&self.rows).and_then(|row| row.heap_place).map(Ix::position);
        if place.and_then(|place| self.timer(place)).is_none_or(|(armed, _)| at < armed) {
            self.arm_earlier(task, at, place);
        }
    }

    /// Takes out a task whose timer has run out, if there is one.
    #[inline]
    pub(crate) fn expired(&mut self, now: Instant) -> Option<Ix> {
        let (_, task) = self.timer(0).filter(|&(at, _)| at <= now)?;
        self.remove_earliest(task);
        Some(task)
    }

    #[inline(never)]
    fn arm_earlier(&mut self, task: Ix, at: Instant, place: Option<usize>) {
        let mut hole = place.unwrap_or(self.timers);
        self.timers = self.timers.max(hole.saturating_add(1));
        while let Some(parent) = hole.checked_sub(1).map(|below| below / 2)
            && let Some(later) = self.timer(parent).filter(|&(armed, _)| armed > at)
        {
            self.set_timer(hole, later);
            hole = parent;
        }
        self.set_timer(hole, (at, task));
    }

    fn remove_earliest(&mut self, task: Ix) {
        let remaining = self.timers.saturating_sub(1);
        let last = self.timer(remaining).filter(|_| remaining > 0);
        self.timers = remaining;
        if let Some(row) = task.of_mut(&mut self.rows) {
            row.heap_place = None;
        }
        let Some(last) = last else { return };
        let mut hole = 0;
        while let Some((child, earlier)) =
            self.earlier_child(hole).filter(|(_, timer)| timer.0 < last.0)
        {
            self.set_timer(hole, earlier);
            hole = child;
        }
        self.set_timer(hole, last);
    }

    fn earlier_child(&self, place: usize) -> Option<(usize, (Instant, Ix))> {
        let left = place.checked_mul(2)? | 1;
        let right = left.checked_add(1)?;
        let first = self.timer(left)?;
        Some(
            self.timer(right)
                .filter(|second| second.0 < first.0)
                .map_or((left, first), |second| (right, second)),
        )
    }

    #[inline]
    fn timer(&self, place: usize) -> Option<(Instant, Ix)> {
        let row = self.rows.get(place).filter(|_| place < self.timers)?;
        Some((row.timer_at, row.timer_task?))
    }

    fn set_timer(&mut self, place: usize, (at, task): (Instant, Ix)) {
        if let Some(row) = self.rows.get_mut(place) {
            row.timer_at = at;
            row.timer_task = Some(task);
        }
        if let Some(row) = task.of_mut(&mut self.rows) {
            row.heap_place = Ix::at(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{Borrowed, rows};
    use proptest::prelude::*;

    type Tasks<'a> = Schedule<Borrowed<'a, &'static mut [u8]>>;

    proptest! {
        #[test]
        fn timers_expire_in_order_at_their_earliest_arming(
            steps in proptest::collection::vec((0..12usize, 1..50u64, any::<bool>()), 0..200),
        ) {
            let mut rows = rows::<_, 12>();
            let (mut schedule, mut model) = (Tasks::new(&mut rows), [None::<Instant>; 12]);
            for (task, time, arm) in steps {
                let time = Instant::from_nanos(time);
                if arm {
                    schedule.arm(Ix::at(task).unwrap(), time);
                    model[task] = Some(model[task].map_or(time, |armed| armed.min(time)));
                } else {
                    let due = model.into_iter().flatten().min().filter(|&at| at <= time);
                    let expired = schedule.expired(time).map(|task| model[task.position()].take().unwrap());
                    prop_assert_eq!(expired, due);
                }
                prop_assert_eq!(schedule.deadline(), model.into_iter().flatten().min());
            }
        }
    }

    #[test]
    fn ready_tasks_take_turns_and_are_queued_once() {
        let mut rows = rows::<_, 3>();
        let mut schedule = Tasks::new(&mut rows);
        let [a, b, c] = [0, 1, 2].map(|position| Ix::at(position).unwrap());
        [b, a, b, c].into_iter().for_each(|task| schedule.wake(task));
        schedule.rotate();
        for task in [a, c, b] {
            assert_eq!(
                (schedule.current(), schedule.deadline()),
                (Some(task), Some(Instant::ZERO))
            );
            schedule.rest();
        }
        assert_eq!((schedule.current(), schedule.deadline()), (None, None));
    }
}
