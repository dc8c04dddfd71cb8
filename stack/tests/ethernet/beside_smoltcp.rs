//! An interface that shares its MAC and addresses with smoltcp.

use std::collections::VecDeque;

use etherparse::{ArpOperation, PacketBuilder};
use keyway::Instant;
use keyway::ethernet::Received;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::socket::udp;
use smoltcp::time;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::support::{FAMILIES, Frame, Station, arp, asks_for, is_roce, mac, ping, v4, v6};

const NOW: Instant = Instant::ZERO;

/// smoltcp's device: what keyway hands back, and what smoltcp sends.
#[derive(Default)]
struct Leftovers {
    arrived: VecDeque<Frame>,
    sent: Vec<Frame>,
}

struct Arrived(Frame);
struct Room<'a>(&'a mut Vec<Frame>);

impl RxToken for Arrived {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.0.push(vec![0; len]);
        write(self.0.last_mut().unwrap())
    }
}

impl Device for Leftovers {
    type RxToken<'a> = Arrived;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: time::Instant) -> Option<(Arrived, Room<'_>)> {
        Some((Arrived(self.arrived.pop_front()?), Room(&mut self.sent)))
    }

    fn transmit(&mut self, _: time::Instant) -> Option<Room<'_>> {
        Some(Room(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

/// Station 1, with both stacks and a UDP socket on port 7.
struct Board {
    station: Station,
    device: Leftovers,
    ip: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
}

impl Board {
    fn new() -> Self {
        let mut device = Leftovers::default();
        let config = Config::new(EthernetAddress(mac(1).0).into());
        let mut ip = Interface::new(config, &mut device, time::Instant::ZERO);
        ip.update_ip_addrs(|addresses| {
            addresses.extend([IpCidr::new(v4(1).into(), 24), IpCidr::new(v6(1).into(), 64)]);
        });
        let buffer = || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; 4], vec![0; 256]);
        let (mut socket, mut sockets) =
            (udp::Socket::new(buffer(), buffer()), SocketSet::new(vec![]));
        socket.bind(7).unwrap();
        let socket = sockets.add(socket);
        Self {
            station: Station::with(1, |config| config.shared = true),
            device,
            ip,
            sockets,
            socket,
        }
    }

    /// Takes frames in, and returns what keyway and what smoltcp send.
    fn poll(&mut self, frames: &[Frame]) -> (Vec<Frame>, Vec<Frame>) {
        for frame in frames {
            match self.station.receive(NOW, frame) {
                Received::NotOurs => self.device.arrived.push_back(frame.clone()),
                Received::Roce(result) => result.unwrap(),
                other => panic!("a shared interface kept a frame: {other:?}"),
            }
        }
        self.ip.poll(time::Instant::ZERO, &mut self.device, &mut self.sockets);
        (self.station.transmit(NOW), std::mem::take(&mut self.device.sent))
    }

    /// Talks with `peer` until both are quiet, and returns what keyway sent.
    fn talk_with(&mut self, peer: &mut Station) -> Vec<Frame> {
        let (mut by_keyway, mut from_peer) = (Vec::new(), Vec::new());
        for _ in 0..8 {
            let (keyway, smoltcp) = self.poll(&from_peer);
            from_peer =
                keyway.iter().chain(&smoltcp).filter_map(|frame| peer.answer(NOW, frame)).collect();
            from_peer.extend(peer.transmit(NOW));
            by_keyway.extend(keyway);
        }
        by_keyway
    }
}

#[test]
fn roce_flows_both_ways_and_only_smoltcp_answers_for_the_address() {
    for family in FAMILIES {
        for board_starts in [true, false] {
            let (mut board, mut peer) = (Board::new(), Station::new(2));
            let mut sent = Vec::new();
            for from_board in [board_starts, !board_starts] {
                if from_board {
                    board.station.send(peer.at(family(2)), b"out");
                } else {
                    peer.send(board.station.at(family(1)), b"in");
                }
                sent.extend(board.talk_with(&mut peer));
            }
            assert_eq!(board.station.messages(), [b"in"]);
            assert_eq!(peer.messages(), [b"out"]);
            assert!(sent.iter().all(|frame| is_roce(frame) || asks_for(frame) == Some(family(2))));
        }
    }
}

#[test]
fn smoltcp_keeps_its_own_traffic() {
    let mut board = Board::new();
    let mut datagram = Vec::new();
    PacketBuilder::ethernet2(mac(9).0, mac(1).0)
        .ipv4(v4(9).octets(), v4(1).octets(), 64)
        .udp(1000, 7)
        .write(&mut datagram, b"plain UDP")
        .unwrap();
    let request = arp(ArpOperation::REQUEST, (mac(9), v4(9)), v4(1));
    let (keyway, smoltcp) = board.poll(&[request, ping(FAMILIES[0], b"ping"), datagram]);

    assert_eq!((keyway.len(), smoltcp.len()), (0, 2), "one ARP reply and one echo reply");
    assert!(smoltcp[1].ends_with(b"ping"));
    assert_eq!(board.sockets.get_mut::<udp::Socket>(board.socket).recv().unwrap().0, b"plain UDP");
    assert_eq!(board.station.interface.counters().drops().count(), 0);
}
