//! Output that has to wait for its reader.
//!
//! A write to a full pipe would stop the engine, and peers would give up. So while a thread has a host,
//! such a write is put off until the host's next wait, which keeps the connections up meanwhile.

use std::cell::RefCell;
use std::io::{self, Write, stderr, stdout};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// What a pipe that is writable takes without blocking.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    /// Standard output, where a failed write fails the command.
    Results,
    /// Standard output, where it does not.
    Announcements,
    Log,
}

#[derive(Default)]
pub(super) struct Backlog(Vec<(Stream, Vec<u8>)>);

thread_local! {
    /// `None` while this thread has no host.
    static BACKLOG: RefCell<Option<Backlog>> = const { RefCell::new(None) };
}

impl Stream {
    /// Writes `bytes` now, or adds them to the backlog.
    pub(super) fn write(self, bytes: &[u8]) -> io::Result<()> {
        BACKLOG.with_borrow_mut(|backlog| match backlog {
            Some(Backlog(late)) if !late.is_empty() || self.may_block(bytes) => {
                late.push((self, bytes.to_vec()));
                Ok(())
            }
            _ => self.write_now(bytes),
        })
    }

    fn may_block(self, bytes: &[u8]) -> bool {
        let (stdout, stderr) = (stdout(), stderr());
        let fd = if self == Self::Log { stderr.as_fd() } else { stdout.as_fd() };
        let mut watched = [PollFd::from_borrowed_fd(fd, PollFlags::OUT)];
        bytes.len() > PIPE_BUF || poll(&mut watched, Some(&Timespec::default())) != Ok(1)
    }

    fn write_now(self, bytes: &[u8]) -> io::Result<()> {
        if self == Self::Log {
            return stderr().write_all(bytes);
        }
        let mut output = stdout().lock();
        output.write_all(bytes).and_then(|()| output.flush())
    }
}

impl Backlog {
    /// From now on, this thread puts off the writes that may block.
    pub(super) fn start() {
        BACKLOG.set(Some(Self::default()));
    }

    /// Ends that, and returns what is still to be written.
    pub(super) fn stop() -> Self {
        BACKLOG.take().unwrap_or_default()
    }

    /// Takes what has been put off, if anything has.
    pub(super) fn take() -> Option<Self> {
        BACKLOG.with_borrow_mut(|it| it.as_mut().filter(|it| !it.0.is_empty()).map(std::mem::take))
    }

    /// Writes all of it, and returns each write's stream and outcome.
    pub(super) fn write(self) -> impl Iterator<Item = (Stream, io::Result<()>)> {
        self.0.into_iter().map(|(stream, bytes)| (stream, stream.write_now(&bytes)))
    }
}
