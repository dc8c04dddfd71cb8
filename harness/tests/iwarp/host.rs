//! The iWARP host on loopback: what it promises when a program leaves, and when a stream is damaged.

use std::io::ErrorKind::ConnectionReset;
use std::io::{Read, Write};
use std::iter::from_fn;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use keyway::iwarp::{Capacity, Cause, Config};
use keyway::state::{Init, Pending, Up};
use keyway::{
    Access, CloseReason, Conn, Cq, Dial, Event, Failure, Inline, Listener, Offer, Pd, Qp, QpConfig,
    Rc, RejectReason, Work, WorkKind,
};
use keyway_platform::{Host, IwarpHost};
use nix::libc;
use rustix::process::{Signal, getpid, kill_process};
use socket2::{Domain, SockRef, Socket, Type};

use crate::script::{CRC, REQUEST, SINK, fpdu, frame, read, segments, send, tagged, terminate};
use crate::support::config;

const MESSAGES: usize = 64;
const MESSAGE_LEN: usize = 16 << 10;
/// Tells a copy of this program to be the client: how to leave, and the server's address.
const CLIENT: &str = "KEYWAY_TEST_CLIENT";

struct Side {
    host: IwarpHost,
    pd: Pd,
    cq: Cq,
}

impl Side {
    fn new() -> Self {
        Self::with(Config::DEFAULT)
    }

    fn with(config: Config) -> Self {
        let here = Ipv4Addr::LOCALHOST.into();
        let mut host = IwarpHost::with_config(here, config, &Capacity::default()).unwrap();
        let (pd, cq) = (host.nic().create_pd().unwrap(), host.nic().create_cq().unwrap());
        Self { host, pd, cq }
    }

    fn listen(&mut self) -> Listener {
        self.host.nic().listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap()
    }

    /// A queue pair with a receive for each message.
    fn qp(&mut self) -> Qp<Rc, Init> {
        let qp = self.host.nic().open(&QpConfig::new(&self.pd, &self.cq), Access::ALL).unwrap();
        for _ in 0..MESSAGES {
            let buffer = self.host.alloc(MESSAGE_LEN).unwrap();
            self.host.nic().post(&qp, Work::recv(buffer)).unwrap();
        }
        qp
    }

    fn dial(&mut self, server: SocketAddr) -> Conn<Pending> {
        let qp = self.qp();
        self.host.nic().connect(qp, server, &Dial::DEFAULT).unwrap()
    }

    fn accept(&mut self, listener: &Listener) -> Conn<Up> {
        let (request, qp) = (self.host.next_request(listener).unwrap(), self.qp());
        let conn = self.host.nic().accept(request, qp, &Offer::DEFAULT).unwrap();
        self.host.establish(conn).unwrap()
    }

    /// Accepts a plain socket that has asked for revision 1 with CRCs, and never answers by itself.
    fn accept_socket(&mut self) -> (Conn<Up>, TcpStream) {
        self.accept_from(Socket::new(Domain::IPV4, Type::STREAM, None).unwrap())
    }

    fn accept_from(&mut self, socket: Socket) -> (Conn<Up>, TcpStream) {
        let listener = self.listen();
        socket.connect(&listener.address().into()).unwrap();
        let mut socket = TcpStream::from(socket);
        socket.set_nodelay(true).unwrap();
        socket.write_all(&frame(REQUEST, CRC, 1, &[])).unwrap();
        let conn = self.accept(&listener);
        socket.read_exact(&mut [0; 20]).unwrap();
        (conn, socket)
    }

    fn post_messages(&mut self, conn: &Conn<Up>) {
        for number in 0..MESSAGES {
            let buffer = vec![number as u8; MESSAGE_LEN].into_boxed_slice();
            self.host.nic().post(conn.qp(), Work::send(buffer)).unwrap();
        }
    }

    /// Gives the engine more turns than it needs for what is in its sockets and queues.
    fn run(&mut self) {
        (0..50).for_each(|_| self.host.wait(Some(Duration::ZERO)).unwrap());
    }

