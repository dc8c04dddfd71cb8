//! One end of a connection: what it has posted, what it is owed, and the memory that it exposes.

use std::collections::VecDeque;
use std::iter::empty;
use std::ops::Range;

use keyway::op::Recv;
use keyway::state::{Rts, Takes};
use keyway::{
    Access, Backend, Done, Error, Grant, Nic, Outcome, Qp, Rc, Refused, Remote, Rkey, Window, Work,
    WorkKind,
};

use super::caller::{AuditedBackend, Caller, contents};
use super::loans::{Loans, disclose_arrival};
use crate::sim::audit::Audited;
use crate::sim::bytes::{Buf, pattern};

/// How much of what an [`End`] receives is checked. Its buffers and guards always are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Nothing, as packets are forged.
    Nothing,
    /// That no more messages arrive than were sent, though their packets are altered.
    Count,
    /// Every byte and every outcome.
    Everything,
}

/// A request that has been posted, and how it must end.
pub(crate) struct Posted {
    pub(super) tag: u64,
    pub(super) kind: WorkKind,
    /// `None` if it must fail.
    pub(super) outcome: Option<Outcome>,
    /// What its memory must hold then.
    pub(super) content: Vec<u8>,
    pub(crate) loans: Loans,
    pub(super) is_signalled: bool,
    /// The window that it invalidates.
    pub(super) invalidates: Option<Rkey>,
}

impl Posted {
    pub(super) fn new(tag: u64, kind: WorkKind, len: usize) -> Self {
        let (content, loans) = Default::default();
        let outcome = Some(outcome(len));
        Self { tag, kind, outcome, content, loans, is_signalled: true, invalidates: None }
    }

    /// Makes a receive of `len` bytes, and has `post` post it.
    pub(crate) fn receive<B: AuditedBackend>(
        caller: &mut Caller<'_, B>,
        (tag, len): (u64, usize),
        post: impl FnOnce(&mut Nic<B>, Work<Recv, Audited>) -> Result<(), Refused<Work<Recv, Audited>>>,
    ) -> Result<Self, Error> {
        let mut posted = Self::new(tag, WorkKind::Recv, 0);
        let into = posted.loans.sink(caller, len);
        match post(caller.nic, Work::recv(into).tag(tag)) {
            Ok(()) => Ok(posted),
            Err(refused) => Err(posted.loans.take_back(caller.nic, refused)),
        }
    }

    fn end_silently<B: AuditedBackend>(self, nic: &mut Nic<B>) {
        assert!(!self.is_signalled, "{:?} {} never completed", self.kind, self.tag);
        self.loans.reclaim(nic, empty());
    }
}

pub(super) fn outcome(len: usize) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.len = len;
    outcome
}

/// A message that the peer has posted.
pub(super) struct Message {
    pub(super) tag: u64,
    pub(super) outcome: Outcome,
    pub(super) bytes: Vec<u8>,
}

/// A window, and what it holds once all that is posted is done.
pub(super) struct WindowModel {
    pub(super) grant: Window,
    pub(super) content: Buf,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unused,
    Written,
    Closing,
    Closed,
}

/// One end of a connection. It does not hold its queue pair, and outlives it.
pub struct End {
    /// How many more requests it is to make. The last shows that all before it have arrived.
    pub to_post: u64,
    /// What is checked.
    pub trust: Trust,
    /// On iWARP a message must find a receive, and only an answer shows that anything arrived.
    pub(super) is_stream: bool,
    pub(super) packet: usize,
    pub(super) remote: Remote,
    exposed: Option<Grant>,
    /// What that held when it was revoked.
    left: Buf,
    pub(super) window: Option<WindowModel>,
    /// What the *peer's* exposed region holds once all that is posted here is done.
    pub(super) model: Vec<u8>,
    /// The READs since the last fence, which a later request must not change without one.
    pub(super) unfenced: Vec<Range<usize>>,
    /// What each request changes in the model.
    pub(super) changes: Vec<(u64, Range<usize>)>,
    pub(super) tags: u64,
    /// The requests up to this one are known to have been carried out.
    confirmed: u64,
    pub(crate) has_trespassed: bool,
    pub(crate) has_withdrawn: bool,
    pub(super) sends: VecDeque<Posted>,
    pub(crate) receives: VecDeque<Posted>,
    pub(super) expected: VecDeque<Message>,
}

