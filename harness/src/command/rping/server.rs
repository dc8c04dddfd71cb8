//! The half that answers pings, for several clients at once.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use keyway::state::{Pending, Up};
use keyway::{
    Access, CloseReason, Conn, Done, Failure, Inline, Listener, Piece, QpId, Refused, Request,
    Step, Work, WorkKind,
};
use keyway_platform::Buf;
use serde_json::json;

use super::{Args, MAX_SIZE, OFFER, QUEUE_DEPTH, describe, until_nul};
use crate::command::backend::Program;
use crate::command::descriptor::Descriptor;
use crate::command::device::Device;
use crate::command::endpoint::{Endpoint, Finished, check_patience, ending, is_goodbye};
use crate::command::{Options, interrupt, output};

pub(super) const MAX_CLIENTS: u32 = 256;

#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub(super) options: &'a Options,
    pub(super) args: &'a Args,
}

/// A server at work, and the clients that it serves.
struct Serving<'a, H: Device> {
    server: Server<'a>,
    endpoint: &'a mut Endpoint<H>,
    pending: Vec<(Conn<Pending>, SocketAddr)>,
    sessions: HashMap<QpId, Session<H>>,
    /// Completions that overtook the end of their handshake.
    early: Vec<Done<Buf<H>>>,
    admitted: u64,
}

impl Program for Server<'_> {
    fn run<H: Device>(self, endpoint: &mut Endpoint<H>) -> Result<()> {
        let listener = endpoint.listen(self.args.server_address())?;
        output::log(format_args!("listening on {}", listener.address()));
        let (pending, sessions, early) = Default::default();
        let mut serving = Serving { server: self, endpoint, pending, sessions, early, admitted: 0 };
        let result = interrupt::as_the_end(serving.serve(&listener));
        for (conn, _) in serving.pending {
            serving.endpoint.nic().discard(conn).map_err(Refused::give_up)?;
        }
        if result.is_ok() {
            serving.sessions.values().for_each(|it| self.report(it.peer, it.pings));
        }
        serving.endpoint.hang_up(serving.sessions.into_values().map(|it| it.conn), result)
    }
}

impl<H: Device> Serving<'_, H> {
    fn serve(&mut self, listener: &Listener) -> Result<()> {
        loop {
            while let Some(request) = self.endpoint.nic().incoming(listener) {
                self.admit(request)?;
            }
            for (conn, peer) in std::mem::take(&mut self.pending) {
                self.advance(conn, peer)?;
            }
            self.deliver();

            let ended = self.sessions.extract_if(|_, session| session.has_ended());
            for (_, Session { conn, peer, pings, status, .. }) in ended.collect::<Vec<_>>() {
                let status =
                    status.or_else(|error| if is_goodbye(&error) { Ok(()) } else { Err(error) });
                let status = status.with_context(|| format!("{peer}, after {pings} pings"));
                let status = status.map(|()| self.server.report(peer, pings));
                if !self.server.args.persistent {
                    return self.endpoint.hang_up([conn], status);
                }
                self.endpoint.nic().discard(conn).map_err(Refused::give_up)?;
                self.server.tolerate(status)?;
            }
            self.endpoint.wait()?;
        }
    }

    fn admit(&mut self, request: Request) -> Result<()> {
        if self.admitted > 0 && !self.server.args.persistent {
            return self.endpoint.reject(request, "it serves one client; start it with -P");
        }
        let Ok(qp) = self.endpoint.open(Access::NONE, QUEUE_DEPTH) else {
            return self.endpoint.reject(request, "it has too many clients; try again later");
        };
        let peer = request.terms().peer;
        self.endpoint.post_receives(&qp, 1, Descriptor::LEN, 0)?;
        match self.endpoint.nic().accept(request, qp, &OFFER) {
            Ok(conn) => self.pending.push((conn, peer)),
            Err(Refused { why, back: (request, qp) }) => {
                self.endpoint.nic().discard(qp).map_err(Refused::give_up)?;
                return self.endpoint.reject(request, &why.to_string());
            }
        }
        self.admitted += 1;
        Ok(())
    }

    fn advance(&mut self, conn: Conn<Pending>, peer: SocketAddr) -> Result<()> {
        match self.endpoint.nic().advance(conn) {
            Step::Wait(conn) => self.pending.push((conn, peer)),
            Step::Up(conn) => {
                let text = Some(self.endpoint.host.alloc(MAX_SIZE)?);
                let (heard, status) = (Instant::now(), Ok(()));
                let session = Session { conn, peer, text, text_len: None, pings: 0, heard, status };
                self.sessions.insert(session.conn.id(), session);
            }
            Step::Down(conn) => {
                let reason = conn.reason();
                self.endpoint.nic().discard(conn).map_err(Refused::give_up)?;
                self.server
                    .tolerate(Err(reason).with_context(|| format!("cannot accept {peer}")))?;
            }
        }
        Ok(())
    }

    /// Hands each completion and event to its session.
    fn deliver(&mut self) {
        let Self { server, endpoint, pending, sessions, early, .. } = self;
        let mut earlier = std::mem::take(early).into_iter();
        while let Some(done) = earlier.next().or_else(|| endpoint.host.nic().poll(&endpoint.cq)) {
            match sessions.get_mut(&done.qp) {
                Some(session) if session.status.is_ok() => {
                    session.status = session.take(server, endpoint, done);
                }
                None if pending.iter().any(|(conn, _)| conn.id() == done.qp) => {
                    early.push(done);
                }
                _ => {}
            }
        }
        let events = std::iter::from_fn(|| endpoint.host.nic().poll_event(&endpoint.cq));
        for (qp, reason) in events.filter_map(ending) {
            if let Some(session) = sessions.get_mut(&qp).filter(|it| it.status.is_ok()) {
                session.status = Err(reason.into());
            }
        }
    }
}

