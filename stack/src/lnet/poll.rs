//! The loop that runs a node: completions and timers in, work and events out.

use core::marker::PhantomData;
use core::time::Duration;

use super::connection::{Tag, decrement};
use super::context::Context;
use super::receive::Action;
use super::send::Sender;
use super::transfer::{Stage, Transfer};
use super::{Call, Done, Errno, Event, Failure, Lnet, Reason, Request};
use crate::invariant::Expected;
use crate::storage::Storage;
use crate::table::{Ix, places};
use crate::{Backend, CloseReason, Instant, Nic, WorkKind};

/// How soon to ask again for a buffer that the NIC was not ready to give back.
const REVOKE_RETRY: Duration = Duration::from_millis(1);

/// How often one poll goes back to the NIC. A device receives by itself, so without a limit a peer
/// that sends nothing but NOOPs could keep a poll from returning.
const MAX_ROUNDS: u8 = 8;

/// # Running it
impl<S: Storage> Lnet<S> {
    /// When to [`poll`](Self::poll) even if the NIC has no news. [`Instant::ZERO`] is at once.
    pub fn deadline(&self) -> Option<Instant> {
        let queues = [self.scheduled, self.shared.offered, self.shared.finished];
        let now = self.peers_changed || queues.iter().any(|queue| queue.first().is_some());
        if now { Some(Instant::ZERO) } else { self.shared.next_timer }
    }

