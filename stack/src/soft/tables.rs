//! The tables of a [`Device`](super::Device), in either kind of storage.

use super::Slot;
use super::completions::{CompletionQueue, EventRow};
use super::device::QueuePair;
use super::pool::PoolRow;
use super::queues::SharedQueue;
use super::regions::Region;
use crate::Buffer;
use crate::storage::{Allocate, Borrowed, Storage, allocate, lend, rows};

pub(crate) struct Tables<S: Storage, X: 'static> {
    pub(super) queue_pairs: S::Table<Slot<QueuePair<X>>>,
    pub(super) events: S::Table<EventRow>,
    pub(super) requests: S::Table<PoolRow<S::Buf>>,
    pub(super) regions: S::Table<Slot<Region<S::Buf>>>,
    pub(super) completion_queues: S::Table<Slot<CompletionQueue>>,
    pub(super) shared_queues: S::Table<Slot<SharedQueue>>,
}

pub(crate) struct Sizes {
    pub(crate) queue_pairs: usize,
    pub(crate) requests: usize,
    pub(crate) regions: usize,
    /// Of completion queues, and of shared queues.
    pub(crate) queues: usize,
}

impl<S: Allocate, X> Tables<S, X> {
    pub(crate) fn allocate(sizes: &Sizes) -> Self {
        Self {
            queue_pairs: allocate::<S, _>(sizes.queue_pairs),
            events: allocate::<S, _>(sizes.queue_pairs),
            requests: allocate::<S, _>(sizes.requests),
            regions: allocate::<S, _>(sizes.regions),
            completion_queues: allocate::<S, _>(sizes.queues),
            shared_queues: allocate::<S, _>(sizes.queues),
        }
    }
}

pub(crate) struct Fixed<
    M,
    X,
    const QPS: usize,
    const REQUESTS: usize,
    const REGIONS: usize,
    const QUEUES: usize,
> {
    queue_pairs: [Slot<QueuePair<X>>; QPS],
    events: [EventRow; QPS],
    requests: [PoolRow<M>; REQUESTS],
    regions: [Slot<Region<M>>; REGIONS],
    completion_queues: [Slot<CompletionQueue>; QUEUES],
    shared_queues: [Slot<SharedQueue>; QUEUES],
}

impl<
    M: Buffer,
    X: 'static,
    const QPS: usize,
    const REQUESTS: usize,
    const REGIONS: usize,
    const QUEUES: usize,
> Fixed<M, X, QPS, REQUESTS, REGIONS, QUEUES>
{
    pub(crate) const fn new() -> Self {
        Self {
            queue_pairs: rows(),
            events: rows(),
            requests: rows(),
            regions: rows(),
            completion_queues: rows(),
            shared_queues: rows(),
        }
    }

    pub(crate) fn lend(&mut self) -> Tables<Borrowed<'_, M>, X> {
        Tables {
            queue_pairs: lend(&mut self.queue_pairs),
            events: lend(&mut self.events),
            requests: lend(&mut self.requests),
            regions: lend(&mut self.regions),
            completion_queues: lend(&mut self.completion_queues),
            shared_queues: lend(&mut self.shared_queues),
        }
    }
}
