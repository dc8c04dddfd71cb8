//! What the messages of a peer do.

use super::connection::increment;
use super::context::Context;
use super::layout::Layout;
use super::memory::Memory;
use super::transfer::{Stage, Transfer};
use super::{Address, Call, Errno, Failure, MAX_TRANSFER, Nid, Ping, ProtocolError, Reason};
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::lnet::{Body, Cookie, Handle, Header, Message, Node, Operation};

/// What is left to do about a message.
pub(super) enum Action {
    Nothing,
    /// This transfer needs the message's buffer, and starts with it.
    Offer(Ix),
    /// This transfer needs the descriptor in the message's buffer.
    Move(Ix),
    /// An ACK or a REPLY has concluded this transfer, which may be on another of the peer's
    /// connections.
    Answered(Ix),
    /// This transfer is a large REPLY. It has taken the sink of our GET, unless that has ended.
    Reply {
        reply: Ix,
        get: Option<Ix>,
    },
}

/// Checks that a message is between these two nodes, as `kiblnd_rx_complete` does.
pub(super) fn check_endpoints(
    message: &Message<'_>,
    from: Node,
    to: Node,
) -> Result<(), ProtocolError> {
    check_nids((message.from.nid, message.to.nid), (from.nid, to.nid))?;
    ((message.from, message.to) == (from, to)).then_some(()).ok_or(ProtocolError::Incarnation)
}

fn check_nids(found: (Nid, Nid), (from, to): (Nid, Nid)) -> Result<(), ProtocolError> {
    match (found.0 == from, found.1 == to) {
        (false, _) => Err(ProtocolError::Source),
        (_, false) => Err(ProtocolError::Destination),
        _ => Ok(()),
    }
}

/// What a status says of a transfer of at most `len` bytes.
fn outcome(status: Result<u32, Errno>, len: u32) -> Result<Result<u32, Failure>, ProtocolError> {
    match status {
        Ok(moved) if moved > len => Err(ProtocolError::Length),
        _ => Ok(status.map_err(Failure::Refused)),
    }
}

