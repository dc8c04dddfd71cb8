//! The engine's half of five stock programs, a step at a time, so that a test can pause between steps.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use keyway::state::{Init, Pending, Rts, Up};
use keyway::{
    Access, Conn, Cq, Dial, Done, Grant, Mtu, Offer, Path, Pd, Psn, Qp, QpConfig, Qpn, Rc, Remote,
    Requester, Responder, Rkey, Work, WorkKind,
};
use keyway_platform::{EngineHost, EngineNic, Host, UdpLink};

use crate::support::{Lab, Port, Process};

/// The bytes in a message or a ping, which fit one packet.
const SIZE: usize = 64;
const TEXT: [u8; SIZE] = *b"A text for rping to read and write back, which must end in NUL.\0";
const FIRST_PSN: Psn = Psn::new(0x12_3456);

/// What runs in the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    /// The engine dials it, and it READs.
    RpingServer,
    /// It dials the engine, whose first request is a READ.
    RpingClient,
    /// `ibv_rc_pingpong` is connected by hand, and gives its queue pair no remote rights.
    PingpongServer,
    PingpongClient,
    /// `ib_atomic_lat` is connected by hand, and allows only atomics.
    AtomicServer,
}

/// One engine with every default, on the host side.
pub(super) struct Bench<'lab> {
    lab: &'lab Lab,
    pub(super) host: EngineHost<UdpLink>,
    pd: Pd,
    port: u16,
}

enum Token {
    Managed(Conn<Up>),
    ByHand(Qp<Rc, Rts>, TcpStream),
}

/// A stock program that is connected to the engine.
pub(super) struct Peer<'lab> {
    pub(super) program: Program,
    pub(super) process: Option<Process<'lab>>,
    /// The engine's, and the program's.
    pub(super) qpns: [Qpn; 2],
    pub(super) cq: Cq,
    token: Token,
    /// Where the next READ or atomic goes.
    target: Remote,
    text: Grant,
    /// Completions of another kind than was awaited.
    early: Vec<Done<Box<[u8]>>>,
}

impl Peer<'_> {
    fn qp(&self) -> &Qp<Rc, Rts> {
        match &self.token {
            Token::Managed(conn) => conn.qp(),
            Token::ByHand(qp, _) => qp,
        }
    }
}

/// Writes `own`, and reads as many bytes.
fn swap(stream: &mut TcpStream, own: &[u8]) -> String {
    stream.write_all(own).unwrap();
    read(stream, own.len())
}

fn read(stream: &mut TcpStream, len: usize) -> String {
    let mut theirs = vec![0; len];
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.read_exact(&mut theirs).unwrap();
    String::from_utf8_lossy(&theirs).into()
}

/// The first numbers in a line of hexadecimal fields.
fn fields<const N: usize>(line: &str) -> [u64; N] {
    let mut fields = line.split(':').map(|field| u64::from_str_radix(field, 16).unwrap());
    [(); N].map(|()| fields.next().unwrap())
}

/// What perftest's `ctx_hand_shake` sends: the LID, READ depth, QPN, PSN, rkey, address, GID and SRQ.
fn perftest_keys(own: Ipv4Addr, qpn: Qpn) -> String {
    let gid = own.to_ipv6_mapped().octets().map(|byte| format!("{byte:02x}:")).concat();
    let (qpn, psn) = (qpn.get(), FIRST_PSN.get());
    format!("0000:0001:{qpn:06x}:{psn:06x}:{0:08x}:{0:016x}:{gid}{0:08x}:\0", 0)
}

impl<'lab> Bench<'lab> {
    pub(super) fn new(lab: &'lab Lab) -> Self {
        let mut host = EngineHost::new(UdpLink::bind(lab.host().ipv4().into()).unwrap()).unwrap();
        let pd = host.nic().create_pd().unwrap();
        Self { lab, host, pd, port: 18600 }
    }

