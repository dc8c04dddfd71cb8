//! What the peer's TCP has acknowledged of a socket's bytes, and how to hear of it promptly.
//!
//! Linux raises no event for an acknowledgement, but it can queue a timestamp for one on the socket's
//! error queue, which wakes epoll. Only that wake-up is used. The count comes from `SIOCOUTQ`.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use libc::{SO_TIMESTAMPING, SOL_SOCKET};
use rustix::net::RecvFlags;
use socket2::Socket;

/// An acknowledgement that takes this long was probably held back: smoltcp does so for 10 ms, and
/// Linux for 40.
const DELAYED: Duration = Duration::from_millis(8);
/// The writes that are sent in two segments after that, before the peer is tried without.
const PROMPTED_WRITES: u16 = 1024;
/// What the first of the two holds. Wireshark loses an FPDU that starts with less. Linux 6.12's siw
/// misreads one that is cut late in its headers, or between its padding and its CRC.
const HEAD_LEN: usize = 8;

pub(super) struct Acknowledgements {
    /// At least as many bytes as the system has taken and the peer has not acknowledged.
    outstanding: usize,
    /// The true number may have fallen since the system was asked.
    is_stale: bool,
    /// The engine has been waiting for these bytes, so it hears as soon as they are acknowledged.
    is_timed: bool,
    last_write: Instant,
    prompts_left: u16,
}

impl Acknowledgements {
    /// Has the system queue a notice whenever the last byte of a write is acknowledged.
    pub(super) fn watch(socket: &Socket) -> io::Result<Self> {
        let flags: libc::c_uint = libc::SOF_TIMESTAMPING_TX_ACK | libc::SOF_TIMESTAMPING_OPT_TSONLY;
        let (value, len) = ((&raw const flags).cast(), size_of_val(&flags) as libc::socklen_t);
        let fd = socket.as_raw_fd();
        // SAFETY: the option is an integer, and `value` points to one of `len` bytes.
        if unsafe { libc::setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, value, len) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            outstanding: 0,
            is_stale: false,
            is_timed: false,
            last_write: Instant::now(),
            prompts_left: 0,
        })
    }

    pub(super) fn note_sent(&mut self, len: usize) {
        self.outstanding = self.outstanding.saturating_add(len);
        self.last_write = Instant::now();
        self.prompts_left = self.prompts_left.saturating_sub(1);
    }

    pub(super) fn note_news(&mut self) {
        self.is_stale = true;
    }

    /// The bytes that the system has taken and the peer has not acknowledged, and the `unsent` behind
    /// them. A reset leaves it as it is.
    #[inline]
    pub(super) fn outstanding(&mut self, socket: &Socket, unsent: usize) -> usize {
        if self.outstanding != 0 && std::mem::take(&mut self.is_stale) {
            self.outstanding = send_queue_len(socket).unwrap_or(self.outstanding);
            if self.outstanding == 0 && self.is_timed && self.last_write.elapsed() >= DELAYED {
                self.prompts_left = PROMPTED_WRITES;
            }
        }
        self.is_timed = self.outstanding + unsent != 0;
        self.outstanding + unsent
    }

    /// Whether the peer has lately kept a request waiting for its acknowledgement.
    pub(super) fn needs_prompt(&self) -> bool {
        self.prompts_left != 0
    }
}

/// The bytes, and the FIN, that the system has taken and the peer has not acknowledged.
pub(super) fn send_queue_len(socket: &Socket) -> io::Result<usize> {
    let mut len: libc::c_int = 0;
    // SAFETY: `SIOCOUTQ`, which is this request's name on a socket, writes one `int`.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ as _, &raw mut len) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(len as usize)
}

/// Empties the error queue, which epoll reports until then. Returns whether it held anything.
pub(super) fn take_notices(socket: &Socket) -> bool {
    let take = || rustix::net::recv(socket, &mut [0u8; 0], RecvFlags::ERRQUEUE).ok();
    std::iter::from_fn(take).count() != 0
}

/// Sends `bytes`, which start an FPDU, in two segments: even a TCP that delays acknowledgements
/// answers the second at once. Adds what the system takes to `taken`, even if it then fails.
pub(super) fn send_in_two_segments(
    socket: &Socket,
    bytes: &[u8],
    taken: &mut usize,
) -> io::Result<()> {
    let (head, rest) = bytes.split_at(bytes.len().min(HEAD_LEN));
    // `MSG_EOR` keeps the system from joining the two again.
    *taken += socket.send_with_flags(head, libc::MSG_NOSIGNAL | libc::MSG_EOR)?;
    if *taken == head.len() {
        *taken += socket.send_with_flags(rest, libc::MSG_NOSIGNAL)?;
    }
    Ok(())
}