    /// The kinds of the requests that have succeeded.
    fn completed(&mut self) -> Vec<WorkKind> {
        let all = from_fn(|| self.host.nic().poll(&self.cq));
        all.filter(|done| done.result.is_ok()).map(|done| done.kind).collect()
    }

    fn await_close(&mut self) -> CloseReason {
        loop {
            match self.host.nic().poll_event(&self.cq) {
                Some(Event::Closed(_, reason)) => return reason,
                Some(_) => {}
                None => self.host.wait(None).unwrap(),
            }
        }
    }
}

fn send_and_leave(way: &str, server: SocketAddr) {
    let mut client = Side::new();
    let conn = client.dial(server);
    let conn = client.host.establish(conn).unwrap();
    client.post_messages(&conn);
    let completions = from_fn(|| client.host.next_done(&client.cq).ok());
    for done in completions.filter(|done| done.kind == WorkKind::Send).take(MESSAGES) {
        done.result.unwrap();
    }
    match way {
        "discard" => client.host.nic().discard(conn).unwrap(),
        "close" => drop(client.host.nic().close(conn).unwrap()),
        "exit" => std::process::exit(0),
        "kill" => kill_process(getpid(), Signal::KILL).unwrap(),
        _ => {}
    }
}

#[test]
fn completed_sends_reach_a_slow_server_however_the_client_leaves() {
    if let Ok(orders) = std::env::var(CLIENT) {
        let (way, server) = orders.split_once(' ').unwrap();
        return send_and_leave(way, server.parse().unwrap());
    }
    for way in ["discard", "close", "return", "exit", "kill"] {
        let mut server = Side::new();
        let listener = server.listen();
        let mut client = Command::new(std::env::current_exe().unwrap())
            .arg("completed_sends_reach_a_slow_server_however_the_client_leaves")
            .env(CLIENT, format!("{way} {}", listener.address()))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let conn = server.accept(&listener);
        for number in 0..MESSAGES {
            let mut completions = from_fn(|| server.host.next_done(&server.cq).ok());
            let done = completions.find(|done| done.kind == WorkKind::Recv).unwrap();
            assert!(done.result.is_ok(), "{way}: only {number} messages arrived");
            assert!(*done.into_buffer().unwrap() == [number as u8; MESSAGE_LEN]);
            std::thread::sleep(Duration::from_millis(5));
            server.host.nic().post(conn.qp(), Work::send(Inline::new(b"thanks"))).unwrap();
            server.host.wait(Some(Duration::ZERO)).unwrap();
        }
        let reason = server.await_close();
        assert!(reason == CloseReason::Peer || ["exit", "kill"].contains(&way), "{way}: {reason}");
        assert_eq!(client.wait().unwrap().success(), way != "kill");
    }
}

#[test]
fn a_send_completes_only_once_the_peers_tcp_has_it() {
    let mut side = Side::new();
    let (conn, mut socket) = side.accept_socket();
    SockRef::from(&socket).set_recv_buffer_size(64 << 10).unwrap();
    socket.write_all(&fpdu(&send(1, b"go"))).unwrap();
    side.post_messages(&conn);
    side.run();
    let completed = side.completed().iter().filter(|&&kind| kind == WorkKind::Send).count();
    let held = socket.peek(&mut vec![0; 2 * MESSAGES * MESSAGE_LEN]).unwrap();
    assert!(
        completed * MESSAGE_LEN <= held,
        "{completed} completed, with {held} bytes at the peer"
    );

    // Nothing but acknowledgements comes back, so they alone must wake the host.
    let reader = std::thread::spawn(move || std::io::copy(&mut socket, &mut std::io::sink()));
    for _ in completed..MESSAGES {
        side.host.next_done(&side.cq).unwrap().result.unwrap();
    }
    drop(side);
    assert!(reader.join().unwrap().unwrap() > (MESSAGES * MESSAGE_LEN) as u64);
}

