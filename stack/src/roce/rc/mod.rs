//! The reliable connection (RC) transport: a requester and a responder.

pub(super) mod requester;
pub(super) mod responder;

use core::net::Ipv4Addr;

use requester::Requester;
use responder::Responder;

use super::context::Context;
use super::transmit::{TxBuffer, Written};
use crate::storage::Storage;
use crate::wire::roce::RnrCode;
use crate::{Psn, Recovery};

/// The two halves take turns, so that neither a long READ nor a long WRITE starves the other.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct Rc {
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    requester_is_next: bool,
}

impl Rc {
    /// Its placeholders go unused until the transitions replace them.
    pub(super) fn new() -> Self {
        Self {
            requester: Requester::new(
                Psn::new(0),
                0,
                &Recovery::DEFAULT,
                0,
                false,
                Ipv4Addr::UNSPECIFIED.into(),
            ),
            responder: Responder::new(Psn::new(0), 0, RnrCode::new(0)),
            requester_is_next: true,
        }
    }

    /// Writes the next packet. Unless it `may_send`, that is a response and not a request.
    #[inline]
    pub(super) fn transmit<S: Storage>(
        &mut self,
        may_send: bool,
        cx: &mut Context<'_, S>,
        tx: &mut TxBuffer<'_>,
    ) -> Option<Written> {
        if !core::mem::replace(&mut self.requester_is_next, true)
            && self.responder.transmit(cx, tx).is_some()
        {
            return Some(Written);
        }
        // Otherwise the request goes first: a link can append the shorter ACK to the same GSO batch.
        if may_send && self.requester.transmit(cx, tx).is_some() {
            self.requester_is_next = !self.responder.has_work();
            return Some(Written);
        }
        self.responder.transmit(cx, tx)
    }
}
