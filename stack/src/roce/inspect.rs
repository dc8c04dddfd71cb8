//! What the model checker in `harness/models` sees of an engine, beyond the public API.
//!
//! `Hash` is derived all the way down from [`Engine`], so a new field is
//! either hashed or fails to compile. Deadlines are hashed, with the node's clock. Only these are
//! left out, each marked `Hash(ignore)` where it is declared:
//!
//! | Field | Why it cannot change what happens |
//! |---|---|
//! | `Transports::counters` | the engine only ever writes them |
//! | `Transports::{config, congestion, tid}` | they are the same in all of a node's states: no model sets a rate control or enables TID RDMA |
//! | `Qp::shaper` | with no rate and no ECN marks it only counts bytes, to yield to another task after 4,224: RC's models have no other task, and the CM's send less |
//! | `Completions::news` | only `Nic::deadline` reads it, and the models, which poll after every input, go by `link_deadline` |
//! | `Cm::psn` | it only numbers management datagrams, and the model's wire clears that number, which no receiver reads |

use rand_core::Rng;

use super::Engine;
use crate::backend::{Backend, Handle, Progress};
use crate::storage::Storage;
use crate::{Nic, Psn, Qp};

/// Where an RC queue pair has got to.
#[derive(Clone, Copy, Debug)]
pub struct Psns {
    /// The requester's first PSN that is not acknowledged.
    pub unacked: Psn,
    /// The requester's first PSN that has never been sent.
    pub frontier: Psn,
    /// The responder's next PSN.
    pub expected: Psn,
}

/// A queue pair's name at the [`Backend`], which outlasts each of its tokens.
pub const fn handle<T, S>(qp: &Qp<T, S>) -> Handle {
    qp.handle()
}

/// The PSNs of `qp`, if it is an RC queue pair.
pub fn psns<S: Storage, R>(nic: &Nic<Engine<S, R>>, qp: Handle) -> Option<Psns> {
    let rc = nic.0.transports.device.peek_held(qp).ok()?.2.rc()?;
    let (unacked, frontier) = rc.requester.outstanding();
    Some(Psns { unacked, frontier, expected: rc.responder.expected() })
}

/// Whether the handshake of `qp` still waits for its peer.
pub fn is_pending<S: Storage, R: Rng>(nic: &mut Nic<Engine<S, R>>, qp: Handle) -> bool {
    nic.0.advance(qp, &mut |_| ()) == Progress::Wait
}

/// Whether the CM holds no trace of any connection.
pub fn is_cm_empty<S: Storage, R>(nic: &Nic<Engine<S, R>>) -> bool {
    nic.0.cm.is_empty()
}

/// The engine's generator, which the model checker seeds anew for each input.
pub const fn rng<S: Storage, R>(nic: &mut Nic<Engine<S, R>>) -> &mut R {
    &mut nic.0.rng
}
