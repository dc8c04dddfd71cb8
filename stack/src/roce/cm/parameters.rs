//! What the REQ and the REP say about a queue pair, in the wire's own codes.

use crate::backend::Service;
use crate::roce::config::MAX_DEPTH;
use crate::wire::roce::{RnrCode, TimeoutCode};
use crate::{Depths, Mtu, Offer, Psn, Qpn};

/// The peer's end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RemoteEnd {
    /// Its communication ID, or for a lookup its request ID.
    pub(super) id: u32,
    pub(super) qpn: Qpn,
}

/// What the REQ alone sets, for both sides.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct ReqParameters {
    pub(super) mtu: Mtu,
    pub(super) retries: u8,
    /// The ACK timeout and the retries are a stack's defaults, not an application's choice.
    pub(super) adapts: bool,
}

/// How many READs and atomics may be in flight, as this side sees it. On UC, none.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct ReadDepths {
    pub(super) initiator: u8,
    pub(super) responder: u8,
}

impl ReadDepths {
    /// The most that the transport could have.
    pub(super) const fn most(service: Service) -> Self {
        let most = if matches!(service, Service::Rc) { u8::MAX } else { 0 };
        Self { initiator: most, responder: most }
    }
}

impl From<ReadDepths> for Depths {
    fn from(depths: ReadDepths) -> Self {
        Self {
            local_initiator_depth: depths.initiator.into(),
            local_responder_resources: depths.responder.into(),
        }
    }
}

/// What this side says in its REQ or REP.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct LocalParameters {
    /// Each side names the first PSN that it will *receive*.
    pub(super) receive_psn: Psn,
    pub(super) depths: ReadDepths,
    /// Each side names the *other's* RNR retry count.
    pub(super) peer_rnr_retries: u8,
    /// This one is not sent, but only set on the queue pair.
    pub(super) rnr_delay: RnrCode,
}

impl LocalParameters {
    /// The application's `offer`, within the `allowed` depths and the engine's own.
    pub(super) fn new(
        offer: &Offer<'_>,
        allowed: ReadDepths,
        max_resources: u8,
        receive_psn: Psn,
    ) -> Self {
        let narrow = |depth| u8::try_from(depth).unwrap_or(u8::MAX);
        let initiator = narrow(offer.depths.local_initiator_depth).min(allowed.initiator);
        let responder = narrow(offer.depths.local_responder_resources).min(allowed.responder);
        // rxe rounds the number that it is told up to a power of two.
        let log = responder.min(max_resources).checked_ilog2();
        Self {
            receive_psn,
            depths: ReadDepths {
                initiator: initiator.min(MAX_DEPTH),
                responder: log.map_or(0, |log| 1u8.wrapping_shl(log)),
            },
            peer_rnr_retries: offer.peer_rnr_retries.code(),
            rnr_delay: offer.rnr_delay.code(),
        }
    }
}

/// What the peer's REQ or REP sets on this side's requester.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct PeerParameters {
    pub(super) send_psn: Psn,
    pub(super) rnr_retries: u8,
}

/// Two packet lifetimes, and the time that the acknowledging side takes.
pub(super) fn ack_timeout(packet_lifetime: TimeoutCode, ack_delay: TimeoutCode) -> TimeoutCode {
    TimeoutCode::at_least_nanos(
        packet_lifetime.nanos().saturating_mul(2).saturating_add(ack_delay.nanos()),
    )
}

/// Whether a REQ's ACK timeout and retries are only what its sender's stack asks by default: ours, or
/// Linux's 0.54 s to 2.1 s with most programs'. `CMA_IBOE_PACKET_LIFETIME` was 18 and is now 16, to
/// which `cm_ack_timeout` adds one, or two for a device with mlx5's ACK delay of 16.
pub(super) const fn is_default_recovery(ack_timeout: u8, retries: u8) -> bool {
    matches!((ack_timeout, retries), (18, 6) | (17..=19, 7))
}
