//! The parts that an endpoint plays, on any host. linux.py plays them on Linux.

use std::mem::take;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use keyway::rds::{
    Capacity, Config, Cookie, Datagram, Event, Message, Rds, Socket, Tables, Uses, Version,
    queue_len,
};
use keyway::{Access, Error, Rkey};
use keyway_platform::{Buf, Clock, Heap, Host};

const PORT: u16 = 4000;
const SIDE_PORT: u16 = 4001;
const SIZES: [usize; 5] = [0, 1, 4096, 4097, 1 << 20];
const REGION: usize = 70001;
const COUNT: usize = 2000;
/// How far the follower's numbers run ahead of the leader's.
const LEAD: usize = 100;
/// The first is too short to congest a reader's socket, and the second does not fit behind it.
const BURST: [usize; 3] = [60_000, 100_000, 1];
/// So many numbered datagrams are about 500 KB.
const GUSH: usize = 200;
pub(super) const CUTS: usize = 4;

fn pattern(len: usize, start: usize) -> Vec<u8> {
    (start..start + len).map(|place| (place % 251) as u8).collect()
}

fn numbered(number: usize) -> Vec<u8> {
    [&(number as u32).to_be_bytes()[..], &pattern(number * 37 % 5000, number)].concat()
}

struct Received {
    port: u16,
    bytes: Vec<u8>,
    cookie: Option<Cookie>,
    rdma_done: Option<Rkey>,
    maybe_repeated: bool,
}

struct Player<H: Host> {
    host: H,
    rds: Rds<Heap<Buf<H>>>,
    clock: Clock,
    main: Socket,
    side: Socket,
    peer: IpAddr,
    tos: u8,
    /// The buffer of the last READ or WRITE.
    transferred: Option<Buf<H>>,
    flags: Flags,
}

#[derive(Default)]
struct Flags {
    uncongested: bool,
    /// Whether a connection with this type of service has come up. Linux redials earlier ones too.
    is_up: bool,
    /// Whether a message is out that must fail.
    awaits_failure: bool,
}

/// Plays `part`, and then keeps the endpoint running until it is killed.
pub(super) fn play<H: Host>(mut host: H, part: &str, [own, peer]: [IpAddr; 2], tos: u8) -> ! {
    let (mut config, mut capacity) = (Config::new(own), Capacity::default());
    if part == "evict" {
        capacity.connections = 1;
        config.patience = Some(Duration::from_secs(1));
    }
    if matches!(part, "lead" | "follow") {
        // Each cut must end the connection, which with the default retries takes 20 s.
        config.dial.retries = 5;
    }
    if part == "doze" {
        capacity.overflow_pages = 0;
    }
    config.credits = own.is_ipv4();
    config.version = match part {
        "ping-3.1" => Version::V3_1,
        "ping-4.0" => Version::V4_0,
        _ => config.version,
    };
    let memory = host.alloc(config.memory_len(capacity.connections)).unwrap();
    let tables = Tables::allocate(&capacity).unwrap();
    let mut rds = Rds::open(host.nic(), &config, tables, memory, &mut rand::rng()).unwrap();
    let room =
        if matches!(part, "dawdle" | "doze" | "lag") { 128 << 10 } else { queue_len(2, 1 << 20) };
    let [main, side] =
        [PORT, SIDE_PORT].map(|port| rds.bind(port, host.alloc(room).unwrap()).unwrap());
    let (clock, flags) = (Clock::start(), Flags::default());
    let mut player = Player { host, rds, clock, main, side, peer, tos, transferred: None, flags };
    println!("listening");
    match part {
        "serve" => player.serve(),
        "call" => player.call(),
        "ping-3.1" | "ping-4.0" => player.ping(),
        "lead" => player.lead(),
        "follow" => player.follow(),
        "flood" => player.flood(),
        "dawdle" => player.dawdle(),
        "gush" => player.gush(),
        "lag" => player.lag(),
        "doze" => player.doze(),
        "outlive" => player.outlive(),
        "evict" => player.evict(),
        _ => panic!("no part is called {part}"),
    }
    println!("finished: {:?}", player.rds.counters());
    player.until(|_| None)
}