#[test]
fn a_send_completes_though_the_bytes_behind_it_are_not_acknowledged() {
    let mut side = Side::new();
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8 << 10).unwrap();
    let (conn, mut socket) = side.accept_from(socket);
    socket.write_all(&fpdu(&send(1, b"go"))).unwrap();
    assert_eq!(side.host.next_done(&side.cq).unwrap().kind, WorkKind::Recv);
    // The peer reads nothing, so its window closes inside the write that carries both.
    let long = side.host.alloc(32 << 10).unwrap();
    side.host.nic().post(conn.qp(), Work::send(Inline::new(b"short"))).unwrap();
    side.host.nic().post(conn.qp(), Work::send(long)).unwrap();
    side.host.next_done(&side.cq).unwrap().result.unwrap();
    assert!(side.host.nic().poll(&side.cq).is_none(), "the connection has timed out");
}

fn data_segments_received(socket: &TcpStream) -> u32 {
    /// The place of `tcpi_data_segs_in` among the words of Linux's `struct tcp_info`.
    const DATA_SEGS_IN: usize = 38;
    let mut info = [0u32; DATA_SEGS_IN + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let (fd, to) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the system writes at most `len` bytes, which `info` has.
    assert_eq!(unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len) }, 0);
    info[DATA_SEGS_IN]
}

#[test]
fn a_peer_that_was_slow_to_acknowledge_is_prompted_by_a_second_segment() {
    let mut side = Side::new();
    let (conn, mut socket) = side.accept_socket();
    socket.write_all(&fpdu(&send(1, b"go"))).unwrap();
    assert_eq!(side.host.next_done(&side.cq).unwrap().kind, WorkKind::Recv);
    for (msn, segments) in [(1, 1), (2, 2)] {
        let before = data_segments_received(&socket);
        side.host.nic().post(conn.qp(), Work::send(Inline::new(b"message"))).unwrap();
        side.host.wait(Some(Duration::ZERO)).unwrap();
        let expected = fpdu(&send(msn, b"message"));
        let mut found = vec![0; expected.len()];
        socket.read_exact(&mut found).unwrap();
        assert_eq!((found, data_segments_received(&socket) - before), (expected, segments));
        // The host hears of the acknowledgement no sooner than this.
        std::thread::sleep(Duration::from_millis(10));
        side.host.next_done(&side.cq).unwrap().result.unwrap();
    }
}

#[test]
fn a_reset_is_no_clean_close_and_what_came_before_it_is_delivered() {
    // The system reports a reset only once, to whichever of a write and a read comes first.
    for writes_first in [false, true] {
        let mut side = Side::new();
        let (conn, mut socket) = side.accept_socket();
        socket.write_all(&[fpdu(&send(1, b"one")), fpdu(&send(2, b"two"))].concat()).unwrap();
        SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        drop(socket);
        if writes_first {
            side.host.nic().post(conn.qp(), Work::send(Inline::new(b"unheard"))).unwrap();
        }
        assert_eq!(side.await_close(), CloseReason::Aborted);
        assert_eq!(side.completed(), [WorkKind::Recv; 2]);
    }
}

#[test]
fn a_close_is_clean_only_between_messages() {
    let bytes = fpdu(&send(1, b"message"));
    for len in [0, 1, 20, bytes.len() - 1, bytes.len()] {
        let mut side = Side::new();
        let (_conn, mut socket) = side.accept_socket();
        socket.write_all(&bytes[..len]).unwrap();
        drop(socket);
        let reason = if len % bytes.len() == 0 { CloseReason::Peer } else { CloseReason::Aborted };
        assert_eq!(side.await_close(), reason, "after {len} bytes");
    }
}

#[test]
fn no_byte_of_a_bad_fpdu_is_placed_however_it_arrives() {
    const LONGEST: usize = u16::MAX as usize - 14;
    for piece_len in [1000, 40_000, usize::MAX] {
        let mut side = Side::new();
        let (_conn, mut socket) = side.accept_socket();
        let buffer = side.host.alloc(2 * LONGEST).unwrap();
        let grant = side.host.nic().grant(&side.pd, buffer, Access::WRITE).unwrap();
        let good = fpdu(&tagged(0, grant.remote(), &[1; LONGEST]));
        let mut bad = fpdu(&tagged(0, grant.remote().plus(LONGEST as u64), &[2; LONGEST]));
        bad[100] ^= 1;
        for piece in good.chunks(piece_len).chain(bad.chunks(piece_len)) {
            socket.write_all(piece).unwrap();
            side.run();
        }
        assert_eq!(side.await_close(), CloseReason::Failed(Failure::Protocol(Cause::CRC)));
        let region = side.host.nic().revoke(grant).unwrap();
        assert!(*region == *[[1; LONGEST], [0; LONGEST]].as_flattened(), "pieces of {piece_len}");
    }
}