    #[track_caller]
    pub(super) fn until<T>(&mut self, mut news: impl FnMut(&mut EngineNic) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(news) = news(self.host.nic()) {
                return news;
            }
            let counters = self.host.engine().counters();
            assert!(started.elapsed() < Duration::from_secs(120), "{counters:?}");
            self.host.wait(Some(Duration::from_millis(100))).unwrap();
        }
    }

    pub(super) fn run_until(&mut self, time: Instant) {
        self.until(|_| (Instant::now() >= time).then_some(()));
    }

    /// Keeps the engine running through a command to the lab.
    pub(super) fn during<T: Send>(&mut self, command: impl FnOnce() -> T + Send) -> T {
        self.host.keep_alive_during(command).unwrap()
    }

    /// Starts `program`, connects to it, and takes a client's first message. No receive is left posted.
    pub(super) fn start(&mut self, program: Program) -> Peer<'lab> {
        self.port += 1;
        let (guest, port, own) = (self.lab.guest(), self.port, self.lab.host().ipv4());
        let (nic, theirs) = (self.host.nic(), guest.ipv4());
        let cq = nic.create_cq().unwrap();
        let qp = nic.open(&QpConfig::new(&self.pd, &cq), Access::READ | Access::WRITE).unwrap();
        let text = [TEXT, [0; SIZE]].concat().into();
        let text = nic.grant(&self.pd, text, Access::READ | Access::WRITE).unwrap();
        let (qpn, mut target) = (nic.qpn(&qp).unwrap(), text.remote());

        let rping = format!("rping -p {port} -S {SIZE} -V");
        let pingpong = format!("ibv_rc_pingpong -p {port} -s {SIZE} -g 1 -n 2 -e");
        let gid = own.to_ipv6_mapped().to_bits();
        let card = format!("0000:{:06x}:{:06x}:{gid:032x}\0", qpn.get(), FIRST_PSN.get());
        let (process, (token, peer_qpn)) = match program {
            Program::RpingServer => {
                let stock = guest.serve_on(Port::RdmaCm(port), &format!("{rping} -s -a {theirs}"));
                let conn = nic.connect(qp, (theirs, port).into(), &Dial::DEFAULT).unwrap();
                (stock, self.establish(conn))
            }
            Program::RpingClient => {
                let listener = nic.listen((own, port).into()).unwrap();
                let stock = guest.spawn(&format!("{rping} -c -a {own} -C 1"));
                let request = self.until(|nic| nic.incoming(&listener));
                let conn = self.host.nic().accept(request, qp, &Offer::DEFAULT).unwrap();
                (stock, self.establish(conn))
            }
            Program::PingpongServer => {
                let stock = guest.serve_on(Port::Tcp(port), &pingpong);
                let mut stream = TcpStream::connect((theirs, port)).unwrap();
                let [_, qpn, psn] = fields(&swap(&mut stream, card.as_bytes()));
                stream.write_all(b"done\0").unwrap();
                (stock, self.wire(qp, stream, [qpn, psn]))
            }
            Program::PingpongClient => {
                let listener = TcpListener::bind((own, port)).unwrap();
                listener.set_nonblocking(true).unwrap();
                let stock = guest.spawn(&format!("{pingpong} {own}"));
                let (mut stream, _) = self.until(|_| listener.accept().ok());
                let [_, qpn, psn] = fields(&read(&mut stream, card.len()));
                stream.write_all(card.as_bytes()).unwrap();
                (stock, self.wire(qp, stream, [qpn, psn]))
            }
            Program::AtomicServer => {
                let stock =
                    guest.serve_on(Port::Tcp(port), &format!("ib_atomic_lat -p {port} -x 1"));
                let mut stream = TcpStream::connect((theirs, port)).unwrap();
                // Its version, page size, cache line and MTU; then the keys, four times over.
                let version = b"6.06\0\0\0\0\0\0\0\0\0\0\0\0";
                for own in [&version[..], &4096u32.to_be_bytes(), &64u32.to_be_bytes(), b"3\0"] {
                    swap(&mut stream, own);
                }
                let keys = [(); 4].map(|()| swap(&mut stream, perftest_keys(own, qpn).as_bytes()));
                let [_, _, qpn, psn, rkey, address] = fields(&keys[0]);
                target = Remote { address, rkey: Rkey(rkey as u32) };
                (stock, self.wire(qp, stream, [qpn, psn]))
            }
        };
        let (process, qpns, early) = (Some(process), [qpn, peer_qpn], Vec::new());
        let mut peer = Peer { program, process, qpns, cq, token, target, text, early };
        match program {
            Program::RpingClient => peer.target = self.descriptor(&mut peer),
            Program::PingpongClient => drop(self.receive(&mut peer)),
            _ => {}
        }
        peer
    }

    fn establish(&mut self, conn: Conn<Pending>) -> (Token, Qpn) {
        let conn = self.host.establish(conn).unwrap();
        let qpn = self.host.nic().terms(&conn).unwrap().peer_qpn.unwrap();
        (Token::Managed(conn), qpn)
    }

    fn wire(&mut self, qp: Qp<Rc, Init>, stream: TcpStream, theirs: [u64; 2]) -> (Token, Qpn) {
        let (qpn, psn) = (Qpn::new(theirs[0] as u32), Psn::new(theirs[1] as u32));
        let path = Path::new(stream.peer_addr().unwrap().ip(), qpn, psn, Mtu::B1024);
        let qp = self.host.nic().rtr(qp, Responder::new(path, 1)).unwrap();
        let qp = self.host.nic().rts(qp, Requester::new(FIRST_PSN, 1)).unwrap();
        (Token::ByHand(qp, stream), qpn)
    }

    #[track_caller]
    fn done(&mut self, peer: &mut Peer<'_>, is_receive: bool) -> Done<Box<[u8]>> {
        let done = self.until(|nic| {
            peer.early.extend(nic.poll(&peer.cq));
            peer.early.extract_if(.., |it| (it.kind == WorkKind::Recv) == is_receive).next()
        });
        assert!(done.result.is_ok(), "{:?}: {done:?}", peer.program);
        done
    }

    fn post_receive(&mut self, peer: &Peer<'_>) {
        self.host.nic().post(peer.qp(), Work::recv(Box::from([0; SIZE]))).unwrap();
    }

    fn receive(&mut self, peer: &mut Peer<'_>) -> Box<[u8]> {
        self.post_receive(peer);
        self.done(peer, true).into_buffer().unwrap()
    }

    /// The memory that a stock `rping` describes.
    fn descriptor(&mut self, peer: &mut Peer<'_>) -> Remote {
        let bytes = self.receive(peer);
        let address = u64::from_be_bytes(bytes[..8].try_into().unwrap());
        Remote { address, rkey: Rkey(u32::from_be_bytes(bytes[8..12].try_into().unwrap())) }
    }

    /// Sends the place of one half of the text, as `rping` does.
    fn describe(&mut self, peer: &Peer<'_>, half: u64) {
        let Remote { address, rkey } = peer.text.remote().plus(half * SIZE as u64);
        let size = SIZE as u32;
        let bytes = [&address.to_be_bytes()[..], &rkey.0.to_be_bytes(), &size.to_be_bytes()];
        self.host.nic().post(peer.qp(), Work::send(Box::from(bytes.concat()))).unwrap();
    }

    /// Posts a request that the program waits for.
    pub(super) fn request(&mut self, peer: &Peer<'_>) {
        let (nic, qp) = (self.host.nic(), peer.qp());
        match peer.program {
            Program::RpingServer => self.describe(peer, 0),
            Program::RpingClient => {
                nic.post(qp, Work::read(Box::from([0; SIZE]), peer.target)).unwrap();
            }
            Program::PingpongServer | Program::PingpongClient => {
                nic.post(qp, Work::send(Box::from(TEXT))).unwrap();
            }
            Program::AtomicServer => nic.post(qp, Work::fetch_add(peer.target, 1)).unwrap(),
        }
    }

    /// Waits for the first request to succeed, and for what the program sends because of it.
    pub(super) fn complete(&mut self, peer: &mut Peer<'_>) -> Done<Box<[u8]>> {
        let done = self.done(peer, false);
        if !matches!(peer.program, Program::RpingClient | Program::AtomicServer) {
            self.receive(peer);
        }
        done
    }

    /// Plays on from the `first` request's completion, until the program has ended well.
    pub(super) fn finish(&mut self, mut owned: Peer<'_>, first: Done<Box<[u8]>>) {
        let peer = &mut owned;
        match peer.program {
            Program::RpingServer => {
                self.describe(peer, 1);
                self.receive(peer);
                let mut copy = [0; SIZE];
                self.host.nic().copy_out(&peer.text, SIZE, &mut copy).unwrap();
                assert_eq!(copy, TEXT);
            }
            Program::RpingClient => {
                // It takes any message of a descriptor's length for "go ahead".
                self.describe(peer, 0);
                let copy = Work::write(first.into_buffer().unwrap(), self.descriptor(peer));
                self.host.nic().post(peer.qp(), copy).unwrap();
                self.describe(peer, 0);
            }
            Program::PingpongServer | Program::PingpongClient => {
                self.post_receive(peer);
                self.request(peer);
            }
            Program::AtomicServer => {
                self.request(peer);
                let originals =
                    [first, self.done(peer, false)].map(|it| it.result.unwrap().original);
                assert_eq!(originals[0].map(|it| it.wrapping_add(1)), originals[1]);
            }
        }
        let _open = match (peer.program, owned.token) {
            (Program::RpingServer, Token::Managed(conn)) => {
                self.host.nic().discard(conn).unwrap();
                None
            }
            (Program::AtomicServer, Token::ByHand(_, mut stream)) => {
                swap(&mut stream, perftest_keys(self.lab.host().ipv4(), owned.qpns[0]).as_bytes());
                Some(stream)
            }
            _ => None,
        };
        let exit = self.during(|| owned.process.unwrap().wait());
        assert!(exit.status == 0 && !exit.stderr.contains("mismatch"), "{exit:?}");
    }
}
