//! The state of the RC applications.

use std::collections::BTreeMap;

use keyway::state::{Down, Init, Pending, Rts, Sqd, Up};
use keyway::{Conn, Listener, Qp, QpId, Rc, Request, Srq};

use crate::sim::apps::domain::Domain;
use crate::sim::model::{End, Posted};

pub(super) const PORT: u16 = 7174;
pub(super) const DEPTH: usize = 8;

/// The application on one host.
pub(super) struct App {
    pub(super) domain: Domain,
    pub(super) listener: Option<Listener>,
    /// The requests that it has yet to answer.
    pub(super) asked: Vec<Request>,
    /// A queue pair that has served a connection before.
    pub(super) spare: Option<Qp<Rc, Init>>,
    /// The shared receive queue, and its receives by their tags.
    pub(super) shared: Option<(Srq, BTreeMap<u64, Posted>)>,
    /// A queue pair whose peer does not exist, so that nobody may reach its window.
    pub(super) bystander: Option<Qp<Rc, Rts>>,
}

/// The token that a side holds.
pub(super) enum Token {
    Pending(Conn<Pending>),
    Up(Conn<Up>),
    Down(Conn<Down>),
    /// It was connected by hand.
    Manual(Qp<Rc, Rts>),
    /// The same, in SQD.
    Draining(Qp<Rc, Sqd>),
    Freed,
    /// Its host has restarted.
    Lost,
}

impl Token {
    /// Its queue pair, if that is in RTS.
    pub(super) fn ready(&self) -> Option<&Qp<Rc, Rts>> {
        match self {
            Self::Up(conn) => Some(conn.qp()),
            Self::Manual(qp) => Some(qp),
            _ => None,
        }
    }

    pub(super) const fn is_manual(&self) -> bool {
        matches!(self, Self::Manual(_) | Self::Draining(_))
    }
}

/// One side of a connection. Each names itself to the other in its private data.
pub(super) struct Side {
    pub(super) host: usize,
    pub(super) qp: QpId,
    pub(super) token: Token,
    pub(super) end: End,
    pub(super) peer: Option<usize>,
}

/// RC connections that come and go, each with random work in both directions.
pub struct RcApps {
    pub(super) apps: Vec<App>,
    pub(super) sides: Vec<Side>,
    /// The sides that hold a connection.
    pub(super) live: Vec<usize>,
    pub(super) shared_tags: u64,
}

impl RcApps {
    /// The other side, if each knows the other.
    pub(super) fn partner(&self, number: usize) -> Option<usize> {
        self.sides[number].peer.filter(|&peer| self.sides[peer].peer == Some(number))
    }

    /// Whether both sides can send.
    pub(super) fn is_whole(&self, number: usize) -> bool {
        let is_up = |number: usize| self.sides[number].token.ready().is_some();
        is_up(number) && self.partner(number).is_some_and(is_up)
    }

    /// The sides on `host` that can send, and whose other sides are or were on `peer`.
    pub(super) fn sides_between(&self, host: usize, peer: usize) -> impl Iterator<Item = usize> {
        self.live.iter().copied().filter(move |&number| {
            let side = &self.sides[number];
            let hosts = side.peer.map(|other| [side.host, self.sides[other].host]);
            side.token.ready().is_some() && hosts == Some([host, peer])
        })
    }

    pub(super) fn side_of(&self, host: usize, qp: QpId) -> usize {
        let is_it =
            |&number: &usize| (self.sides[number].host, self.sides[number].qp) == (host, qp);
        self.live.iter().copied().find(is_it).expect("news came of a queue pair that is gone")
    }
}