#[test]
fn a_stopped_peer_is_given_up_though_its_kernel_answers_and_is_told_so_if_it_runs_again() {
    for is_read in [true, false] {
        let mut side = Side::with(config(|it| it.user_timeout = Duration::from_millis(300)));
        let (conn, mut socket) = side.accept_socket();
        socket.write_all(&fpdu(&send(1, b"go"))).unwrap();
        // The WRITE is more than the sockets hold, so the peer's window closes.
        let buffer = side.host.alloc(32 << 20).unwrap();
        match is_read {
            true => side.host.nic().post(conn.qp(), Work::read(buffer, SINK)).unwrap(),
            false => side.host.nic().post(conn.qp(), Work::write(buffer, SINK)).unwrap(),
        }
        assert_eq!(side.await_close(), CloseReason::Unreachable);
        let mut heard = Vec::new();
        let end = socket.read_to_end(&mut heard).map(|_| segments(&heard).pop());
        let told =
            if is_read { Ok(Some(terminate(0x2001, &[0, 0]))) } else { Err(ConnectionReset) };
        assert_eq!(end.map_err(|error| error.kind()), told);
    }
}

#[test]
fn a_slow_caller_is_told_that_the_server_gave_up_waiting() {
    let (mut side, server) = (Side::new(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let _conn = side.dial(server.local_addr().unwrap());
    drop(server.accept().unwrap());
    let gave_up = CloseReason::Rejected { reason: RejectReason::TIMEOUT, depths: None };
    assert_eq!(side.await_close(), gave_up);
}

#[test]
fn a_stream_that_stalls_and_one_that_floods_hold_up_no_other_nor_the_listener_nor_its_close() {
    let mut side = Side::new();
    let [(_, mut stalled), (_, mut flooding)] = [(); 2].map(|()| side.accept_socket());
    let buffer = side.host.alloc(32 << 20).unwrap();
    let from = side.host.nic().grant(&side.pd, buffer, Access::READ).unwrap().remote();
    stalled.write_all(&[fpdu(&read(1, from, 32 << 20)), vec![0xFF]].concat()).unwrap();
    let flood = fpdu(&tagged(0, SINK, &[])).repeat(10_000);
    let flooder =
        std::thread::spawn(move || (0..10_000).any(|_| flooding.write_all(&flood).is_err()));

    let (_conn, mut socket) = side.accept_socket();
    socket.write_all(&fpdu(&send(1, b"through"))).unwrap();
    assert_eq!(side.host.next_done(&side.cq).unwrap().result.unwrap().len, 7);
    let (listener, dropping) = (socket.peer_addr().unwrap(), std::thread::spawn(|| drop(side)));
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    // The host still waits for the stalled stream, but takes no caller that it would then reset.
    assert!(TcpStream::connect(listener).is_err());
    dropping.join().unwrap();
    assert!(flooder.join().unwrap(), "the others had to wait for the flood to end");
}

#[test]
fn a_host_that_has_news_lets_no_loop_sleep_and_can_move_to_another_thread() {
    let mut side = Side::new();
    let (_conn, mut socket) = side.accept_socket();
    side.run();
    socket.write_all(&fpdu(&send(1, b"news"))).unwrap();
    let check = move || {
        side.host.wait(None).unwrap();
        assert_eq!(side.host.timeout(), Some(Duration::ZERO));
        side.run();
        assert_ne!(side.host.timeout(), Some(Duration::ZERO));
        assert_eq!(side.completed(), [WorkKind::Recv]);
    };
    std::thread::spawn(check).join().unwrap();
}
