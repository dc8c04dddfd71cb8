//! Finding out that an idle queue pair's peer is dead.

use core::time::Duration;

use zerocopy::FromZeros;

use super::timeout::{LONGEST_WAITS, with_jitter};
use super::{Requester, Timer};
use crate::counting::bump;
use crate::log::debug;
use crate::roce::context::Context;
use crate::roce::transmit::{TxBuffer, Written};
use crate::storage::Storage;
use crate::wire::roce::{Header, Operation, Reth, Service};
use crate::{Failure, Qpn};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Keepalive {
    Off,
    /// A peer that is connected by hand may take any time to get ready, so it must speak first.
    Unheard,
    /// The idle timer has run out so often since the peer was last heard.
    Silent(u8),
}

impl Requester {
    /// Notes that the peer is there. The timer finds that out when it runs, and so need not be moved
    /// for each packet.
    #[inline]
    pub(in crate::roce) fn note_heard(&mut self) {
        if self.keepalive != Keepalive::Off {
            self.keepalive = Keepalive::Silent(0);
        }
    }

    /// Whether the timer runs while no answer is awaited.
    #[inline]
    pub(super) fn keeps_alive(&self) -> bool {
        matches!(self.keepalive, Keepalive::Silent(_)) && !self.timeout.is_never()
    }

    #[inline]
    pub(in crate::roce) fn owes_probe(&self) -> bool {
        self.timer == Timer::Probe
    }

    /// The probes that have been waited for in vain since the peer was last heard.
    pub(in crate::roce) const fn unanswered_probes(&self) -> u8 {
        match self.keepalive {
            Keepalive::Silent(count) => count.saturating_sub(2),
            _ => 0,
        }
    }

    /// Sets the timer for the next look at the peer, a `period` from now.
    pub(super) fn start_idle_timer<S: Storage>(&mut self, period: Duration, cx: &Context<'_, S>) {
        let units = u32::try_from(crate::time::nanos(period) >> 12).unwrap_or(u32::MAX);
        self.deadline = with_jitter(cx.now, units.max(1), cx.peer_qpn.get());
    }

    /// Acts on the idle timer. A peer that has been silent for a whole period is probed until it
    /// answers, for as long as a request would be resent.
    pub(super) fn check_peer<S: Storage>(&mut self, cx: &mut Context<'_, S>) {
        let Keepalive::Silent(count) = self.keepalive else { return };
        self.keepalive = Keepalive::Silent(count.saturating_add(1));
        if count > LONGEST_WAITS {
            cx.queues.fail_oldest(Failure::RetryExceeded);
        } else if count != 0 {
            debug!("queue pair {:?}: probing an idle peer", cx.queues.ix().position());
            bump(&mut cx.counters.probes);
            self.timer = Timer::Probe;
            self.deadline = with_jitter(cx.now, self.timeout.longest_wait(), cx.peer_qpn.get());
        }
    }

    /// Writes an empty WRITE with a PSN that the peer has acknowledged, or that comes before its
    /// first. A responder acknowledges a duplicate without executing it, so it needs no right, key
    /// or receive, and it changes nothing at either end.
    pub(in crate::roce) fn write_probe(&self, to: Qpn, tx: &mut TxBuffer<'_>) -> Option<Written> {
        let nowhere = Reth::new_zeroed();
        let write = Operation::Write { target: Some(nowhere), ends: true, immediate: None };
        let mut header = Header::new(Service::Rc, to, self.unacked.minus(1), write);
        header.ack_request = true;
        tx.write_empty(&header)
    }
}
