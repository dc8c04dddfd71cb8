//! The engine as firmware runs it: fixed tables, static buffers, and smoltcp's TCP with buffers far
//! smaller than a message, on a link that loses packets.

use std::net::SocketAddr;

use keyway::iwarp::{Arrived, Config, Ended, Ends, Engine, FixedTables, Tcp};
use keyway::state::Up;
use keyway::storage::Borrowed;
use keyway::{
    Access, CloseReason, Conn, Cq, Dial, Error, Event, Instant, Marking, Nic, Offer, Pd, QpConfig,
    Rc, Step, Work,
};
use rand::SeedableRng;
use rand::rngs::StdRng;
use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{FaultInjector, Loopback, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr, IpEndpoint};

const STREAMS: usize = 2;
const BUFFER_LEN: usize = 1000;

/// One port, and a socket for it and for each stream.
struct Smoltcp {
    interface: Interface,
    sockets: SocketSet<'static>,
    streams: [SocketHandle; STREAMS],
    /// Whether each stream has got beyond its SYN.
    has_connected: [bool; STREAMS],
    listening: SocketHandle,
    port: u16,
    unwrapped: [u8; BUFFER_LEN],
}

fn address(endpoint: IpEndpoint) -> SocketAddr {
    SocketAddr::new(endpoint.addr.into(), endpoint.port)
}

impl Smoltcp {
    fn socket(&mut self, stream: usize) -> &mut Socket<'static> {
        self.sockets.get_mut(self.streams[stream])
    }

    fn listen_again(&mut self) {
        self.sockets.get_mut::<Socket>(self.listening).listen(self.port).unwrap();
    }
}

impl Tcp for Smoltcp {
    fn listen(&mut self, _: usize, address: SocketAddr) -> Result<SocketAddr, Error> {
        self.port = address.port();
        self.listen_again();
        Ok(address)
    }

    fn unlisten(&mut self, _: usize) {
        self.sockets.get_mut::<Socket>(self.listening).abort();
    }

    /// A listening socket becomes the connection, so it changes places with the stream's idle one.
    fn accept(&mut self, _: usize, stream: usize) -> Option<Ends> {
        let socket = Some(self.sockets.get::<Socket>(self.listening)).filter(|it| it.may_send())?;
        let (local, peer) = (address(socket.local_endpoint()?), address(socket.remote_endpoint()?));
        std::mem::swap(&mut self.listening, &mut self.streams[stream]);
        self.listen_again();
        Some(Ends { local, peer })
    }

    fn connect(
        &mut self,
        stream: usize,
        to: SocketAddr,
        _: u16,
        _: Marking,
    ) -> Result<SocketAddr, Error> {
        let SocketAddr::V4(to) = to else { return Err(Error::NoLocalAddress) };
        let socket = self.sockets.get_mut::<Socket>(self.streams[stream]);
        let connected = socket.connect(self.interface.context(), to, 49152 + stream as u16);
        connected.ok().and(socket.local_endpoint()).map(address).ok_or(Error::NoLocalAddress)
    }

    fn receive(&mut self, stream: usize, mut take: impl FnMut(&[u8])) -> Result<(), Ended> {
        self.receive_some(stream, |Arrived { pieces: [bytes, _], .. }| {
            take(bytes);
            bytes.len()
        })
    }

