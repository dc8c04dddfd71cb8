//! The states of a connection. Each is a type that owns exactly the data that exists in it.
//!
//! The states also say who holds the connection: a listener, the application by a request or a
//! lookup, the application by a queue pair, or nobody. `transitions.rs` has the only ways between them.

use super::parameters::{LocalParameters, PeerParameters, ReadDepths, RemoteEnd, ReqParameters};
use super::private_data::{Ours, Row, Theirs};
use super::timer::{Retry, Timer};
use crate::table::Ix;
use crate::wire::cm::{RejectReason, Subject};
use crate::wire::roce::TimeoutCode;
use crate::{CloseReason, Mtu, QKey, Qpn};

/// The active side waits for the REP.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct ReqSent {
    pub(super) qp: Ix,
    pub(super) data: Ours,
    pub(super) retry: Retry,
    pub(super) local: LocalParameters,
    pub(super) shared: ReqParameters,
    pub(super) path: PathProbe,
    pub(super) packet_lifetime: TimeoutCode,
}

/// How far a dial has got with its path: see `path.rs`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum PathProbe {
    /// The application chose the MTU, so it is neither probed nor lowered.
    Off,
    Due,
    /// The probe of this MTU is next, or with none the one to QP 1.
    Sending(Option<Mtu>),
    Sent,
    /// Another dial to the same peer is probing, and its answer will do for both.
    Following,
    /// The REQ may go. If the peer rejects its MTU, it goes again with a smaller one.
    Done,
}

/// The active side has ended before any REP. Its queue pair never received, so it has no timewait.
#[derive(Hash)]
pub(super) struct Abandoned {
    pub(super) qp: Ix,
    /// The private data of a REJ, until the application has seen it.
    pub(super) unread: Option<Theirs>,
}

/// A request, for a connection or for a lookup, waits for the application to decide.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct ReqReceived {
    pub(super) remote: RemoteEnd,
    pub(super) data: Theirs,
    pub(super) holder: Holder,
    pub(super) kind: RequestKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    /// It is in the queue of this listener.
    Listener(Ix),
    Application,
}

#[derive(Clone, Copy)]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) enum RequestKind {
    Connection { shared: ReqParameters, given: PeerParameters, depths: ReadDepths },
    Lookup,
}

/// The peer, or `disconnect_all`, has ended a request that the application still holds.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct Withdrawn {
    pub(super) remote: RemoteEnd,
    pub(super) data: Theirs,
    pub(super) reason: CloseReason,
}

/// Nobody holds the request, which is forgotten once its REJ or SIDR_REP has left.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct Answering {
    pub(super) remote: RemoteEnd,
    pub(super) data: Ours,
    pub(super) answer: Result<Found, RejectReason>,
}

/// The UD queue pair that a lookup finds.
#[derive(Clone, Copy, Hash)]
pub(super) struct Found {
    pub(super) qpn: Qpn,
    pub(super) qkey: QKey,
}

/// The passive side waits for the RTU. Its queue pair is ready already.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct RepSent {
    pub(super) qp: Ix,
    pub(super) remote: RemoteEnd,
    pub(super) data: Ours,
    pub(super) retry: Retry,
    pub(super) local: LocalParameters,
}

/// Two queue pairs that have been told of each other. Every later state has one of these.
#[derive(Hash)]
pub(super) struct Ends {
    pub(super) qp: Ix,
    pub(super) remote: RemoteEnd,
    /// The private data of a REP or a REJ, until the application has seen it.
    pub(super) unread: Option<Theirs>,
}

/// The timer runs only on UC, until the next probe of the peer.
#[derive(Hash)]
pub(super) struct Established(pub(super) Ends, pub(super) Timer);

/// An established connection asks whether its peer still has it: see `stale.rs` and `keepalive.rs`.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct Probing {
    pub(super) pair: Ends,
    pub(super) retry: Retry,
    /// It is UC's keepalive that asks, not a REQ from the peer's queue pair.
    pub(super) is_keepalive: bool,
}

/// This side has disconnected, and waits for the DREP.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct DreqSent {
    pub(super) pair: Ends,
    pub(super) retry: Retry,
}

/// Packets of the connection may still be in the network, so its QPN must not be used again yet.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct TimeWait {
    pub(super) pair: Ends,
    pub(super) timer: Timer,
    pub(super) last_message: Option<Teardown>,
    /// No DREP came for this side's DREQ.
    pub(super) is_unanswered: bool,
}

/// The connection only waits for its queue pair to be released.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct Closed {
    pub(super) pair: Ends,
    pub(super) last_message: Option<Teardown>,
    /// No DREP came for this side's DREQ.
    pub(super) is_unanswered: bool,
}

/// A message that ends a connection, and needs nothing but its IDs.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) enum Teardown {
    Rej(Subject, RejectReason),
    Drep,
}

impl Teardown {
    /// This side has waited long enough for an answer, or wants it no more.
    pub(super) const GIVE_UP: Self = Self::Rej(Subject::OTHER, RejectReason::TIMEOUT);
}

/// A lookup waits for the SIDR_REP.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) struct SidrSent {
    pub(super) data: Ours,
    pub(super) retry: Retry,
}

