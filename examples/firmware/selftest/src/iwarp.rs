//! The iWARP engine, with markers and CRCs, over a stream that is cut at odd places.

use core::net::{IpAddr, SocketAddr};

use heapless::Vec;
use keyway::iwarp::{Config, Ended, Ends, Engine, FixedTables, Tcp};
use keyway::storage::Borrowed;
use keyway::{Error, Instant, Marking};
use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::SeedableRng;

use crate::{Buffer, Link, Pair, Side, fixed, operations, roce};

type Iwarp = Engine<Borrowed<'static, Buffer>, Socket, Xoshiro128PlusPlus>;
type Tables = FixedTables<Buffer, 2, 8, 2, 2>;

/// One end of the only stream that there is.
#[derive(Default)]
struct Socket {
    /// A connection that has been asked for, and not yet accepted.
    dialled: Option<Ends>,
    asked: Option<Ends>,
    outbox: Vec<u8, 1024>,
    inbox: Vec<u8, 1024>,
    is_finished: bool,
    is_peer_finished: bool,
}

impl Socket {
    fn carry(&mut self, to: &mut Self) {
        if let Some(Ends { local, peer }) = self.dialled.take() {
            to.asked = Some(Ends { local: peer, peer: local });
        }
        if to.inbox.is_empty() {
            to.inbox = core::mem::take(&mut self.outbox);
            to.is_peer_finished = self.is_finished;
        }
    }
}

impl Tcp for Socket {
    fn listen(&mut self, _: usize, address: SocketAddr) -> Result<SocketAddr, Error> {
        Ok(address)
    }

    fn unlisten(&mut self, _: usize) {}

    fn accept(&mut self, _: usize, _: usize) -> Option<Ends> {
        self.asked.take()
    }

    fn connect(
        &mut self,
        _: usize,
        peer: SocketAddr,
        _: u16,
        _: Marking,
    ) -> Result<SocketAddr, Error> {
        Ok(self.dialled.insert(Ends { local: (roce::IPV4[0], 49152).into(), peer }).local)
    }

    fn receive(&mut self, _: usize, take: impl FnMut(&[u8])) -> Result<(), Ended> {
        core::mem::take(&mut self.inbox).chunks(37).for_each(take);
        if self.is_peer_finished { Err(Ended::Closed) } else { Ok(()) }
    }

    fn room(&mut self, _: usize) -> usize {
        self.outbox.capacity() - self.outbox.len()
    }

    fn send(&mut self, _: usize, bytes: &[u8]) {
        self.outbox
            .extend_from_slice(bytes)
            .expect("the engine sends no more than there is room for");
    }

    fn flush(&mut self, _: usize) {}

    fn finish(&mut self, _: usize) {
        self.is_finished = true;
    }

    fn close(&mut self, _: usize) {
        self.is_finished = true;
    }
}

/// Loses nothing, so the clock can stand still.
struct Pipe;

impl Link<Iwarp> for Pipe {
    fn step(&mut self, mut sides: [&mut Side<Iwarp>; 2]) {
        for _ in 0..2 {
            let [from, to] = &mut sides;
            from.nic.wake_all();
            from.nic.run(Instant::ZERO);
            from.nic.tcp_mut().carry(to.nic.tcp_mut());
            sides.reverse();
        }
    }
}

fn side(host: usize, tables: &'static mut Tables) -> Side<Iwarp> {
    let mut config = Config::DEFAULT;
    (config.markers, config.extensions) = (true, true);
    let entropy = Xoshiro128PlusPlus::seed_from_u64(host as u64);
    let engine = Engine::new(config, tables.lend(), Socket::default(), entropy);
    Side::new(engine, IpAddr::from(roce::IPV4[host]))
}

pub(crate) fn test() {
    let (client, server) = (side(0, fixed!(Tables)), side(1, fixed!(Tables)));
    operations::run(&mut Pair { client, server, link: Pipe }, fixed!(operations::Buffers));
}
