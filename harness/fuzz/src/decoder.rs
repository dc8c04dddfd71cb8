//! `keyway decode`: on any file, and on the traffic of the stateful targets.

use std::io::{self, Read};
use std::time::Duration;

use keyway_harness::decode::{Format, explain};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::simple_packet::SimplePacketBlock;
use pcap_file::{DataLink, Endianness};

use crate::engines;
use keyway_harness::sim::audit::Audit;

/// A pipe that yields a few bytes at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(61).read(room)
    }
}

/// Returns whether the file could be read to its end.
pub(crate) fn decode(file: &[u8], audit: &mut Audit) -> bool {
    let (mut text, mut json) = (Vec::new(), Vec::new());
    let warnings = explain(file, &mut text, Format::Text).ok();
    assert_eq!(explain(Trickle(file), &mut json, Format::Json).ok(), warnings);

    for line in String::from_utf8(text).unwrap().lines() {
        audit.note(format_args!("{line}"));
        assert!(!line.contains(char::is_control), "a packet can write to the terminal: {line:?}");
    }
    let mut last_frame = 1;
    for line in String::from_utf8(json).unwrap().lines() {
        let object: serde_json::Value = serde_json::from_str(line).unwrap();
        let frame = object["frame"].as_u64().unwrap();
        assert!(frame >= last_frame && object.get("opcode").is_some(), "{line}");
        last_frame = frame;
    }
    warnings.is_some()
}

pub(crate) fn check_traffic(input: &[u8], audit: &mut Audit) {
    assert!(decode(&capture(input, 300), audit), "a whole capture is called damaged");
}

/// A capture of the first `frames` of a run. Two bytes choose the target and the file's form.
pub(crate) fn capture(input: &[u8], frames: usize) -> Vec<u8> {
    let (&[target, form], script) = input.split_first_chunk().unwrap_or((&[0; 2], &[]));
    let traffic = engines::record(engines::ALL[usize::from(target) % engines::ALL.len()], script);
    let snaplen = [65535, 65535, 65535, 330, 128, 96, 70, 58][usize::from(form >> 5)];
    let endianness = if form & 1 == 0 { Endianness::Little } else { Endianness::Big };
    let packets = (0..).zip(&traffic).take(frames).map(|(number, frame)| {
        let kept = &frame[..frame.len().min(snaplen as usize)];
        (Duration::from_micros(number), frame.len() as u32, kept)
    });
    if form & 2 == 0 {
        let header = PcapHeader { snaplen, endianness, ..PcapHeader::default() };
        let mut file = PcapWriter::with_header(Vec::new(), header).unwrap();
        for (time, len, kept) in packets {
            file.write_packet(&PcapPacket::new(time, len, kept).unwrap()).unwrap();
        }
        return file.into_inner();
    }
    let mut file = PcapNgWriter::with_endianness(Vec::new(), endianness).unwrap();
    let interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, snaplen);
    for interface in [interface.clone(), interface] {
        file.write_pcapng_block(interface).unwrap();
    }
    for (timestamp, original_len, kept) in packets {
        let (data, options) = (kept.into(), Vec::new());
        // Some frames are seen on a second interface.
        let interface_id = original_len / 4 % 2 * u32::from(form >> 3 & 1);
        match form & 4 {
            0 => file.write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                timestamp,
                original_len,
                data,
                options,
            }),
            _ => file.write_pcapng_block(SimplePacketBlock { original_len, data }),
        }
        .unwrap();
    }
    file.into_inner()
}