impl Server<'_> {
    /// One client's failure does not end a persistent server.
    fn tolerate(&self, status: Result<()>) -> Result<()> {
        match status {
            Err(error) if self.args.persistent => output::log(format_args!("error: {error:#}")),
            _ => status?,
        }
        Ok(())
    }

    fn report(&self, peer: SocketAddr, pings: u64) {
        let json = json!({ "peer": peer.to_string(), "pings": pings });
        self.options.announce(format_args!("{pings} pings from {peer}"), json);
    }
}

/// One client that is connected.
struct Session<H: Device> {
    conn: Conn<Up>,
    peer: SocketAddr,
    /// Absent while a READ or a WRITE has it.
    text: Option<Buf<H>>,
    /// The bytes to write back, from when they have been read until they are written.
    text_len: Option<usize>,
    pings: u64,
    heard: Instant,
    /// An error once the session is over, even if only by a goodbye.
    status: Result<()>,
}

impl<H: Device> Session<H> {
    fn has_ended(&mut self) -> bool {
        if self.status.is_ok() && !H::FINDS_DEAD_PEERS {
            self.status = check_patience(self.heard);
        }
        self.status.is_err()
    }

    fn take(
        &mut self,
        server: &Server<'_>,
        endpoint: &mut Endpoint<H>,
        done: Done<Buf<H>>,
    ) -> Result<()> {
        self.heard = Instant::now();
        let finished = match Finished::<H>::new(done) {
            Err(Failure::Flushed) => return Ok(()),
            other => other.map_err(CloseReason::Failed)?,
        };
        let (kind, len) = (finished.kind, finished.outcome.len);
        if kind == WorkKind::Send {
            return Ok(());
        }
        let buffer = finished.into_buffer()?;
        match kind {
            WorkKind::Recv => {
                let descriptor = Descriptor::parse(&buffer[..len])?;
                endpoint.post(self.conn.qp(), Work::recv(buffer))?;
                return self.move_text(endpoint, descriptor);
            }
            WorkKind::Read => {
                if server.args.verbose {
                    let (line, json) = describe("server ping data", &buffer[..len]);
                    server.options.announce(line, json);
                }
                self.text_len = Some(len.min(until_nul(&buffer[..len]).len() + 1));
            }
            _ => self.pings += 1,
        }
        self.text = Some(buffer);
        endpoint.post(self.conn.qp(), Work::send(Inline::new(&[0; Descriptor::LEN])))
    }

    /// Reads the text from the client's memory, or writes it back there.
    fn move_text(&mut self, endpoint: &mut Endpoint<H>, memory: Descriptor) -> Result<()> {
        let Some(text) = self.text.take() else { bail!("the client spoke out of turn") };
        let (qp, size) = (self.conn.qp(), memory.size());
        ensure!(size <= MAX_SIZE, "a ping of {size} bytes is more than rping's {MAX_SIZE}");
        match self.text_len.take() {
            None => endpoint.post(qp, Work::read(Piece::part(text, ..size), memory.remote())),
            Some(len) => endpoint.post(qp, Work::write(Piece::part(text, ..len), memory.remote())),
        }
    }
}