impl<H: Host> Player<H> {
    fn until<T>(&mut self, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            while let Some(event) = self.rds.poll(self.host.nic(), self.clock.now()) {
                self.note(event);
            }
            if let Some(answer) = check(self) {
                return answer;
            }
            let due = self.rds.deadline().map(|deadline| deadline.since(self.clock.now()));
            self.host.wait(due).unwrap();
        }
    }

    fn note(&mut self, event: Event<Buf<H>>) {
        match event {
            Event::Sent { message, result } => {
                assert_eq!(result.is_err(), take(&mut self.flags.awaits_failure), "{result:?}");
                self.transferred = message.rdma_buffer.or(self.transferred.take());
            }
            Event::Uncongested(_) => self.flags.uncongested = true,
            Event::Up(peer, version) => {
                self.flags.is_up |= peer.tos == self.tos;
                println!("up with TOS {} in version {version}", peer.tos);
            }
            Event::Down(_, reason) => println!("down: {reason}"),
            Event::MaybeRepeated(_) => println!("maybe repeated"),
            _ => {}
        }
    }

    fn buffer(&mut self, bytes: &[u8]) -> Buf<H> {
        let mut buffer = self.host.alloc(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    fn message(&mut self, bytes: &[u8]) -> Message<Buf<H>> {
        Message::new(self.buffer(bytes)).tos(self.tos)
    }

    fn post(&mut self, port: u16, message: Message<Buf<H>>) -> Result<(), Error> {
        self.rds.send_to(&self.main, (self.peer, port).into(), message).map_err(|r| r.give_up())
    }

    fn send(&mut self, port: u16, bytes: &[u8]) -> Result<(), Error> {
        let message = self.message(bytes);
        self.post(port, message)
    }

    fn take(&mut self) -> Option<Received> {
        let datagram = self.rds.recv_from(&self.main)?;
        assert_eq!((datagram.from.ip(), datagram.tos), (self.peer, self.tos));
        let (port, bytes) = (datagram.from.port(), datagram.bytes.to_vec());
        let Datagram { cookie, rdma_done, maybe_repeated, .. } = datagram;
        Some(Received { port, bytes, cookie, rdma_done, maybe_repeated })
    }

    #[track_caller]
    fn expect(&mut self, port: u16, bytes: &[u8]) -> Received {
        let received = self.until(Self::take);
        assert!(received.port == port && received.bytes == bytes, "{} bytes", received.bytes.len());
        received
    }

    /// Returns which of its datagrams may be repeats.
    fn expect_burst(&mut self) -> [bool; 3] {
        BURST.map(|size| self.expect(PORT, &pattern(size, size)).maybe_repeated)
    }

    fn ping(&mut self) {
        self.send(0, &[]).unwrap();
        self.expect(0, &[]);
    }

    /// Echoes. A cookie is WRITTEN or READ as its datagram says, and what was moved follows.
    fn serve(&mut self) {
        loop {
            let Received { port, bytes, cookie, .. } = self.until(Self::take);
            let reply = self.message(&bytes);
            let Some(cookie) = cookie else {
                self.post(port, reply).unwrap();
                continue;
            };
            let reply = match &bytes[..] {
                b"write" => reply.write(self.buffer(&pattern(REGION, 1)), cookie),
                _ => reply.read(self.host.alloc(REGION).unwrap(), cookie),
            };
            self.post(port, reply).unwrap();
            let moved = self.until(|player| player.transferred.take());
            self.send(port, &moved).unwrap();
        }
    }

    fn lend(&mut self, request: &[u8], contents: &[u8], access: Access) -> Vec<u8> {
        let buffer = self.buffer(contents);
        let region = self.rds.lend(self.host.nic(), buffer, access, Uses::Once).unwrap();
        let message = self.message(request).cookie(region.cookie());
        self.post(PORT, message).unwrap();
        assert_eq!(self.expect(PORT, request).rdma_done, Some(region.cookie().rkey));
        let seen = self.rds.reclaim(self.host.nic(), region).unwrap().to_vec();
        self.expect(PORT, &seen);
        seen
    }

    fn call(&mut self) {
        for size in SIZES {
            self.send(PORT, &pattern(size, size)).unwrap();
            self.expect(PORT, &pattern(size, size));
        }
        self.ping();
        assert!(self.lend(b"write", &[0; REGION], Access::WRITE) == pattern(REGION, 1));
        assert!(self.lend(b"read", &pattern(REGION, 2), Access::READ) == pattern(REGION, 2));
    }

    /// Checks the numbered datagrams that have arrived.
    fn check_numbers(&mut self, received: &mut usize) {
        while let Some(Received { bytes, .. }) = self.take() {
            assert!(bytes == numbered(*received), "{:?} for {received}", &bytes[..4]);
            *received += 1;
        }
    }

    /// Sends the numbers in blocks, and asks for the link to be cut in the course of each.
    fn lead(&mut self) {
        let (mut sent, mut received) = (0, 0);
        self.ping();
        for end in (1..=CUTS).map(|cut| COUNT * cut / CUTS) {
            let (connections, mut next) = (self.rds.counters().connections, Instant::now());
            println!("cut now");
            while self.rds.counters().connections == connections {
                if Instant::now() >= next && sent < end {
                    sent += usize::from(self.send(PORT, &numbered(sent)).is_ok());
                    // Half the block lasts two minutes, so a cut that comes late still falls in it.
                    let pause = if end - sent > COUNT / CUTS / 2 { 5 } else { 500 };
                    next = Instant::now() + Duration::from_millis(pause);
                }
                self.host.wait(Some(Duration::from_millis(5))).unwrap();
                self.until(|_| Some(()));
                self.check_numbers(&mut received);
            }
            self.until(|player| {
                player.check_numbers(&mut received);
                player.send_numbers(&mut sent, end);
                (sent == end && received >= end && player.rds.is_settled()).then_some(())
            });
        }
    }

    /// Sends those below `end`, until it is refused.
    fn send_numbers(&mut self, sent: &mut usize, end: usize) {
        while *sent < end && self.send(PORT, &numbered(*sent)).is_ok() {
            *sent += 1;
        }
    }

    fn follow(&mut self) {
        let (mut sent, mut received) = (0, 0);
        self.until(|player| {
            player.check_numbers(&mut received);
            let limit = if received == 0 { 0 } else { COUNT.min(received + LEAD) };
            player.send_numbers(&mut sent, limit);
            (received == COUNT && sent == COUNT).then_some(())
        });
    }

    /// Sends until it is refused, tells the reader to read, and is told how many it read.
    fn flood(&mut self) {
        let mut sent = 0;
        while self
            .send(PORT, &numbered(sent))
            .inspect_err(|&e| assert_eq!(e, Error::Congested))
            .is_ok()
        {
            sent += 1;
            self.ping();
        }
        self.send(SIDE_PORT, &[]).unwrap();
        while self.send(PORT, &[]).is_err() {
            self.until(|player| take(&mut player.flags.uncongested).then_some(()));
        }
        self.expect(PORT, &numbered(sent));
    }

    /// Sends more than the reader's socket holds, before any map can say so. Then the side port
    /// and a ping must get through, as the reader waits for the one and this side for the other.
    fn gush(&mut self) {
        (0..GUSH).for_each(|number| self.send(PORT, &numbered(number)).unwrap());
        self.send(SIDE_PORT, &[]).unwrap();
        println!("queued");
        self.ping();
    }

    fn lag(&mut self) {
        self.until(|player| player.rds.recv_from(&player.side).map(drop));
        (0..GUSH).for_each(|number| drop(self.expect(PORT, &numbered(number))));
    }

    /// Reads nothing for longer than a datagram may wait in the ring.
    fn doze(&mut self) {
        self.until(|player| player.flags.is_up.then_some(()));
        let until = Instant::now() + Duration::from_secs(3);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.host.wait(Some(left.min(Duration::from_millis(5)))).unwrap();
            self.until(|_| Some(()));
        }
        self.expect_burst();
    }

    /// Takes a burst from each of two lives of the peer.
    fn outlive(&mut self) {
        for _ in 0..2 {
            let marks = self.expect_burst();
            self.until(|player| player.rds.is_settled().then_some(()));
            println!("took a burst, the first of it marked: {}", marks[0]);
        }
    }

    /// Takes a burst, gives the peer's row to an address that nobody has, and awaits the resends.
    fn evict(&mut self) {
        self.expect_burst();
        println!("took a burst");
        self.until(|player| {
            let (message, nobody) = (player.message(&[]), ([192, 0, 2, 77], PORT).into());
            player.rds.send_to(&player.main, nobody, message).ok()
        });
        self.flags.awaits_failure = true;
        let duplicates = self.rds.counters().duplicates + BURST.len() as u64;
        println!("the row is reused");
        self.until(|player| {
            assert!(player.take().is_none(), "a datagram came twice");
            (player.rds.counters().duplicates >= duplicates).then_some(())
        });
    }

    fn dawdle(&mut self) {
        self.until(|player| player.rds.recv_from(&player.side).map(drop));
        let mut number = 0;
        while let Some(bytes) = Some(self.until(Self::take).bytes).filter(|bytes| !bytes.is_empty())
        {
            assert!(bytes == numbered(number));
            number += 1;
        }
        self.send(PORT, &numbered(number)).unwrap();
    }
}
