//! A command running on the host side or in a guest.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{HOST, Node};

/// How long any one wait may take: enough for an emulated guest on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// Something that a server opens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Port {
    /// A listener of the kernel's `rdma_cm`.
    RdmaCm(u16),
    Tcp(u16),
    Udp(u16),
}

/// A running command. Dropping it kills it and its children.
#[must_use = "the command is killed when this is dropped"]
pub(crate) struct Process<'lab> {
    node: Node<'lab>,
    name: String,
    child: Child,
    patience: Duration,
    lines: Receiver<String>,
    /// The threads that read standard output and standard error.
    readers: Option<[JoinHandle<String>; 2]>,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Exit {
    /// As a shell reports it: 128 + N after signal N.
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl<'lab> Process<'lab> {
    pub(super) fn spawn(node: Node<'lab>, script: &str) -> Self {
        let number = node.number.to_string();
        let (place, launcher) = match node.number {
            HOST => ("host".to_owned(), &["env"][..]),
            _ => (format!("guest{number}"), &["guest", "-n", &number][..]),
        };
        let mut child = Command::new(launcher[0])
            .args(&launcher[1..])
            .args(["bash", "-e", "-o", "pipefail", "-c", script])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let tag = format!("[{place} {}]", child.id());
        println!("{tag} $ {script}");
        let (sender, lines) = mpsc::channel();
        let readers = Some([
            relay(child.stdout.take().unwrap(), tag.clone(), sender.clone()),
            relay(child.stderr.take().unwrap(), tag.clone(), sender),
        ]);
        Self { node, name: format!("{tag} `{script}`"), child, patience: PATIENCE, lines, readers }
    }

    /// Sets how long each wait for this command may take.
    pub(crate) fn within(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Returns the next line, of either stream, that contains `text`.
    #[track_caller]
    pub(crate) fn wait_for_line(&mut self, text: &str) -> String {
        let deadline = Instant::now() + self.patience;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match self.lines.recv_timeout(left) {
                Ok(line) if line.contains(text) => return line,
                Ok(_) => {}
                Err(_) => break,
            }
        }
        panic!("{} did not print {text:?}", self.name);
    }

    /// Waits until `port` is open where this command runs.
    #[track_caller]
    pub(crate) fn wait_for_port(&mut self, port: Port) {
        let (list, number) = match port {
            Port::RdmaCm(number) => ("rdma resource show cm_id state LISTEN", number),
            Port::Tcp(number) => ("ss -Hlnt", number),
            Port::Udp(number) => ("ss -Hlnu", number),
        };
        let mut probe = self
            .node
            .spawn(&format!("until [[ $({list}) == *':{number} '* ]]; do sleep 0.1; done"));
        let open = poll(self.patience, || probe.status().or(self.status().map(|_| 1)));
        assert!(open == Some(0), "{} did not open {port:?}", self.name);
    }

    /// Does what Ctrl-C would.
    pub(crate) fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    /// Waits for the command to end, however it does.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Exit {
        let Some(status) = self.status_in_time() else {
            panic!("{} did not end within {:?}", self.name, self.patience);
        };
        // Children left behind would hold the pipes open.
        self.signal(Signal::KILL);
        let [stdout, stderr] = self.readers.take().unwrap().map(|reader| reader.join().unwrap());
        // At the end of a good run, stock rping can close its channel under its own event thread.
        let is_race = status == 255 && stderr.contains("rdma_get_cm_event: Bad file descriptor");
        Exit { status: if is_race { 0 } else { status }, stdout, stderr }
    }

    /// Waits for the command to end with status 0, and returns its standard output.
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        let name = self.name.clone();
        let Exit { status, stdout, stderr } = self.wait();
        assert!(status == 0, "{name} ended with status {status}\n{stderr}");
        stdout
    }

    pub(super) fn status_in_time(&mut self) -> Option<i32> {
        poll(self.patience, || self.status())
    }

    fn status(&mut self) -> Option<i32> {
        let status = self.child.try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the whole group has ended already.
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let Some(readers) = self.readers.take() else { return };
        self.patience = PATIENCE;
        if self.node.number != HOST {
            // On SIGTERM, `guest` kills the command and stays until it is gone and its ports free.
            self.signal(Signal::TERM);
            self.status_in_time();
        }
        self.signal(Signal::KILL);
        self.status_in_time();
        // Its last words may explain a failure.
        poll(self.patience, || readers.iter().all(JoinHandle::is_finished).then_some(()));
    }
}

/// Prints and passes on each line of `stream` as it comes. The thread returns the whole text.
fn relay(
    stream: impl Read + Send + 'static,
    tag: String,
    to: Sender<String>,
) -> JoinHandle<String> {
    thread::spawn(move || {
        let (mut stream, mut text, mut start) = (BufReader::new(stream), Vec::new(), 0);
        while stream.read_until(b'\n', &mut text).unwrap() > 0 {
            let line = String::from_utf8_lossy(&text[start..]).trim_end().to_owned();
            println!("{tag} {line}");
            let _ = to.send(line);
            start = text.len();
        }
        String::from_utf8_lossy(&text).into_owned()
    })
}

fn poll<T>(patience: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience;
    loop {
        match check() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}
