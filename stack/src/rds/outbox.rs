//! Messages, from `send_to` until they are given back, and each connection's queue of them.
//!
//! A message gets its sequence number only when it is begun, so those for a congested port can wait
//! while later ones for other ports pass them.

use core::iter::successors;
use core::mem::take;

use super::{Event, Message, Reason};
use crate::invariant::Expected;
use crate::storage::Storage;
use crate::table::{Ix, Slab};
use crate::{Buffer, Done, Error, Table, WorkKind};

/// The number of the first probe. See [`Queue::needs_probe`].
const PROBE: u64 = 1;

pub(super) struct Entry<M> {
    /// The answer to a ping has none.
    pub(super) message: Option<Message<M>>,
    pub(super) source: u16,
    pub(super) destination: u16,
    pub(super) sequence: u64,
    /// Whether it has been begun on any connection, and so has its `sequence`.
    pub(super) started: bool,
    /// Whether some of its fragments are still to be posted on this one.
    pub(super) under_way: bool,
    /// Whether its READ failed. The message then fails even if the peer acknowledges it.
    is_unread: bool,
    result: Result<(), Reason>,
    next: Option<Ix>,
}

impl<M: Buffer> Entry<M> {
    pub(super) const fn new(message: Option<Message<M>>, source: u16, destination: u16) -> Self {
        Self {
            message,
            source,
            destination,
            sequence: 0,
            started: false,
            under_way: false,
            is_unread: false,
            result: Ok(()),
            next: None,
        }
    }

    pub(super) fn has_transfer(&self) -> bool {
        self.message.as_ref().is_some_and(|message| message.transfer.is_some())
    }

    fn is_busy(&self) -> bool {
        self.under_way || self.is_unread || self.message.as_ref().is_some_and(Message::is_lent)
    }
}

/// Entries, oldest first.
#[derive(Default)]
struct Fifo {
    first: Option<Ix>,
    last: Option<Ix>,
}

impl Fifo {
    fn push<S: Storage>(&mut self, ix: Ix, entries: &mut Slab<S, Entry<S::Buf>>) {
        self.append(&Self { first: Some(ix), last: Some(ix) }, entries);
    }

    fn append<S: Storage>(&mut self, other: &Self, entries: &mut Slab<S, Entry<S::Buf>>) {
        match self.last.and_then(|last| entries.row_mut(last)) {
            Some(last) => last.next = other.first,
            None => self.first = other.first,
        }
        self.last = other.last.or(self.last);
    }

    fn pop<S: Storage>(&mut self, entries: &mut Slab<S, Entry<S::Buf>>) -> Option<Ix> {
        let first = self.first?;
        self.first = entries.row_mut(first)?.next.take();
        self.last = self.first.and(self.last);
        Some(first)
    }
}

pub(super) struct Outbox<S: Storage> {
    pub(super) entries: Slab<S, Entry<S::Buf>>,
    finished: Fifo,
    used: usize,
    /// The rows that were asked for, which are half of the table.
    nominal: usize,
    /// The last rows, which only a peer that has none may take.
    reserved: usize,
}

impl<S: Storage> Outbox<S> {
    pub(super) fn new(entries: Slab<S, Entry<S::Buf>>, connections: usize) -> Self {
        let nominal = entries.capacity() / 2;
        let reserved = connections.min(nominal / 4);
        Self { entries, finished: Fifo::default(), used: 0, nominal, reserved }
    }

    fn remove(&mut self, ix: Ix) -> Option<Entry<S::Buf>> {
        self.used = self.used.wrapping_sub(1);
        self.entries.remove(ix).expected()
    }

    pub(super) const fn has_finished(&self) -> bool {
        self.finished.first.is_some()
    }

    pub(super) fn take_finished(&mut self) -> Option<Event<S::Buf>> {
        let ix = self.finished.pop(&mut self.entries)?;
        let Entry { message, result, .. } = self.remove(ix)?;
        Some(Event::Sent { message: message.expected()?, result })
    }

