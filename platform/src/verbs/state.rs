//! What the backend remembers of a queue pair: its state, its attributes and its connection.

use keyway::backend::Progress;
use keyway::{Access, Dial, Disconnect, QKey, RnrDelay, Terms};

use super::sys::{CmId, Handshake, ffi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Reset,
    Init,
    Rtr,
    Rts,
    Draining,
    Drained,
    /// The device is done with it, so its work is flushed in software.
    Failed,
}

/// The attributes that later calls depend on.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) qkey: QKey,
    pub(super) may_read: bool,
    pub(super) access: Access,
    pub(super) path: ffi::ibv_ah_attr,
}

pub(super) struct Connection {
    /// `None` once it is finished with the network, and while it waits to dial again.
    pub(super) id: Option<CmId>,
    pub(super) progress: Progress,
    /// What to say of it once it is down.
    pub(super) disconnect: Disconnect,
    pub(super) terms: Terms,
    pub(super) handshake: Handshake,
    pub(super) rnr_delay: RnrDelay,
    /// On the side that dials, how. Its `cm_retries` count down with each rejection as stale.
    pub(super) dial: Option<Dial<'static>>,
    /// What the peer accepted or rejected with, until the application has seen it.
    pub(super) reply: Option<Vec<u8>>,
}