impl<S: Storage> Context<'_, S> {
    pub(super) fn receive(&mut self, bytes: &[u8]) -> Result<Action, Reason> {
        let message = Message::parse(bytes)?;
        let (peer, own) = (self.connection.node, self.shared.node);
        check_endpoints(&message, peer, own)?;
        if let Body::Immediate { header, .. }
        | Body::PutReq { header, .. }
        | Body::GetReq { header, .. } = message.body
        {
            check_nids((header.from, header.to), (peer.nid, own.nid))?;
        }
        self.connection.credits.received(message.credits, message.body.costs_credit())?;

        match message.body {
            Body::Noop => Ok(Action::Nothing),
            Body::Immediate { header, payload } => match header.operation {
                Operation::Put { .. } | Operation::Get { .. } => {
                    self.request(header, None, MAX_TRANSFER)
                }
                Operation::Ack { handle, len, errno, .. } => {
                    self.answer(Call::Put, handle, errno.map_or(Ok(len), Err), len, &[])
                }
                Operation::Reply { handle, len, errno } => {
                    self.answer(Call::Get, handle, errno.map_or(Ok(len), Err), len, payload)
                }
            },
            Body::PutReq { header, cookie, .. } => match header.operation {
                Operation::Reply { handle, len, .. } => self.large_reply(handle, cookie, len),
                _ => self.request(header, Some(cookie), MAX_TRANSFER),
            },
            Body::GetReq { header, cookie, sink } => {
                self.request(header, Some(cookie), sink.size().min(MAX_TRANSFER))
            }
            Body::PutAck { cookie, sink_cookie, sink } => {
                let ix = self.waiting(cookie, |t| t.stage == Stage::AwaitingSink)?;
                let transfer = self.transfer(ix)?;
                if sink.size() > transfer.len {
                    return Err(ProtocolError::Length.into());
                }
                transfer.len = sink.size();
                transfer.cookie = Some(sink_cookie);
                Ok(Action::Move(ix))
            }
            Body::PutNak { cookie, status } => {
                let ix = self.waiting(cookie, |t| t.stage == Stage::AwaitingSink)?;
                let transfer = self.transfer(ix)?;
                transfer.len = 0;
                // A REPLY is never longer than its sink, so it is declined only if its GET has gone.
                let status =
                    if transfer.is_large_reply { status.and(Err(Errno::NO_MATCH)) } else { status };
                // Only the ACK tells a PUT that was cut to nothing from one that matched nothing
                // (`kiblnd_recv`).
                if status.is_err() || transfer.answer.is_none() {
                    transfer.conclude(outcome(status, 0)?);
                }
                let stage = transfer.after_sending();
                self.enter(ix, stage);
                Ok(Action::Nothing)
            }
            Body::PutDone { cookie, status } => {
                let ix = self.waiting(cookie, |t| {
                    (t.call, t.stage) == (Call::Accept, Stage::AwaitingDone)
                })?;
                self.done(ix, status)
            }
            Body::GetDone { cookie, status } => {
                let ix = self.waiting(cookie, |t| match t.stage {
                    Stage::AwaitingDone => t.call == Call::Get,
                    Stage::AwaitingSink => matches!(t.memory, Memory::Open(_)),
                    _ => false,
                })?;
                self.done(ix, status)
            }
            Body::ConnReq(_) | Body::ConnAck(_) => Err(ProtocolError::Type.into()),
        }
    }

    /// The transfer of this connection that has `cookie`, if it `expects` the message.
    fn waiting(
        &self,
        cookie: Cookie,
        expects: impl FnOnce(&Transfer<S::Buf>) -> bool,
    ) -> Result<Ix, ProtocolError> {
        let found = self.shared.by_cookie(cookie);
        let own = found.filter(|(_, t)| t.connection == Some(self.ix) && expects(t));
        own.map(|(ix, _)| ix).ok_or(ProtocolError::Cookie)
    }

    /// The peer has finished with our memory.
    fn done(&mut self, ix: Ix, status: Result<u32, Errno>) -> Result<Action, Reason> {
        let transfer = self.transfer(ix)?;
        let outcome = outcome(status, transfer.len)?;
        transfer.conclude(outcome);
        transfer.len = outcome.unwrap_or(0);
        let acknowledges = transfer.call == Call::Accept && outcome.is_ok();
        let stage = if acknowledges { transfer.after_serving() } else { Stage::Ending };
        self.enter(ix, stage);
        Ok(Action::Nothing)
    }

    fn request(
        &mut self,
        header: Header,
        cookie: Option<Cookie>,
        limit: u32,
    ) -> Result<Action, Reason> {
        let (call, address, len, answer, user_data) = match header.operation {
            Operation::Put { len, .. } if len > MAX_TRANSFER => {
                return Err(ProtocolError::Length.into());
            }
            Operation::Put { ack, address, user_data, len } => {
                (Call::Accept, address, len, ack, user_data)
            }
            // A GET_DONE stands for the REPLY.
            Operation::Get { reply, address, len } => {
                (Call::Reply, address, len, cookie.is_none().then_some(reply), 0)
            }
            Operation::Ack { .. } | Operation::Reply { .. } => {
                return Err(ProtocolError::Type.into());
            }
        };
        let plain = Transfer::new(call, header.from, address, len.min(limit));
        let transfer = Transfer { peer_pid: header.from_pid, answer, user_data, cookie, ..plain };
        Ok(Action::Offer(self.add(transfer)?))
    }

    /// Concludes the transfer that an ACK or a REPLY names. One that came too late is ignored.
    fn answer(
        &mut self,
        call: Call,
        handle: Handle,
        status: Result<u32, Errno>,
        len: u32,
        payload: &[u8],
    ) -> Result<Action, Reason> {
        self.connection.credits.owe();
        // From Lustre, the bytes that hold an `errno` mean nothing.
        let status = if self.connection.extended { status } else { Ok(len) };
        let Some(ix) = self.unanswered(call, handle) else { return Ok(Action::Nothing) };
        let transfer = self.transfer(ix)?;
        transfer.conclude(outcome(status, transfer.len)?);
        if let Memory::Held(buffer) = &mut transfer.memory {
            transfer.layout.scatter(buffer, payload);
        }
        Ok(Action::Answered(ix))
    }

    /// Our PUT or GET to this peer that waits for an answer to `handle`.
    fn unanswered(&self, call: Call, handle: Handle) -> Option<Ix> {
        let Handle([_, cookie]) = handle;
        let (ix, t) = self.shared.by_cookie(Cookie(cookie))?;
        let is_named = (t.call, t.peer, t.answer) == (call, self.connection.node.nid, Some(handle));
        (is_named && t.outcome.is_none() && t.stage != Stage::Finished).then_some(ix)
    }

    /// Makes a transfer of a REPLY that comes as a PUT does, and moves its GET's sink there.
    fn large_reply(&mut self, handle: Handle, cookie: Cookie, len: u32) -> Result<Action, Reason> {
        let get = self.unanswered(Call::Get, handle);
        if let Some(get) = get.and_then(|ix| self.shared.transfers.row(ix))
            && (len > get.len || get.exact && len < get.len)
        {
            return Err(ProtocolError::Length.into());
        }
        let mut reply =
            Transfer::new(Call::Accept, self.connection.node.nid, Address::default(), len);
        reply.cookie = Some(cookie);
        reply.is_large_reply = true;
        // The row comes first, so that the sink stays with its GET if there is none.
        let reply = self.add(reply)?;
        if let Some(get) = get {
            let get = self.transfer(get)?;
            let Transfer { address, layout, tag, .. } = *get;
            let sink = get.memory.take();
            get.conclude(Ok(len));
            let reply = self.transfer(reply)?;
            reply.memory.restore(sink);
            reply.address = address;
            reply.layout = layout;
            reply.tag = tag;
        }
        Ok(Action::Reply { reply, get })
    }

    /// Leaves the buffer of a message with the transfer that needs it.
    pub(super) fn keep(&mut self, ix: Ix, message: S::Buf) {
        match self.shared.transfers.row_mut(ix) {
            Some(transfer) => {
                transfer.message = Some(message);
                increment(&mut self.connection.counts.held);
            }
            None => self.shared.spares.put(message),
        }
    }

    /// Hands a peer's request to the application, unless it is a ping.
    pub(super) fn offer(&mut self, ix: Ix) {
        self.start(ix, Stage::Offered);
        if let Ok(transfer) = self.transfer(ix)
            && (transfer.call, transfer.address) == (Call::Reply, Address::PING)
        {
            transfer.memory = Memory::Ping;
            transfer.layout = Layout::first(Ping::LEN);
            transfer.len = transfer.len.min(Ping::LEN);
            self.serve(ix);
        }
    }
}