    fn receive_some(
        &mut self,
        stream: usize,
        mut take: impl FnMut(Arrived<'_>) -> usize,
    ) -> Result<(), Ended> {
        let socket = self.sockets.get_mut::<Socket>(self.streams[stream]);
        if socket.state() == State::SynSent {
            return Ok(());
        }
        let mut show = |bytes: &[u8]| take(Arrived { pieces: [bytes, &[]], capacity: BUFFER_LEN });
        let held = socket.recv_queue();
        // smoltcp lends its ring only as far as the wrap, so bytes that straddle that are copied.
        let mut taken = match socket.peek(held) {
            Ok(bytes) if bytes.len() == held => show(bytes),
            _ => {
                socket.peek_slice(&mut self.unwrapped).map_or(0, |len| show(&self.unwrapped[..len]))
            }
        };
        while taken != 0 {
            taken -= socket.recv(|bytes| (taken.min(bytes.len()), taken.min(bytes.len()))).unwrap();
        }
        match (socket.state(), self.has_connected[stream]) {
            (State::Established | State::FinWait1 | State::FinWait2, _) => {
                self.has_connected[stream] = true;
                Ok(())
            }
            (State::Closed, false) => Err(Ended::Refused),
            (State::Closed, true) => Err(Ended::Reset),
            _ => Err(Ended::Closed),
        }
    }

    fn unacknowledged(&mut self, stream: usize) -> usize {
        self.socket(stream).send_queue()
    }

    fn room(&mut self, stream: usize) -> usize {
        let socket = self.socket(stream);
        if socket.may_send() { socket.send_capacity() - socket.send_queue() } else { 0 }
    }

    fn send(&mut self, stream: usize, bytes: &[u8]) {
        assert_eq!(self.socket(stream).send_slice(bytes), Ok(bytes.len()));
    }

    fn flush(&mut self, _: usize) {}

    fn finish(&mut self, stream: usize) {
        self.socket(stream).close();
    }

    fn close(&mut self, stream: usize) {
        self.has_connected[stream] = false;
        self.socket(stream).abort();
    }
}

fn pattern(seed: usize, len: usize) -> Box<[u8]> {
    (0..len).map(|index| ((index + seed) % 251 + 1) as u8).collect()
}

/// This TCP holds FPDUs itself, so the engine needs no staging buffer.
type Tables = FixedTables<&'static mut [u8], STREAMS, 4, 1, 1, 2, 1, 0>;

/// An engine that is connected to itself.
struct Board {
    nic: Nic<Engine<Borrowed<'static, &'static mut [u8]>, Smoltcp, StdRng>>,
    link: FaultInjector<Loopback>,
    millis: u32,
    pd: Pd,
    cq: Cq,
}

impl Board {
    fn until<T>(&mut self, mut answer: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            if let Some(answer) = answer(self) {
                return answer;
            }
            self.millis += 1;
            assert!(self.millis < 600_000, "it is stuck");
            let Smoltcp { interface, sockets, .. } = self.nic.tcp_mut();
            interface.poll(
                smoltcp::time::Instant::from_millis(self.millis),
                &mut self.link,
                sockets,
            );
            self.nic.wake_all();
            self.nic.run(Instant::from_micros(u64::from(self.millis) * 1000));
        }
    }

    fn next_event(&mut self) -> Event {
        self.until(|board| board.nic.poll_event(&board.cq))
    }

    /// Runs for a time in which the link loses this share of its packets, and nothing may happen.
    fn pass(&mut self, seconds: u32, percent_lost: u8) {
        self.link.set_drop_chance(percent_lost);
        let end = self.millis + 1000 * seconds;
        self.until(|board| (board.millis == end).then_some(()));
        assert_eq!(self.nic.poll_event(&self.cq), None);
    }
}

