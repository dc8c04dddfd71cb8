//! Runs the command, on addresses that no other test has.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

/// Loopback addresses of this process's own, below those that the demo picks.
pub(crate) fn addresses<const N: usize>() -> [Ipv4Addr; N] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [_, _, high, low] = std::process::id().to_be_bytes();
    [(); N].map(|()| [127, 64 | high & 63, low, NEXT.fetch_add(1, Ordering::Relaxed)].into())
}

/// A running command. Dropping it kills it.
pub(crate) struct Keyway {
    child: Child,
    lines: Receiver<String>,
    readers: Vec<JoinHandle<String>>,
}

#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Starts `keyway` with these words as its arguments.
pub(crate) fn keyway(arguments: &str) -> Keyway {
    keyway_with(arguments, |command| command)
}

/// The same, with `input` as its standard input.
pub(crate) fn keyway_reading(arguments: &str, input: impl Into<Stdio>) -> Keyway {
    keyway_with(arguments, |command| command.stdin(input))
}

/// Like [`keyway`], for another program.
pub(crate) fn start(program: &str, arguments: &str) -> Keyway {
    start_with(program, arguments, |command| command)
}

/// Like [`keyway`], once `adjust` has redirected its streams.
pub(crate) fn keyway_with(
    arguments: &str,
    adjust: impl FnOnce(&mut Command) -> &mut Command,
) -> Keyway {
    start_with(env!("CARGO_BIN_EXE_keyway"), arguments, adjust)
}

/// A pipe whose reader has gone.
pub(crate) fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

fn start_with(
    program: &str,
    arguments: &str,
    adjust: impl FnOnce(&mut Command) -> &mut Command,
) -> Keyway {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = adjust(&mut command).spawn().unwrap();
    let (sender, lines) = mpsc::channel();
    let stdout = relay(child.stdout.take(), sender.clone());
    let stderr = relay(child.stderr.take(), sender);
    Keyway { child, lines, readers: vec![stdout, stderr] }
}

/// Starts a server, and waits until it listens.
#[track_caller]
pub(crate) fn server(arguments: &str) -> Keyway {
    keyway(arguments).after("listening on")
}

impl Keyway {
    /// Waits for a line that contains `text`.
    #[track_caller]
    pub(crate) fn after(self, text: &str) -> Self {
        let mut seen = Vec::new();
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            if line.contains(text) {
                return self;
            }
            seen.push(line);
        }
        panic!("it printed {seen:?} and not {text:?}");
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Exit {
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(started.elapsed() < PATIENCE, "it did not end");
            thread::sleep(Duration::from_millis(5));
        }
        let mut text = || self.readers.remove(0).join().unwrap();
        let (stdout, stderr) = (text(), text());
        Exit { status: self.child.wait().unwrap().code(), stdout, stderr }
    }

    /// Waits for status 0, and returns the standard output.
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        let exit = self.wait();
        assert_eq!(exit.status, Some(0), "{exit:?}");
        exit.stdout
    }

    /// Waits for status 0, and returns the last line of JSON.
    #[track_caller]
    pub(crate) fn result(self) -> Value {
        serde_json::from_str(self.succeeds().lines().last().unwrap()).unwrap()
    }

    /// Waits for status 1, with each of `causes` in the standard error.
    #[track_caller]
    pub(crate) fn fails(self, causes: &[&str]) {
        let exit = self.wait();
        assert_eq!(exit.status, Some(1), "{exit:?}");
        assert!(
            causes.iter().all(|cause| exit.stderr.contains(cause)),
            "{exit:?} lacks {causes:?}"
        );
    }
}

impl Drop for Keyway {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn relay(stream: Option<impl Read + Send + 'static>, to: Sender<String>) -> JoinHandle<String> {
    thread::spawn(move || {
        let lines =
            stream.into_iter().flat_map(|it| BufReader::new(it).lines()).map(Result::unwrap);
        lines.inspect(|line| drop(to.send(line.clone()))).collect::<Vec<_>>().join("\n")
    })
}