    /// Takes back the buffer of a READ or a WRITE.
    pub(super) fn restore(&mut self, ix: Ix, done: Done<S::Buf>) {
        if let Some(Entry { message: Some(message), is_unread, .. }) = self.entries.row_mut(ix) {
            *is_unread = done.kind == WorkKind::Read && done.result.is_err();
            message.rdma_buffer = done.into_buffer();
        }
    }

    fn finish(&mut self, ix: Ix, result: Result<(), Reason>) {
        match self.entries.row_mut(ix) {
            Some(entry) if entry.message.is_some() => {
                entry.result = result;
                self.finished.push(ix, &mut self.entries);
            }
            _ => drop(self.remove(ix)),
        }
    }
}

/// The messages for one peer that it has not acknowledged. It outlives each connection.
#[derive(Default)]
pub(super) struct Queue {
    /// Those that have been begun, by sequence number.
    unacked: Fifo,
    /// The first of them that has not been begun again on this connection.
    unsent: Option<Ix>,
    /// Those whose port was congested when their turn came. They are older than all that wait.
    held: Fifo,
    waiting: Fifo,
    /// How many sequence numbers have been given out after [`PROBE`].
    numbered: u64,
    /// The highest sequence numbers that have been fully posted, and acknowledged.
    sent: u64,
    acked: u64,
}

impl Queue {
    pub(super) const fn is_empty(&self) -> bool {
        self.unacked.first.is_none() && self.held.first.is_none() && self.waiting.first.is_none()
    }

    /// Whether another message may be begun after the one that was begun last.
    pub(super) const fn has_next(&self) -> bool {
        self.unsent.is_some() || self.waiting.first.is_some()
    }

    /// Whether the peer may still expect the numbers of an earlier endpoint at this address.
    ///
    /// It would take a resent message with a lower number for a duplicate. So nothing is sent until
    /// it has acknowledged a probe, which is never marked as resent and so sets its count.
    pub(super) const fn needs_probe(&self) -> bool {
        self.acked < PROBE && !self.is_empty()
    }

    /// Numbers a probe. It is never sent again: RDS allows gaps.
    pub(super) const fn number_probe(&mut self) -> u64 {
        if self.acked < PROBE { PROBE } else { self.next_number() }
    }

    const fn next_number(&mut self) -> u64 {
        self.numbered = self.numbered.wrapping_add(1);
        self.numbered.wrapping_add(PROBE)
    }

    /// How many of its messages `counts` picks.
    fn count<S: Storage>(
        &self,
        outbox: &Outbox<S>,
        counts: &dyn Fn(&Entry<S::Buf>) -> bool,
    ) -> usize {
        let row = |ix: Option<Ix>| outbox.entries.row(ix?);
        let counted = |fifo: &Fifo| {
            successors(row(fifo.first), |entry| row(entry.next)).map(|it| usize::from(counts(it)))
        };
        [&self.unacked, &self.held, &self.waiting]
            .into_iter()
            .flat_map(counted)
            .fold(0, usize::wrapping_add)
    }

    /// Whether a message for `port` may have a row.
    ///
    /// The first half of the table goes to whoever comes. Beyond that, the more rows a peer and its
    /// port have, the more they must leave free. So one that acknowledges nothing cannot take all.
    pub(super) fn admits<S: Storage>(&self, port: u16, outbox: &Outbox<S>) -> Result<(), Error> {
        outbox.entries.vacancy()?;
        if outbox.used < outbox.nominal || self.is_empty() {
            return Ok(());
        }
        let free = outbox.entries.capacity().saturating_sub(outbox.used);
        let of_port = self.count(outbox, &|entry| entry.destination == port);
        let share = of_port.midpoint(self.count(outbox, &|_| true));
        let is_fair = share < free.saturating_sub(outbox.reserved);
        is_fair.then_some(()).ok_or(Error::TableFull(Table::Messages))
    }

