//! How TID RDMA's requests take their places in the responder's sequence.

use super::{Owed, Responder};
use crate::Psn;
use crate::roce::placement::{Arriving, Refusal, require};
use crate::soft::Queues;
use crate::storage::Storage;
use crate::wire::roce::{Aeth, Syndrome};

/// Where a request stands in the sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::roce) enum Order {
    Repeated,
    Next,
    /// Whatever it asks for, [`Responder::receive`] turns it away.
    Unwelcome,
}

impl Responder {
    pub(in crate::roce) const fn expected(&self) -> Psn {
        self.expected
    }

    pub(in crate::roce) fn order(&self, psn: Psn) -> Order {
        match self.owed {
            Owed::FatalNak(..) => Order::Unwelcome,
            _ if psn == self.expected => Order::Next,
            _ if psn.is_behind(self.expected) => Order::Repeated,
            _ => Order::Unwelcome,
        }
    }

    /// Counts in the next request, which takes `psns` and is answered elsewhere.
    pub(in crate::roce) fn pass(&mut self, psns: u32) {
        (self.expected, self.msn) = (self.expected.plus(psns), self.msn.wrapping_add(1));
        (self.owed, self.has_naked, self.last_was_fetch) = (Owed::Nothing, false, true);
    }

    pub(in crate::roce) fn require_no_message_arriving(&self) -> Result<(), Refusal> {
        require(self.arriving == Arriving::Nothing, Refusal::Invalid)
    }

    /// Fails the queue pair, and tells the peer that `psn` is to blame.
    pub(in crate::roce) fn fail_at<S: Storage>(
        &mut self,
        psn: Psn,
        refusal: Refusal,
        queues: &mut Queues<'_, S>,
    ) {
        self.owed = Owed::FatalNak(psn, refusal);
        queues.fail(refusal.failure());
    }

    pub(in crate::roce) fn aeth(&self, syndrome: Syndrome) -> Aeth {
        Aeth::new(syndrome, self.msn)
    }
}