impl End {
    /// Exposes `longest` bytes at `base`, to a peer whose queue pair has the rights `reach`. Its
    /// messages are no longer, and are often near a multiple of `packet`, which is at most a fifth of
    /// that. The peer must have the same sizes.
    pub fn new<B: AuditedBackend>(
        caller: &mut Caller<'_, B>,
        (packet, longest): (usize, usize),
        (base, reach): (u64, Access),
        to_post: u64,
    ) -> Result<Self, Error> {
        let exposed = caller.grant(caller.audit.region(longest, &[reach]), Access::ALL, base);
        let exposed = exposed.map_err(Refused::give_up)?;
        Ok(Self {
            to_post,
            trust: Trust::Everything,
            is_stream: caller.nic.limits().mtu.is_none(),
            packet,
            remote: exposed.remote(),
            exposed: Some(exposed),
            left: Buf::default(),
            window: None,
            model: pattern(longest).into(),
            unfenced: Vec::new(),
            changes: Vec::new(),
            tags: 0,
            confirmed: 0,
            has_trespassed: false,
            has_withdrawn: false,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            expected: VecDeque::new(),
        })
    }

    /// Its exposed region.
    pub const fn remote(&self) -> Remote {
        self.remote
    }

    /// How many requests, and how many receives, may still be in its queues.
    pub fn queued(&self) -> (usize, usize) {
        (self.sends.len(), self.receives.len())
    }

    /// Whether no request is still to complete.
    pub fn has_sent(&self) -> bool {
        self.sends.iter().all(|posted| !posted.is_signalled)
    }

    /// Whether all that the peer has posted has been received.
    pub fn has_received(&self) -> bool {
        self.expected.is_empty()
    }

    /// Whether the peer has posted a message for which there is no receive.
    pub fn lacks_receive(&self) -> bool {
        self.expected.len() > self.receives.len()
    }

    /// Posts a receive that only just fits its message, or else one that fits any. With no trust,
    /// it may fit none.
    pub fn post_receive<B: AuditedBackend, S: Takes<Recv>>(
        &mut self,
        caller: &mut Caller<'_, B>,
        qp: &Qp<Rc, S>,
    ) -> Result<(), Error> {
        let message = self.expected.get(self.receives.len());
        let mut len = message.map_or(self.model.len(), |message| message.bytes.len());
        if self.trust == Trust::Nothing && caller.choices.one_in(16) {
            len = caller.choices.below(len);
        }
        let shape = (self.next_tag(), len + caller.choices.below(3));
        self.receives.push_back(Posted::receive(caller, shape, |nic, work| nic.post(qp, work))?);
        Ok(())
    }

    pub(super) const fn next_tag(&mut self) -> u64 {
        self.tags += 1;
        self.tags
    }

    /// Opens a window for a peer with the rights `reach`, unless one is open.
    pub(crate) fn open_window<B: AuditedBackend>(
        &mut self,
        caller: &mut Caller<'_, B>,
        qp: &Qp<Rc, Rts>,
        reach: Access,
    ) -> Result<(), Error> {
        if self.window.as_ref().is_some_and(|window| window.stage != Stage::Closed) {
            return Ok(());
        }
        self.check_window(caller.nic);
        if let Some(closed) = self.window.take() {
            caller.nic.revoke(closed.grant).expect("no request uses a window");
        }
        let buffer = caller.audit.region(self.packet + 9, &[reach]);
        let content = Buf::from(&*buffer);
        let grant = caller.nic.grant_window(qp, buffer, Access::ALL).map_err(Refused::give_up)?;
        caller.audit.publish(caller.host, &grant);
        self.window = Some(WindowModel { grant, content, stage: Stage::Unused });
        Ok(())
    }

    /// Checks its window, unless a WRITE may be on the way to it.
    pub(crate) fn check_window<B: Backend>(&self, nic: &Nic<B>) {
        let Some(WindowModel { grant, content, stage }) = &self.window else { return };
        if *stage == Stage::Closed || (*stage == Stage::Unused && self.trust == Trust::Everything) {
            assert!(contents(nic, grant) == *content, "a window has wrong bytes");
        }
    }