    /// Does what is due, and returns the next event, if there is one.
    pub fn poll<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        now: Instant,
    ) -> Option<Event<S::Buf>> {
        self.shared.now = now;
        for _ in 0..MAX_ROUNDS {
            while let Some(done) = nic.poll(&self.cq) {
                self.complete(nic, done);
            }
            while let Some(event) = nic.poll_event(&self.cq) {
                self.on_event(nic, event);
            }
            while let Some(request) = self.listener.as_ref().and_then(|port| nic.incoming(port)) {
                self.on_request(nic, request);
            }
            if self.shared.next_timer.take_if(|next_timer| *next_timer <= now).is_some() {
                self.run_peer_timers(nic);
                self.run_connection_timers(nic);
                for ix in places(&self.shared.transfers) {
                    self.run_transfer_timer(nic, ix);
                }
            }
            // Requests come before posting, so that their answers can carry the credits.
            if let Some(event) = self.next_up_event().or_else(|| self.next_request()) {
                return Some(event);
            }
            // Work posted on a failed queue pair is flushed at once with no wake-up, so poll again.
            let posted = self.scheduled.first().is_some();
            while let Some(connection) = self.connections.pop(&mut self.scheduled) {
                self.work(nic, connection);
            }
            if let Some(event) = self.next_done(nic).or_else(|| self.next_down_event()) {
                return Some(event);
            } else if !posted && self.deadline().is_none_or(|deadline| deadline > now) {
                return None;
            }
        }
        self.shared.wake_at(Instant::ZERO);
        None
    }

    /// Queues a connection to post its work in this poll or the next, and returns its context.
    pub(super) fn schedule(&mut self, ix: Ix) -> Option<Context<'_, S>> {
        if !core::mem::replace(&mut self.connections.row_mut(ix)?.is_scheduled, true) {
            self.connections.push(&mut self.scheduled, ix);
        }
        Some(Context { ix, connection: self.connections.row_mut(ix)?, shared: &mut self.shared })
    }

    fn schedule_owner(&mut self, transfer: Ix) -> Option<Context<'_, S>> {
        self.schedule(self.shared.transfers.row(transfer)?.connection.expected()?)
    }

    fn work<B: Backend<Buf = S::Buf>>(&mut self, nic: &mut Nic<B>, ix: Ix) {
        let Some(connection) = self.connections.row_mut(ix) else { return };
        connection.is_scheduled = false;
        if connection.is_up() {
            let cx = Context { ix, connection, shared: &mut self.shared };
            if let Err(error) = (Sender { cx, nic }).run() {
                self.end_connection(nic, ix, error.into());
            }
        } else if connection.finish() {
            self.free_connection(nic, ix);
        }
    }

    fn complete<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        done: crate::Done<S::Buf>,
    ) -> Option<()> {
        let Tag { connection: ix, transfer } = Tag::unpack(done.tag).expected()?;
        let (kind, result, mut buffer) = (done.kind, done.result, done.into_buffer());
        // A completion can come before the event that explains it.
        self.advance_handshake(nic, ix);
        if let Err(failure) = result
            && self.connections.row(ix)?.is_up()
        {
            self.lose_connection(nic, ix, CloseReason::Failed(failure));
        }

        let mut cx = self.schedule(ix)?;
        let counts = &mut cx.connection.counts;
        if kind == WorkKind::Recv {
            decrement(&mut counts.receives);
            match result {
                Ok(outcome) if !cx.connection.is_closed() => {
                    self.receive(nic, ix, buffer.expected()?, outcome.len);
                }
                _ => cx.shared.spares.put(buffer),
            }
            return Some(());
        }
        decrement(&mut counts.sends);
        if result.is_ok() {
            cx.connection.challenge.note_ack();
        }
        if kind == WorkKind::Send {
            counts.staged = counts.staged.saturating_sub(buffer.is_some().into());
            cx.shared.spares.put(buffer.take());
        }
        let Some(owner) = transfer else {
            decrement(&mut counts.noops);
            return Some(());
        };
        let transfer = cx.shared.transfers.row_mut(owner)?;
        if kind != WorkKind::Send {
            transfer.memory.restore(buffer);
            cx.connection.challenge.note_bulk(transfer.started, cx.shared.now);
        }
        decrement(&mut transfer.posted);
        if (transfer.stage, transfer.posted) == (Stage::Ending, 0) && result.is_ok() {
            // Its last request has completed, and no message from the peer is outstanding.
            transfer.conclude(Ok(transfer.len));
        }
        if let stage @ (Stage::Reading | Stage::Ending) = transfer.stage {
            cx.enter(owner, stage);
        }
        Some(())
    }

    fn receive<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        ix: Ix,
        message: S::Buf,
        len: usize,
    ) -> Option<()> {
        if !self.connections.row(ix)?.is_up() {
            // The RTU was lost or is late, but a message shows that the peer is established.
            self.on_established(ix);
        }
        let mut cx = self.schedule(ix)?;
        cx.connection.challenge.demand = None;
        let action = cx.receive(message.get(..len).unwrap_or_default());
        match action {
            Ok(Action::Offer(transfer) | Action::Move(transfer)) => cx.keep(transfer, message),
            _ => cx.shared.spares.put(message),
        }
        match action {
            Ok(Action::Offer(transfer)) => cx.offer(transfer),
            Ok(Action::Move(transfer)) => cx.enter(transfer, Stage::Moving),
            Ok(Action::Answered(transfer)) => {
                // An ACK can overtake the message that ends the rendezvous.
                if cx.transfer(transfer).ok()?.stage == Stage::AwaitingAnswer {
                    self.schedule_owner(transfer)?.enter(transfer, Stage::Ending);
                }
            }
            Ok(Action::Reply { reply, get }) => {
                cx.start(reply, Stage::Offered);
                if let Some(get) = get {
                    cx.serve(reply);
                    self.schedule_owner(get)?.enter(get, Stage::Ending);
                } else {
                    cx.refuse(reply, Errno::NO_MATCH);
                }
            }
            Ok(Action::Nothing) => {}
            Err(reason) => self.end_connection(nic, ix, reason),
        }
        Some(())
    }

    fn run_transfer_timer<B: Backend>(&mut self, nic: &mut Nic<B>, ix: Ix) -> Option<()> {
        let timeout = self.shared.timeout_ns;
        let transfer = self.shared.transfers.get_mut(ix)?;
        let (deadline, connection) = (transfer.deadline(timeout)?, transfer.connection.expected()?);
        match transfer.stage {
            Stage::Ending if transfer.posted == 0 => {
                self.schedule(connection)?.enter(ix, Stage::Ending)
            }
            _ if deadline > self.shared.now => self.shared.wake_at(deadline),
            Stage::Offered => {
                self.shared.wake_at(self.shared.transfers.row(ix)?.started.plus_nanos(timeout));
                self.schedule(connection)?.refuse(ix, Errno::TIMED_OUT);
            }
            Stage::AwaitingAnswer if transfer.posted == 0 => {
                transfer.conclude(Err(Failure::Unanswered));
                self.schedule(connection)?.enter(ix, Stage::Ending);
            }
            // Only closing the connection flushes posted work, and stops the peer using a grant.
            _ => self.end_connection(nic, connection, Reason::TimedOut),
        }
        Some(())
    }

    fn next_request(&mut self) -> Option<Event<S::Buf>> {
        let ix = self.shared.transfers.pop(&mut self.shared.offered)?;
        Some(match self.shared.transfers.row(ix)?.call {
            Call::Accept => Event::Put(self.token(ix)?),
            _ => Event::Get(self.token(ix)?),
        })
    }

    fn token<K>(&self, ix: Ix) -> Option<Request<K>> {
        let Transfer { peer, address, user_data, len, .. } = *self.shared.transfers.row(ix)?;
        let handle = self.shared.transfers.handle(ix);
        Some(Request { handle, peer, address, size: len, user_data, kind: PhantomData })
    }

    /// Frees finished transfers, up to the first that has a buffer to give back.
    fn next_done<B: Backend<Buf = S::Buf>>(&mut self, nic: &mut Nic<B>) -> Option<Event<S::Buf>> {
        loop {
            let ix = self.shared.transfers.pop(&mut self.shared.finished)?;
            let transfer = self.shared.transfers.row_mut(ix)?;
            if transfer.memory.revoke(nic, &transfer.layout).is_err() {
                transfer.stage = Stage::Ending;
                self.shared.wake_at(self.shared.now.plus(REVOKE_RETRY));
                continue;
            }
            let mut transfer = self.shared.transfers.remove(ix).expected()?;
            self.room = self.room.saturating_add(transfer.is_ours().into());
            if let Some(mut cx) = transfer.connection.and_then(|ix| self.schedule(ix)) {
                cx.forget(&transfer);
            }
            if let Some(buffer) = transfer.memory.take() {
                let Transfer { peer, address, tag, outcome, .. } = transfer;
                let call = match transfer.call {
                    Call::Accept if transfer.is_large_reply => Call::Get,
                    call => call,
                };
                let result = outcome.unwrap_or(Err(Failure::Unanswered)).map(|len| len as usize);
                return Some(Event::Done(Done { peer, call, address, tag, result, buffer }));
            }
        }
    }
}
