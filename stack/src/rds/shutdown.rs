//! The end of an endpoint: [`Rds`](super::Rds) → [`Draining`] → [`Drained`] → its buffers.
//!
//! Only `Drained` can free anything, and only a drain that is over makes one.

use super::Event;
use super::peers::Peers;
use super::shared::{Context, Shared};
use crate::opaque::debug_opaque;
use crate::storage::Storage;
use crate::{Backend, Cq, Error, Instant, Nic, Refused};

/// An endpoint that has been closed, and waits for the NIC to let go of its memory.
#[must_use = "dropping it leaks the endpoint's memory"]
pub struct Draining<S: Storage> {
    pub(super) peers: Peers<S>,
    pub(super) shared: Shared<S>,
    pub(super) cq: Cq,
}

debug_opaque!([S: Storage] Draining<S>);

/// An endpoint whose memory neither the NIC's queues nor any peer can reach.
#[must_use = "dropping it leaks the endpoint's memory"]
pub struct Drained<S: Storage>(Shared<S>);

debug_opaque!([S: Storage] Drained<S>);

/// Where a drain has got to.
#[must_use = "this holds the endpoint"]
pub enum Drain<S: Storage> {
    /// Advance it again when the NIC may have news.
    Wait(Draining<S>),
    /// It is over.
    Done(Drained<S>),
}

impl<S: Storage> core::fmt::Debug for Drain<S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(if matches!(self, Self::Wait(_)) { "Wait(..)" } else { "Done(..)" })
    }
}

impl<S: Storage> Draining<S> {
    /// Returns whether every receive and every send has come back.
    pub(super) fn shut_down<B: Backend<Buf = S::Buf>>(&mut self, nic: &mut Nic<B>) -> bool {
        let cx = &mut Context { nic, cq: &self.cq, shared: &mut self.shared, now: Instant::ZERO };
        self.peers.poll_nic(cx);
        self.peers.connections.iter_mut().fold(true, |all, (_, each)| each.shut_down(cx) & all)
    }

    /// Catches up. The drain is over when all work has come back, every region is out of reach,
    /// and the peers have been told or given up on.
    pub fn advance<B: Backend<Buf = S::Buf>>(mut self, nic: &mut Nic<B>) -> Drain<S> {
        if !self.shut_down(nic) || self.shared.regions.revoke_all(nic).is_err() {
            return Drain::Wait(self);
        }
        // The NIC refuses this until every queue pair has finished disconnecting.
        match nic.destroy_cq(self.cq) {
            Ok(()) => Drain::Done(Drained(self.shared)),
            Err(Refused { back: cq, .. }) => Drain::Wait(Self { cq, ..self }),
        }
    }
}

impl<S: Storage> Drained<S> {
    /// The next [`Event::Sent`] that had not been polled. What was unacknowledged has failed.
    pub fn poll(&mut self) -> Option<Event<S::Buf>> {
        self.0.outbox.take_finished()
    }

    /// Hands `give_back` every buffer that is left: those of messages, sockets and regions, and
    /// last the rings' memory. After an error the NIC keeps that memory.
    pub fn free<B: Backend<Buf = S::Buf>>(
        mut self,
        nic: &mut Nic<B>,
        mut give_back: impl FnMut(S::Buf),
    ) -> Result<(), Error> {
        while let Some(Event::Sent { message, .. }) = self.poll() {
            give_back(message.buffer);
            message.rdma_buffer.into_iter().for_each(&mut give_back);
        }
        let Shared { sockets, regions, .. } = &mut self.0;
        sockets.inboxes.drain().for_each(|inbox| give_back(inbox.buffer));
        regions.0.drain().filter_map(|registration| registration.buffer).for_each(&mut give_back);
        give_back(nic.revoke(self.0.memory).map_err(Refused::give_up)?);
        nic.destroy_pd(self.0.pd).map_err(Refused::give_up)
    }
}
