//! One TCP connection. Long runs of bytes go to the system from where they are; short ones, and
//! whatever the system does not take, wait in an outbox.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use keyway::iwarp::Ended;
use keyway::wire::iwarp::Startup;
use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::{Socket, TcpKeepalive};

use super::capture::{Conversation, Way};
use crate::Recorder;

/// From this length on, a system call costs less than a copy.
const DIRECT_LEN: usize = 32 << 10;
/// The outbox is sent once it holds this much.
const BATCH_LEN: usize = 64 << 10;
/// TCP's segments change with the path and the peer's window, so they are measured this often.
const MEASURE_EVERY: usize = 1 << 20;
/// TCP notices nothing about a silent peer, so it is asked after, and given up within a minute.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(20))
    .with_interval(Duration::from_secs(5))
    .with_retries(6);
/// The same for a peer that takes none of what is sent, which TCP would try for a quarter of an hour.
const PATIENCE: Duration = Duration::from_secs(50);

pub(super) struct Stream {
    socket: Socket,
    number: usize,
    outbox: Vec<u8>,
    /// What one TCP segment holds, and the bytes to send before that is measured again.
    segment_len: usize,
    until_measuring: usize,
    is_readable: bool,
    /// The system takes nothing until epoll says so.
    is_blocked: bool,
    watches_for_room: bool,
    owes_fin: bool,
    /// Why a write failed. The system says that only once, and what has come is still to be read.
    failure: Option<Ended>,
    capture: Option<Conversation>,
}

fn ending(error: &io::Error) -> Ended {
    match error.kind() {
        ErrorKind::ConnectionRefused => Ended::Refused,
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Ended::Closed,
        _ => Ended::Unreachable,
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Stream {
    /// It starts out blocked, as it may still be connecting.
    pub(super) fn new(
        socket: Socket,
        number: usize,
        capture: Option<Conversation>,
        epoll: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_tcp_user_timeout(Some(PATIENCE))?;
        let data = EventData::new_u64(number as u64);
        epoll::add(epoll, &socket, data, EventFlags::IN | EventFlags::OUT)?;
        Ok(Self {
            socket,
            number,
            outbox: Vec::new(),
            segment_len: 0,
            until_measuring: 0,
            is_readable: false,
            is_blocked: true,
            watches_for_room: true,
            owes_fin: false,
            failure: None,
            capture,
        })
    }

    pub(super) fn note(&mut self, events: EventFlags) {
        self.is_readable |= events.intersects(EventFlags::IN | EventFlags::ERR | EventFlags::HUP);
        self.is_blocked &= !events.contains(EventFlags::OUT);
    }

    pub(super) fn fail(&mut self, error: &io::Error) {
        self.failure.get_or_insert(ending(error));
        self.outbox.clear();
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Reads once. Epoll reports the socket again if more is there.
    pub(super) fn receive<'a>(
        &mut self,
        inbox: &'a mut [u8],
        recorder: Option<&mut Recorder>,
    ) -> Result<&'a [u8], Ended> {
        if !std::mem::take(&mut self.is_readable) {
            return Ok(&[]);
        }
        let len = match self.socket.read(inbox) {
            Ok(len) => len,
            Err(error) if is_transient(&error) => return Ok(&[]),
            Err(error) => return Err(self.failure.unwrap_or(ending(&error))),
        };
        if let Some((capture, recorder)) = self.capture.as_mut().zip(recorder) {
            match len {
                0 => capture.end(Way::In, recorder),
                _ => capture.carry(Way::In, &inbox[..len], recorder),
            }
        }
        if len == 0 { Err(self.failure.unwrap_or(Ended::Closed)) } else { Ok(&inbox[..len]) }
    }

    /// One TCP segment's worth at a time: a NIC need not take a longer FPDU (RFC 5044 §4.5).
    #[inline]
    pub(super) fn room(&mut self, recorder: Option<&mut Recorder>) -> usize {
        // A capture is easier to read with an FPDU to a segment.
        if self.outbox.len() >= BATCH_LEN || self.capture.is_some() {
            self.write(&[], recorder);
        }
        if self.is_blocked || self.failure.is_some() {
            return 0;
        }
        if self.until_measuring == 0 {
            self.segment_len = Startup::MAX_LEN.max(self.socket.tcp_mss().unwrap_or(0) as usize);
            self.until_measuring = MEASURE_EVERY;
        }
        self.segment_len
    }

    #[inline]
    pub(super) fn send(&mut self, bytes: &[u8], recorder: Option<&mut Recorder>) {
        if bytes.len() >= DIRECT_LEN && self.capture.is_none() {
            self.write(bytes, recorder);
        } else {
            self.outbox.extend_from_slice(bytes);
        }
    }

    /// Offers the system the outbox and then `more`, and keeps what it leaves.
    fn write(&mut self, more: &[u8], recorder: Option<&mut Recorder>) {
        let (held, all) = (self.outbox.len(), self.outbox.len() + more.len());
        let mut taken = 0;
        if all != 0 && !self.is_blocked {
            let pieces = [IoSlice::new(&self.outbox), IoSlice::new(more)];
            match self.socket.send_vectored_with_flags(&pieces, libc::MSG_NOSIGNAL) {
                Ok(len) => taken = len,
                Err(error) if is_transient(&error) => {}
                Err(error) => return self.fail(&error),
            }
            self.is_blocked = taken < all;
            self.until_measuring = self.until_measuring.saturating_sub(taken);
        }
        let sent = self.outbox.drain(..taken.min(held));
        if let Some((capture, recorder)) = self.capture.as_mut().zip(recorder) {
            capture.carry(Way::Out, sent.as_slice(), recorder);
        }
        drop(sent);
        self.outbox.extend_from_slice(&more[taken.saturating_sub(held)..]);
    }

    pub(super) fn finish(&mut self) {
        self.owes_fin = true;
    }

    pub(super) fn flush(&mut self, epoll: BorrowedFd<'_>, mut recorder: Option<&mut Recorder>) {
        self.write(&[], recorder.as_deref_mut());
        if self.outbox.is_empty() && std::mem::take(&mut self.owes_fin) {
            // This fails only on a connection that has ended, which the next read reports.
            let _ = self.socket.shutdown(Shutdown::Write);
            if let Some((capture, recorder)) = self.capture.as_mut().zip(recorder) {
                capture.end(Way::Out, recorder);
            }
        }
        if self.watches_for_room != self.is_blocked {
            let room = if self.is_blocked { EventFlags::OUT } else { EventFlags::empty() };
            let data = EventData::new_u64(self.number as u64);
            if epoll::modify(epoll, &self.socket, data, EventFlags::IN | room).is_ok() {
                self.watches_for_room = self.is_blocked;
            }
        }
    }

    pub(super) fn close(mut self, epoll: BorrowedFd<'_>, recorder: Option<&mut Recorder>) {
        self.finish();
        self.flush(epoll, recorder);
        // Closing alone would leave it watched while a forked child still has the descriptor.
        let _ = epoll::delete(epoll, &self.socket);
    }
}