    /// Checks a window that has been invalidated, and fills it with secrets.
    fn close_window<B: Backend>(&mut self, caller: &mut Caller<'_, B>, rkey: Rkey) {
        let Some(window) = self.window.as_mut().filter(|it| it.grant.remote().rkey == rkey) else {
            return;
        };
        let is_known = self.trust == Trust::Everything || window.stage == Stage::Closed;
        let is_right = contents(caller.nic, &window.grant) == window.content;
        assert!(is_right || !is_known, "a window has wrong bytes");
        window.stage = Stage::Closed;
        window.content = caller.audit.secrets(window.grant.size());
        caller.nic.copy_in(&window.grant, 0, &window.content).expect("it is this NIC's");
    }

    /// Checks a completion against the oldest request of its queue that is to have one.
    pub fn complete<B: AuditedBackend>(&mut self, caller: &mut Caller<'_, B>, done: Done<Audited>) {
        let Done { tag, kind, result, buffers, .. } = done;
        let queue = if kind == WorkKind::Recv { &mut self.receives } else { &mut self.sends };
        let mut posted = loop {
            match queue.pop_front().expect("a completion matches no request") {
                posted if posted.tag == tag => break posted,
                posted => posted.end_silently(caller.nic),
            }
        };
        assert_eq!(kind, posted.kind);
        let content = posted.loans.reclaim(caller.nic, buffers);
        let Ok(outcome) = result else { return };
        if matches!(kind, WorkKind::Recv | WorkKind::Read) {
            disclose_arrival(caller.audit, &content, &outcome);
        }
        caller.audit.disclose(&outcome.original.unwrap_or(0).to_be_bytes());

        if kind == WorkKind::Recv {
            let message = self.expected.pop_front();
            let was_sent = message.is_some() || self.trust == Trust::Nothing;
            assert!(was_sent, "a message came that was not sent");
            posted.outcome = message.as_ref().map(|message| message.outcome);
            posted.content = message.map(|message| message.bytes).unwrap_or_default();
            posted.content.resize(content.len().max(posted.content.len()), caller.audit.secret());
        } else if !self.is_stream || matches!(kind, WorkKind::Read | WorkKind::Atomic) {
            self.confirmed = tag;
        }
        if self.trust == Trust::Everything {
            assert_eq!(Some(outcome), posted.outcome, "{kind:?} {tag} has the wrong outcome");
            assert!(content == posted.content, "{kind:?} {tag} has wrong bytes");
        }
        if let Some(rkey) = outcome.invalidated.or(posted.invalidates) {
            self.close_window(caller, rkey);
        }
    }

    /// Takes its memory back, once its queue pair has failed and every completion has been polled.
    /// Returns its window, which no peer may reach any more.
    pub fn finish<B: AuditedBackend>(&mut self, nic: &mut Nic<B>) -> Option<Window> {
        assert!(self.receives.is_empty(), "a receive never completed");
        self.sends.drain(..).for_each(|posted| posted.end_silently(nic));
        self.revoke_region(nic);
        self.check_window(nic);
        self.window.take().map(|window| window.grant)
    }

    /// Revokes its region while the peer may be using it.
    pub(crate) fn withdraw<B: AuditedBackend>(&mut self, nic: &mut Nic<B>) {
        self.has_withdrawn |= self.exposed.is_some();
        self.revoke_region(nic);
    }

    fn revoke_region<B: AuditedBackend>(&mut self, nic: &mut Nic<B>) {
        if let Some(grant) = self.exposed.take() {
            self.left = nic.revoke(grant).expect("no request uses this region").checked().into();
        }
    }

    /// Checks that an end that has finished got every message that `peer` saw succeed.
    pub fn audit_messages(&self, peer: &Self) {
        let missing = self.expected.front().filter(|message| message.tag <= peer.confirmed);
        self.check(missing.is_none(), "a message succeeded, and never arrived");
    }

    /// Checks the region of an end that has finished, wherever `peer` has no work in doubt.
    pub fn audit_region(&self, peer: &Self) {
        let mut bytes = self.left.clone();
        for (_, range) in peer.changes.iter().filter(|(tag, _)| *tag > peer.confirmed) {
            bytes[range.clone()].copy_from_slice(&peer.model[range.clone()]);
        }
        self.check(*bytes == *peer.model, "a region has wrong bytes");
    }

    fn check(&self, is_so: bool, complaint: &str) {
        assert!(is_so || self.trust < Trust::Everything, "{complaint}");
    }
}
