//! The decoder: explains a capture, a line per packet and then a summary per connection.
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
use std::io::{self, Read, Write};

use capture::{Capture, Frame, Step};
pub use line::Format;
use words::counted;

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
            Ok(Step::Frame(frame)) => decoder.frame(frame, format, &mut output),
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
    fn frame(&mut self, frame: Frame, format: Format, output: &mut impl Write) -> io::Result<()> {
        match network::parse(frame) {
            Ok(Some(ip)) => {
                for line in self.roce.decode(&ip).into_iter().chain(self.iwarp.decode(&ip)) {
                    self.found_rdma = true;
                    line.print(&ip, format, output)?;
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
