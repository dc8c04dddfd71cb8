//! iWARP: any TCP connection that starts with an MPA Request. A line stands at the frame that
//! completes its FPDU.

mod describe;
mod reassembly;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::SocketAddr;

use etherparse::{IpNumber, TcpSlice};
use keyway::wire::iwarp::{
    Cause, Framing, ImmediateReader, Message, Part, Reader, Role, Startup, StartupReader,
};
use keyway::wire::lnet::MESSAGE_SIZE;

use super::line::Line;
use super::lnet;
use super::network::Ip;
use super::words::{Tally, counted};
use reassembly::Reassembly;

/// The connections followed at once. The one that has been quiet for longest makes way.
const MAX_CONNECTIONS: usize = 4096;
/// The fewest bytes of the Request's key that are taken for its start.
const SHORTEST_KEY: usize = 4;

enum Stage {
    Starting(Box<StartupReader>),
    /// The initiator's FPDUs cannot be read until the Reply says how.
    Requested(Startup),
    Open(Fpdus),
    /// Nothing more can be made of it.
    Over,
}

/// A direction whose start-up is over.
struct Fpdus {
    reader: Reader,
    has_crc: bool,
    immediates: ImmediateReader,
    /// The payload so far, if this FPDU starts a SEND: as much as an LNet message can have.
    sent: Vec<u8>,
}

struct Direction {
    bytes: Reassembly,
    stage: Stage,
}

struct Connection {
    /// The initiator's, and the responder's.
    directions: [Direction; 2],
    last_frame: u64,
}

#[derive(Default)]
struct Totals {
    connections: u64,
    ok: u64,
    bad: u64,
    unused: u64,
    terminates: Tally,
    abandoned: Tally,
}

#[derive(Default)]
pub(super) struct Decoder {
    /// By the initiator's address, and the responder's.
    connections: HashMap<[SocketAddr; 2], Connection>,
    held: usize,
    totals: Totals,
}

impl Decoder {
    /// A line for each start-up frame and each FPDU that `ip` completes.
    pub(super) fn decode(&mut self, ip: &Ip) -> Vec<Line> {
        let tcp = (ip.payload.ip_number == IpNumber::TCP)
            .then(|| TcpSlice::from_slice(ip.payload.payload));
        let Some(Ok(tcp)) = tcp else { return Vec::new() };
        let from = SocketAddr::new(ip.source, tcp.source_port());
        let to = SocketAddr::new(ip.destination, tcp.destination_port());
        self.notice_request([from, to], &tcp);
        let side = usize::from(!self.connections.contains_key(&[from, to]));
        let Some(connection) = self.connections.get_mut(&[[from, to], [to, from]][side]) else {
            return Vec::new();
        };
        connection.last_frame = ip.frame.number;
        let direction = &mut connection.directions[side];
        if matches!(direction.stage, Stage::Over) {
            return Vec::new();
        }

        let mut lines = Vec::new();
        let read = match direction.bytes.add(tcp.sequence_number(), tcp.payload(), &mut self.held) {
            Ok(bytes) => connection.read(side, &bytes, &mut self.totals, &mut lines),
            Err(reassembly::Gap) => Err("the capture lacks some of its bytes"),
        };
        let is_snapped =
            ip.payload.incomplete.then_some("the capture has only the start of this frame");
        if let Some(why) = read.err().or(is_snapped) {
            let direction = &mut connection.directions[side];
            self.held -= std::mem::replace(&mut direction.bytes, Reassembly::new(0)).held;
            direction.stage = Stage::Over;
            self.totals.abandoned.add(ip.frame.number);
            lines.push(describe::fault("TCP", format!("this direction is read no further: {why}")));
        }
        for line in &mut lines {
            line.put("source_port", from.port());
            line.put("destination_port", to.port());
        }
        lines
    }

    /// Starts to follow a connection, if `tcp` begins its Request.
    fn notice_request(&mut self, ends: [SocketAddr; 2], tcp: &TcpSlice) {
        let (payload, key) = (tcp.payload(), Role::Initiator.key());
        let known = self.connections.get(&ends).map(|known| &known.directions[0].bytes);
        if tcp.syn() && known.is_some_and(|it| !it.starts_at(tcp.sequence_number().wrapping_add(1)))
        {
            return self.forget(ends);
        }
        let is_request =
            payload.len() >= SHORTEST_KEY && payload.iter().zip(key).all(|(a, b)| a == b);
        if !is_request || known.is_some() || self.connections.contains_key(&[ends[1], ends[0]]) {
            return;
        }
        if self.connections.len() >= MAX_CONNECTIONS {
            let quietest = self.connections.iter().min_by_key(|(_, it)| it.last_frame);
            self.forget(*quietest.unwrap().0);
        }
        let directions = [
            (Role::Initiator, tcp.sequence_number()),
            (Role::Responder, tcp.acknowledgment_number()),
        ];
        let directions = directions.map(|(role, first)| Direction {
            bytes: Reassembly::new(first),
            stage: Stage::Starting(StartupReader::new(role).into()),
        });
        self.connections.insert(ends, Connection { directions, last_frame: 0 });
        self.totals.connections += 1;
    }

