//! `keyway decode`: explains a capture, a line per packet and then a summary per connection.
//!
//! `capture` yields frames, `network` finds the IP packet in each, and a module per protocol turns
//! the packets that are its own into the lines that `line` prints.

mod capture;
mod iwarp;
mod line;
mod lnet;
mod network;
mod roce;
mod words;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::SIGINT;
use signal_hook::flag;

use capture::{Capture, Frame, Step};
pub use line::Format;
use words::counted;

/// The arguments of `keyway decode`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A pcap or pcapng file, gzipped or not; `-` is standard input
    file: PathBuf,
}

/// Why a capture could not be explained to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input could not be opened or read.
    #[error("cannot be read: {0}")]
    Read(io::Error),
    /// The input is something else, such as the text says.
    #[error("not a capture: {0}")]
    NotACapture(&'static str),
    /// The input stops making sense after this many frames.
    #[error("damaged after {}; `pcapfix` may recover the rest", counted(*.0, "frame"))]
    Damaged(u64),
    /// The output could not be written.
    #[error("cannot write what it holds: {0}")]
    Write(io::Error),
}

/// Explains the capture on standard output, and warns on standard error.
pub fn run(args: &Args, json: bool) -> anyhow::Result<()> {
    let format = if json { Format::Json } else { Format::Text };
    let output = BufWriter::new(io::stdout().lock());
    let (name, outcome) = if args.file.as_os_str() != "-" {
        let file = File::open(&args.file).map_err(Error::Read);
        (args.file.display().to_string(), file.and_then(|file| explain(file, output, format)))
    } else if io::stdin().is_terminal() {
        anyhow::bail!("standard input is a terminal: pipe a capture in, or name a file");
    } else {
        outlive_one_interrupt()?;
        ("standard input".into(), explain(io::stdin().lock(), output, format))
    };
    match outcome {
        Ok(warnings) => {
            for warning in warnings {
                // With standard error closed too, there is nobody left to tell.
                let _ = writeln!(io::stderr(), "warning: {name}: {warning}");
            }
            Ok(())
        }
        // The reader has seen enough, as `head` has.
        Err(Error::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(anyhow::Error::new(error).context(name)),
    }
}

/// Ctrl-C reaches a whole pipeline. It ends the program that feeds this one, and the summary is
/// still to be written then. A second Ctrl-C ends this one too.
fn outlive_one_interrupt() -> io::Result<()> {
    let raised = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&raised))?;
    flag::register(SIGINT, raised).map(drop)
}

/// Explains the capture in `input` as it arrives, and returns the warnings.
///
/// What precedes any damage is explained and summed up before the error is returned.
pub fn explain(
    input: impl Read,
    mut output: impl Write,
    format: Format,
) -> Result<Vec<String>, Error> {
    let mut capture = Capture::open(input)?;
    let mut decoder = Decoder::default();
    let cut_short = loop {
        match capture.step() {
            Ok(Step::Frame(frame)) => decoder.frame(&frame, format, &mut output),
            Ok(Step::Other) => Ok(()),
            // The next read may wait for live traffic.
            Ok(Step::Drained) => output.flush(),
            Ok(Step::End { cut_short }) => break Ok(cut_short),
            Err(error) => break Err(error),
        }
        .map_err(Error::Write)?;
    };
    let frames = capture.frames();
    if format == Format::Text {
        decoder.roce.summarize(frames, &mut output).map_err(Error::Write)?;
        decoder.iwarp.summarize(&mut output).map_err(Error::Write)?;
    }
    output.flush().map_err(Error::Write)?;

    let mut warnings = decoder.warnings(frames);
    if cut_short? {
        warnings.push(format!("the capture is cut short after {}", counted(frames, "whole frame")));
    }
    Ok(warnings)
}

/// Offers each frame to the protocols.
#[derive(Default)]
struct Decoder {
    roce: roce::Decoder,
    iwarp: iwarp::Decoder,
    found_rdma: bool,
    frames_by_unknown_link: BTreeMap<u16, u64>,
}

impl Decoder {
    fn frame(&mut self, frame: &Frame, format: Format, output: &mut impl Write) -> io::Result<()> {
        match network::parse(frame) {
            Ok(Some(ip)) => {
                let roce = self.roce.decode(frame.number, &ip);
                for line in roce.into_iter().chain(self.iwarp.decode(frame.number, &ip)) {
                    self.found_rdma = true;
                    line.print(frame, &ip, format, output)?;
                }
            }
            Ok(None) => {}
            Err(network::UnknownLink) => {
                *self.frames_by_unknown_link.entry(frame.link_type).or_default() += 1;
            }
        }
        Ok(())
    }

    fn warnings(&self, frames: u64) -> Vec<String> {
        let skipped = self.frames_by_unknown_link.iter().map(|(link, &count)| {
            let count = counted(count, "frame");
            format!("skipped {count} of link type {link}; capture on an Ethernet interface")
        });
        let nothing = (!self.found_rdma).then(|| {
            format!(
                "no RoCEv2 packet (UDP to port 4791) or start of an iWARP connection in {}",
                counted(frames, "frame")
            )
        });
        skipped.chain(nothing).collect()
    }
}