/// A lookup has ended, and the application has yet to learn how.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(super) enum LookedUp {
    Answered(Result<Found, RejectReason>, Theirs),
    Unanswered,
}

/// Nobody holds the connection, and it has nothing more to send.
#[derive(Hash)]
pub(super) struct Forgotten;

macro_rules! states {
    ($($name:ident),*) => {
        #[cfg_attr(feature = "inspect", derive(Hash))]
        pub(super) enum State { $($name($name)),* }

        impl State {
            pub(super) const fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => stringify!($name)),* }
            }
        }

        $(impl From<$name> for State {
            fn from(state: $name) -> Self {
                Self::$name(state)
            }
        })*
    };
}

states!(
    ReqSent,
    Abandoned,
    ReqReceived,
    Withdrawn,
    Answering,
    RepSent,
    Established,
    Probing,
    DreqSent,
    TimeWait,
    Closed,
    SidrSent,
    LookedUp,
    Forgotten
);

/// How far a connection has got, as its queue pair and the directory see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    SettingUp,
    Established,
    Ended,
}

impl State {
    pub(super) const fn stage(&self) -> Stage {
        match self {
            Self::ReqSent(_) | Self::ReqReceived(_) | Self::RepSent(_) | Self::SidrSent(_) => {
                Stage::SettingUp
            }
            Self::Established(_) | Self::Probing(_) => Stage::Established,
            _ => Stage::Ended,
        }
    }

    const fn pair(&self) -> Option<&Ends> {
        match self {
            Self::Established(Established(pair, _))
            | Self::Probing(Probing { pair, .. })
            | Self::DreqSent(DreqSent { pair, .. })
            | Self::TimeWait(TimeWait { pair, .. })
            | Self::Closed(Closed { pair, .. }) => Some(pair),
            _ => None,
        }
    }

    /// The queue pair by which the application holds the connection.
    #[inline(never)]
    pub(super) fn qp(&self) -> Option<Ix> {
        match self {
            Self::ReqSent(ReqSent { qp, .. })
            | Self::Abandoned(Abandoned { qp, .. })
            | Self::RepSent(RepSent { qp, .. }) => Some(*qp),
            _ => self.pair().map(|pair| pair.qp),
        }
    }

    #[inline(never)]
    pub(super) fn remote(&self) -> Option<&RemoteEnd> {
        match self {
            Self::ReqReceived(ReqReceived { remote, .. })
            | Self::Withdrawn(Withdrawn { remote, .. })
            | Self::Answering(Answering { remote, .. })
            | Self::RepSent(RepSent { remote, .. }) => Some(remote),
            _ => self.pair().map(|pair| &pair.remote),
        }
    }

    /// The listener in whose queue it is.
    pub(super) const fn listener(&self) -> Option<Ix> {
        match self {
            Self::ReqReceived(ReqReceived { holder: Holder::Listener(listener), .. }) => {
                Some(*listener)
            }
            _ => None,
        }
    }

    /// The private data of a request that the application holds.
    pub(super) const fn held_request(&self) -> Option<&Theirs> {
        match self {
            Self::ReqReceived(ReqReceived { holder: Holder::Application, data, .. })
            | Self::Withdrawn(Withdrawn { data, .. }) => Some(data),
            _ => None,
        }
    }

    /// Takes the private data of a REP or a REJ, if the application has not seen it.
    #[inline(never)]
    pub(super) fn take_unread(&mut self) -> Option<Theirs> {
        match self {
            Self::Abandoned(Abandoned { unread, .. }) => unread.take(),
            Self::Established(Established(pair, _))
            | Self::Probing(Probing { pair, .. })
            | Self::DreqSent(DreqSent { pair, .. })
            | Self::TimeWait(TimeWait { pair, .. })
            | Self::Closed(Closed { pair, .. }) => pair.unread.take(),
            _ => None,
        }
    }

    /// Whether it waits for nothing more from the peer, the clock or a decision.
    pub(super) const fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Abandoned(_) | Self::Answering(_) | Self::Closed(_) | Self::Forgotten(_)
        )
    }

    /// The row of private data that a final state still has.
    pub(super) fn into_private_data(mut self) -> Option<Row> {
        match self {
            Self::Answering(Answering { data, .. }) => Some(data.into()),
            _ => self.take_unread().map(Row::from),
        }
    }

    #[inline(never)]
    pub(super) const fn retry(&mut self) -> Option<&mut Retry> {
        match self {
            Self::ReqSent(ReqSent { retry, .. })
            | Self::RepSent(RepSent { retry, .. })
            | Self::Probing(Probing { retry, .. })
            | Self::DreqSent(DreqSent { retry, .. })
            | Self::SidrSent(SidrSent { retry, .. }) => Some(retry),
            _ => None,
        }
    }

    pub(super) fn timer(&mut self) -> Option<&mut Timer> {
        match self {
            Self::Established(Established(_, timer)) | Self::TimeWait(TimeWait { timer, .. }) => {
                Some(timer)
            }
            _ => self.retry().map(|retry| &mut retry.timer),
        }
    }
}