    fn forget(&mut self, ends: [SocketAddr; 2]) {
        let directions = self.connections.remove(&ends).into_iter().flat_map(|it| it.directions);
        self.held -= directions.map(|direction| direction.bytes.held).sum::<usize>();
    }

    pub(super) fn summarize(&self, output: &mut impl Write) -> io::Result<()> {
        let Totals { connections, ok, bad, unused, terminates, abandoned } = self.totals;
        if connections == 0 {
            return Ok(());
        }
        let (fpdus, connections) =
            (counted(ok + bad + unused, "iWARP FPDU"), counted(connections, "connection"));
        writeln!(output, "\n{fpdus} on {connections}. CRC: {ok} ok, {bad} bad, {unused} unused.")?;
        let directions = self.connections.values().flat_map(|it| &it.directions);
        let gaps = directions.filter(|direction| direction.bytes.held > 0).count() as u64;
        let remarks = [
            terminates.tell("Terminate", ""),
            abandoned.tell("direction", " not read to the end"),
            (gaps > 0)
                .then(|| format!("{} stopped at a gap in the capture", counted(gaps, "direction"))),
        ];
        remarks.iter().flatten().try_for_each(|remark| writeln!(output, "  {remark}"))
    }
}

impl Connection {
    /// Reads bytes from one `side`, or says why no more can be.
    fn read(
        &mut self,
        side: usize,
        mut bytes: &[u8],
        totals: &mut Totals,
        lines: &mut Vec<Line>,
    ) -> Result<(), &'static str> {
        while !bytes.is_empty() {
            match &mut self.directions[side].stage {
                Stage::Starting(reader) => {
                    let read = reader.read(&mut bytes).map_err(|_| "it does not start as MPA")?;
                    let Some(startup) = read else { continue };
                    let role = [Role::Initiator, Role::Responder][side];
                    let private_data = reader.private_data().unwrap_or_default();
                    lines.push(describe::startup(role, &startup, private_data));
                    self.start(role, startup)?;
                }
                Stage::Open(open) => match open.reader.next(&mut bytes) {
                    Some(Part::Payload { bytes, .. }) if starts_a_send(&open.reader) => {
                        open.sent.extend(bytes.iter().take(MESSAGE_SIZE - open.sent.len()));
                    }
                    Some(Part::End(verdict)) => {
                        lines.push(totals.fpdu(open, verdict, self.last_frame));
                        verdict.map_err(|_| "its lengths cannot be trusted after that FPDU")?;
                    }
                    _ => {}
                },
                Stage::Requested(_) | Stage::Over => return Err("it speaks before the Reply"),
            }
        }
        Ok(())
    }

    fn start(&mut self, sender: Role, frame: Startup) -> Result<(), &'static str> {
        let [initiator, responder] = &mut self.directions;
        match (sender, &initiator.stage) {
            (Role::Initiator, _) => initiator.stage = Stage::Requested(frame),
            (Role::Responder, &Stage::Requested(request)) => {
                let has_crc = request.crc || frame.crc;
                let crc = has_crc.then_some(keyway_platform::crc32c as _);
                let open = |markers| {
                    let (immediates, sent) = Default::default();
                    let reader = Reader::new(Framing { crc, markers });
                    Stage::Open(Fpdus { reader, has_crc, immediates, sent })
                };
                (initiator.stage, responder.stage) = (open(frame.markers), open(request.markers));
            }
            (Role::Responder, _) => return Err("the Request is not whole"),
        }
        Ok(())
    }
}

fn starts_a_send(reader: &Reader) -> bool {
    reader.segment().is_ok_and(|segment| matches!(segment.message, Message::Send { offset: 0, .. }))
}

impl Totals {
    fn fpdu(&mut self, open: &mut Fpdus, verdict: Result<(), Cause>, frame: u64) -> Line {
        let mut line = describe::segment(&open.reader, &mut open.immediates);
        if line.name == "Terminate" {
            self.terminates.add(frame);
        }
        if verdict == Err(Cause::MARKER) {
            line.note("a marker disagrees with the lengths");
        }
        let (word, count) = match (open.has_crc, verdict) {
            (false, _) => ("unused", &mut self.unused),
            (true, Err(Cause::CRC)) => ("bad", &mut self.bad),
            (true, _) => ("ok", &mut self.ok),
        };
        *count += 1;
        line.put("crc", word);
        let is_whole = open.reader.segment().is_ok_and(|segment| segment.last);
        lnet::describe(&std::mem::take(&mut open.sent), is_whole, &mut line);
        line
    }
}