    /// The queue must have [admitted](Self::admits) it.
    pub(super) fn push<S: Storage>(&mut self, entry: Entry<S::Buf>, outbox: &mut Outbox<S>) {
        if let Some(ix) = outbox.entries.insert(entry).ok().expected() {
            outbox.used = outbox.used.wrapping_add(1);
            self.waiting.push(ix, &mut outbox.entries);
        }
    }

    /// Queues the answer to a ping, if that leaves room for the application's messages to this peer.
    pub(super) fn push_pong<S: Storage>(&mut self, port: u16, outbox: &mut Outbox<S>) -> bool {
        let pongs = self.count(outbox, &|entry| entry.message.is_none());
        let has_room = pongs < outbox.nominal.div_ceil(2) && self.admits(port, outbox).is_ok();
        if has_room {
            self.push(Entry::new(None, 0, port), outbox);
        }
        has_room
    }

    /// Moves on to the next message whose port is not held, and returns it.
    pub(super) fn begin<'a, S: Storage>(
        &mut self,
        outbox: &'a mut Outbox<S>,
        is_held: impl Fn(u16) -> bool,
    ) -> Option<(Ix, &'a mut Entry<S::Buf>)> {
        while self.unsent.is_none() {
            let ix = self.waiting.pop(&mut outbox.entries)?;
            let entry = outbox.entries.row_mut(ix)?;
            let fifo = if is_held(entry.destination) {
                &mut self.held
            } else {
                entry.sequence = self.next_number();
                self.unsent = Some(ix);
                &mut self.unacked
            };
            fifo.push(ix, &mut outbox.entries);
        }
        let ix = self.unsent?;
        let entry = outbox.entries.row_mut(ix)?;
        self.unsent = entry.next;
        Some((ix, entry))
    }

    /// Gives the held messages another turn, before any that came after them.
    pub(super) fn retry_held<S: Storage>(&mut self, outbox: &mut Outbox<S>) {
        self.held.append(&self.waiting, &mut outbox.entries);
        self.waiting = take(&mut self.held);
    }

    pub(super) const fn is_acked(&self, sequence: u64) -> bool {
        sequence <= self.acked
    }

    pub(super) fn note_sent(&mut self, sequence: u64) {
        self.sent = self.sent.max(sequence);
    }

    /// An acknowledgement of what was never sent is meant for an earlier endpoint, and is ignored.
    pub(super) fn note_ack(&mut self, ack: u64) {
        if ack <= self.sent {
            self.acked = self.acked.max(ack);
        }
    }

    /// Finishes the messages that have been acknowledged.
    pub(super) fn release<S: Storage>(&mut self, outbox: &mut Outbox<S>) {
        while let Some(oldest) = self.unacked.first.and_then(|ix| outbox.entries.row(ix))
            && oldest.sequence <= self.acked
            && !oldest.is_busy()
        {
            if self.unsent == self.unacked.first {
                self.unsent = oldest.next;
            }
            let Some(ix) = self.unacked.pop(&mut outbox.entries) else { return };
            outbox.finish(ix, Ok(()));
        }
    }

    /// After a drain: fails the messages that `is_lost` picks, and has the rest sent again.
    pub(super) fn rewind<S: Storage>(
        &mut self,
        outbox: &mut Outbox<S>,
        reason: Reason,
        is_lost: impl Fn(&Entry<S::Buf>) -> bool,
    ) {
        self.retry_held(outbox);
        let mut old = take(&mut self.unacked);
        old.append(&take(&mut self.waiting), &mut outbox.entries);
        while let Some(ix) = old.pop(&mut outbox.entries)
            && let Some(entry) = outbox.entries.row_mut(ix)
        {
            entry.under_way = false;
            if entry.started && entry.sequence <= self.acked && !entry.is_unread {
                outbox.finish(ix, Ok(()));
            } else if is_lost(entry) {
                outbox.finish(ix, Err(reason));
            } else {
                let fifo = if entry.started { &mut self.unacked } else { &mut self.waiting };
                fifo.push(ix, &mut outbox.entries);
            }
        }
        self.unsent = self.unacked.first;
    }
}
