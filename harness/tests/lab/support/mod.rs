//! Drives the lab that `harness/lab/run` sets up.
//!
//! Every command and all that it prints go to the test's output, so a failure shows both sides.

pub(crate) mod ends;
mod link;
mod process;

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, flock};

pub(crate) use link::Direction;
pub(crate) use process::{Port, Process};

/// The command under test.
pub(crate) const KEYWAY: &str = env!("CARGO_BIN_EXE_keyway");

/// The lab, held by one test at a time: they all share its guests, ports and link.
pub(crate) struct Lab {
    share: PathBuf,
    _turn: File,
}

impl Lab {
    /// Waits for this test's turn.
    pub(crate) fn take() -> Self {
        let share = std::env::var_os("LAB_SHARE").expect("run the lab tests in harness/lab/run");
        let share = PathBuf::from(share);
        // A file lock also holds between processes, as nextest needs.
        let turn = File::create(share.join("turn.lock")).unwrap();
        flock(&turn, FlockOperation::LockExclusive).unwrap();
        Self { share, _turn: turn }
    }

    /// The bridge's own end of the network.
    pub(crate) fn host(&self) -> Node<'_> {
        Node { lab: self, number: HOST }
    }

    /// The guest, with `rxe0` on `eth0`.
    pub(crate) fn guest(&self) -> Node<'_> {
        self.booted(2)
    }

    /// Another guest, which costs another boot.
    pub(crate) fn second_guest(&self) -> Node<'_> {
        self.booted(3)
    }

    fn booted(&self, number: u8) -> Node<'_> {
        let node = Node { lab: self, number };
        if !self.share.join(format!("guest{number}.ready")).exists() {
            node.spawn("true").within(process::PATIENCE * 3).succeeds();
        }
        node
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for entry in fs::read_dir(&self.share).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "console") {
                let console = fs::read(entry.path()).unwrap_or_default();
                println!("{}:\n{}", entry.file_name().display(), String::from_utf8_lossy(&console));
            }
        }
    }
}

const HOST: u8 = 1;

/// A node's address in each version of IP.
pub(crate) const FAMILIES: [fn(Node<'_>) -> IpAddr; 2] =
    [|node| node.ipv4().into(), |node| node.ipv6().into()];

/// A place where commands run: the host side or a guest.
#[derive(Clone, Copy)]
pub(crate) struct Node<'lab> {
    lab: &'lab Lab,
    number: u8,
}

impl<'lab> Node<'lab> {
    pub(crate) fn ipv4(self) -> std::net::Ipv4Addr {
        [192, 0, 2, self.number].into()
    }

    pub(crate) fn ipv6(self) -> std::net::Ipv6Addr {
        [0x2001, 0xdb8, 0, 0, 0, 0, 0, self.number.into()].into()
    }

    /// Starts a line of bash in the background.
    pub(crate) fn spawn(self, script: &str) -> Process<'lab> {
        Process::spawn(self, script)
    }

    /// Starts a server, and waits until it says that it is listening.
    #[track_caller]
    pub(crate) fn serve(self, script: &str) -> Process<'lab> {
        let mut server = self.spawn(script);
        server.wait_for_line("listening");
        server
    }

    /// Starts a server that says nothing, and waits until it has opened `port`.
    #[track_caller]
    pub(crate) fn serve_on(self, port: Port, script: &str) -> Process<'lab> {
        let mut server = self.spawn(script);
        server.wait_for_port(port);
        server
    }

    /// Runs a line of bash, which must end with `status` and have each of `words` in its errors.
    #[track_caller]
    pub(crate) fn fails(self, script: &str, status: i32, words: &[&str]) {
        let exit = self.spawn(script).wait();
        let has_words = words.iter().all(|word| exit.stderr.contains(word));
        assert!(exit.status == status && has_words, "`{script}`: {exit:?}");
    }

    /// Runs a line of bash, which must succeed, and returns its standard output.
    #[track_caller]
    pub(crate) fn run(self, script: &str) -> String {
        self.spawn(script).succeeds()
    }

    /// Runs `change` now, and `undo` when the guard is dropped.
    #[track_caller]
    pub(crate) fn change(self, change: &str, undo: &str) -> Change<'lab> {
        // Made first, so that a change that fails half way is undone too.
        let guard = Change { node: self, undo: undo.to_owned() };
        self.run(change);
        guard
    }
}

/// A change to the lab, undone on drop so that the next test does not meet it.
#[must_use = "the change is undone when this is dropped"]
pub(crate) struct Change<'lab> {
    node: Node<'lab>,
    undo: String,
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        let status = self.node.spawn(&self.undo).status_in_time();
        // A second panic would abort the run and lose the output of the first.
        assert!(status == Some(0) || std::thread::panicking(), "`{}` failed", self.undo);
    }
}
