//! Serves rdma-core's `rping`: READs each client's text, then WRITEs it back.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::net::SocketAddr;

use defmt::{info, unwrap, warn};
use keyway::roce::FixedTables;
use keyway::state::{Pending, Takes, Up};
use keyway::storage::{FixedBuffers, Pool};
use keyway::transport::Carries;
use keyway::{
    Access, CloseReason, Conn, Done, Event, Inline, Offer, Piece, Qp, QpConfig, QpId, Rc, Remote,
    Request, Rkey, Step, Work, WorkKind, op,
};
use static_cell::ConstStaticCell;
use virt::{Buffer, Network, Nic, board};

const PORT: u16 = 7174;
const CLIENTS: usize = 4;
const MESSAGE_LEN: usize = 16;
const SEND_DEPTH: u32 = 7;

type Tables = FixedTables<Buffer, CLIENTS, { CLIENTS * (SEND_DEPTH as usize + 1) }, 0>;
type Buffers<const SIZE: usize> = ConstStaticCell<FixedBuffers<CLIENTS, SIZE>>;

static TABLES: ConstStaticCell<Tables> = ConstStaticCell::new(FixedTables::new());
// A client holds at most one buffer of each kind, so neither pool runs dry.
static MESSAGES: Buffers<MESSAGE_LEN> = ConstStaticCell::new(FixedBuffers::new());
static TEXTS: Buffers<65536> = ConstStaticCell::new(FixedBuffers::new());

#[riscv_rt::entry]
fn main() -> ! {
    let address = board::setting(0);
    let (mut network, mut nic) = Network::start(address, TABLES.take().lend());
    let (pd, cq) = (unwrap!(nic.create_pd()), unwrap!(nic.create_cq()));
    let listener = unwrap!(nic.listen(SocketAddr::new(address, PORT)));
    let mut server = Server {
        nic,
        config: QpConfig::new(&pd, &cq).depths(SEND_DEPTH, 1),
        pending: [const { None }; _],
        clients: [const { None }; _],
        messages: MESSAGES.take().pool(),
        texts: TEXTS.take().pool(),
    };
    info!("serving rping on {}", listener.address());

    loop {
        network.run(&mut server.nic);
        while let Some(event) = server.nic.poll_event(&cq) {
            match event {
                Event::Failed(id, why) => server.part(id, CloseReason::Failed(why)),
                Event::Closed(id, why) => server.part(id, why),
                Event::Established(id) => server.advance(id),
                _ => {}
            }
        }
        while let Some(done) = server.nic.poll(&cq) {
            server.answer(done);
        }
        while let Some(request) = server.nic.incoming(&listener) {
            server.accept(request);
        }
    }
}

struct Server {
    nic: Nic,
    config: QpConfig,
    /// Both are indexed by queue pair.
    pending: [Option<Conn<Pending>>; CLIENTS],
    clients: [Option<Client>; CLIENTS],
    messages: Pool<CLIENTS>,
    texts: Pool<CLIENTS>,
}

struct Client {
    conn: Conn<Up>,
    /// What was read, and its length, until it is written back.
    text: Option<(Buffer, usize)>,
}

impl Server {
    fn accept(&mut self, request: Request) {
        let Ok(qp) = self.nic.open::<Rc>(&self.config, Access::NONE) else {
            return self.nic.reject(request, &[]).expect("it has no private data");
        };
        info!("accepting {} in slot {}", request.terms().peer, qp.id().index());
        let receive = Work::recv(unwrap!(self.messages.take()));
        self.nic.post(&qp, receive).expect("the queue is empty");
        let conn = self.nic.accept(request, qp, &Offer::DEFAULT).expect("the offer is valid");
        let slot = conn.id().index();
        self.pending[slot] = Some(conn);
    }

    fn advance(&mut self, id: QpId) {
        let Some(conn) = self.pending[id.index()].take() else { return };
        match self.nic.advance(conn) {
            Step::Wait(conn) => self.pending[id.index()] = Some(conn),
            Step::Up(conn) => self.clients[id.index()] = Some(Client { conn, text: None }),
            Step::Down(conn) => {
                warn!("slot {} did not come up: {}", id.index(), conn.reason());
                self.nic.discard(conn).expect("it is this NIC's");
            }
        }
    }

    /// Gives a connection up. The NIC says goodbye, flushes its work, and then frees the slot.
    fn part(&mut self, id: QpId, why: CloseReason) {
        self.advance(id);
        let Some(client) = self.clients[id.index()].take() else { return };
        info!("slot {} closed: {}", id.index(), why);
        virt::log_counters(&self.nic);
        self.texts.put(client.text.map(|(text, _)| text));
        self.nic.discard(client.conn).expect("it is this NIC's");
    }

    /// Takes a client's next step, now that its last has ended.
    fn answer(&mut self, done: Done<Buffer>) {
        let Done { qp: id, kind, result, mut buffers, .. } = done;
        let Self { nic, clients, messages, texts, .. } = self;
        let (Some(client), Ok(outcome)) = (&mut clients[id.index()], result) else {
            return if kind == WorkKind::Recv { messages } else { texts }.put(buffers);
        };
        let Some(buffer) = buffers.next() else { return };
        let qp = client.conn.qp();

        let posted = if kind == WorkKind::Recv {
            let (remote, len) = parse(buffer);
            messages.put([buffer]);
            match client.text.take() {
                Some((text, held)) => {
                    post(nic, qp, Work::write(Piece::part(text, ..held.min(len)), remote), texts)
                }
                None => {
                    let text = Piece::part(unwrap!(texts.take()), ..len);
                    post(nic, qp, Work::read(text, remote), texts)
                }
            }
        } else {
            if kind == WorkKind::Read {
                client.text = Some((buffer, outcome.len));
            } else {
                texts.put([buffer]);
            }
            let go_ahead = Work::send(Inline::new(&[0; MESSAGE_LEN])).unsignalled();
            post(nic, qp, Work::recv(unwrap!(messages.take())), messages)
                .and_then(|()| post(nic, qp, go_ahead, messages))
        };
        posted.unwrap_or_else(|why| self.part(id, why));
    }
}

/// Posts work. If it is refused, its buffer goes back to `pool`.
fn post<K: op::Kind, S: Takes<K>>(
    nic: &mut Nic,
    qp: &Qp<Rc, S>,
    work: Work<K, Buffer>,
    pool: &mut Pool<CLIENTS>,
) -> Result<(), CloseReason>
where
    Rc: Carries<K>,
{
    nic.post(qp, work).map_err(|refused| {
        pool.put(refused.back.into_buffers());
        CloseReason::Error(refused.why)
    })
}

/// A client's message says where its text is, or where to put it, and how long that place is.
fn parse(message: &[u8]) -> (Remote, usize) {
    let fields = u128::from_be_bytes(*unwrap!(message.first_chunk()));
    let remote = Remote { address: (fields >> 64) as u64, rkey: Rkey((fields >> 32) as u32) };
    (remote, fields as u32 as usize)
}