fn connected(percent_lost: u8) -> (Board, [Conn<Up>; 2]) {
    let mut link = FaultInjector::new(Loopback::new(Medium::Ip), 7);
    link.set_drop_chance(percent_lost);
    let settings = iface::Config::new(HardwareAddress::Ip);
    let mut interface = Interface::new(settings, &mut link, smoltcp::time::Instant::ZERO);
    let here = std::net::Ipv4Addr::new(10, 0, 0, 1);
    interface.update_ip_addrs(|all| all.push(IpCidr::new(here.into(), 24)).unwrap());
    let mut sockets = SocketSet::new(Vec::new());
    let [listening, streams @ ..] = [(); STREAMS + 1].map(|()| {
        let [incoming, outgoing] = [(); 2].map(|()| SocketBuffer::new(vec![0; BUFFER_LEN]));
        let mut socket = Socket::new(incoming, outgoing);
        // The peer's requests complete on these acknowledgements.
        socket.set_ack_delay(None);
        sockets.add(socket)
    });
    let tcp = Smoltcp {
        interface,
        sockets,
        streams,
        has_connected: [false; _],
        listening,
        port: 0,
        unwrapped: [0; _],
    };

    let tables = Box::leak(Box::new(Tables::new()));
    let mut config = Config::DEFAULT;
    config.markers = true;
    let mut nic = Nic::new(Engine::new(config, tables.lend(), tcp, StdRng::seed_from_u64(1)));

    let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
    let [client, server] =
        [(); 2].map(|()| nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::ALL).unwrap());
    let listener = nic.listen((here, 7174).into()).unwrap();
    let client = nic.connect(client, listener.address(), &Dial::DEFAULT).unwrap();
    let mut board = Board { nic, link, millis: 0, pd, cq };
    let request = board.until(|board| board.nic.incoming(&listener));
    let server = board.nic.accept(request, server, &Offer::DEFAULT).unwrap();
    (0..2).for_each(|_| assert!(matches!(board.next_event(), Event::Established(_))));
    let conns = [client, server].map(|conn| match board.nic.advance(conn) {
        Step::Up(conn) => conn,
        other => panic!("{other:?}"),
    });
    (board, conns)
}

#[test]
fn it_connects_moves_data_and_closes() {
    let (mut board, [client, server]) = connected(3);
    let Board { nic, pd, .. } = &mut board;
    let buffer = |seed| Box::leak(pattern(seed, 30_000));
    let region = nic.grant(pd, buffer(0), Access::ALL).unwrap();
    nic.post(server.qp(), Work::recv(buffer(1))).unwrap();
    nic.post(client.qp(), Work::write(buffer(2), region.remote())).unwrap();
    nic.post(client.qp(), Work::read(buffer(3), region.remote())).unwrap();
    nic.post(client.qp(), Work::send(buffer(2))).unwrap();
    for _ in 0..4 {
        let done = board.until(|board| board.nic.poll(&board.cq));
        assert_eq!(done.result.unwrap().len, 30_000);
        assert!(*done.into_buffer().unwrap() == *pattern(2, 30_000));
    }

    let client = board.nic.close(client).unwrap();
    while board.next_event() != Event::Releasable(client.id()) {}
    assert_eq!(board.nic.close(server).unwrap().reason(), CloseReason::Peer);
}

#[test]
fn it_outlasts_a_cut_of_ten_seconds_and_reports_one_without_end() {
    for (is_busy, idle) in [(true, 0), (false, 0), (false, 14), (false, 29)] {
        let (mut board, [client, _server]) = connected(0);
        let buffer = || Box::leak(pattern(0, 300_000));
        let from = board.nic.grant(&board.pd, buffer(), Access::READ).unwrap().remote();
        let cut = |board: &mut Board| {
            board.pass(idle, 0);
            if is_busy {
                board.nic.post(client.qp(), Work::read(buffer(), from)).unwrap();
                let start = board.millis;
                board.until(|board| (board.millis == start + 20).then_some(()));
            }
            board.pass(10, 100);
            assert!(board.nic.poll(&board.cq).is_none());
        };
        cut(&mut board);
        board.pass(60, 0);
        assert_eq!(
            board.nic.poll(&board.cq).map(|done| done.result.is_ok()),
            is_busy.then_some(true)
        );

        cut(&mut board);
        let limit = board.millis + if is_busy { 20_000 } else { 50_000 };
        for _ in 0..2 {
            let reason = board.until(|board| match board.nic.poll_event(&board.cq)? {
                Event::Closed(_, reason) => Some(reason),
                _ => None,
            });
            assert!(
                reason == CloseReason::Unreachable || is_busy && reason == CloseReason::Stalled
            );
        }
        assert!(board.millis <= limit, "{idle}: {} ms late", board.millis - limit);
    }
}
