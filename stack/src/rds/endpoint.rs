//! The endpoint that an application holds.

use core::mem::replace;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use rand_core::Rng;

use super::connection::Connection;
use super::outbox::{Entry, Outbox};
use super::peers::{Peers, canonical};
use super::regions::Regions;
use super::rings::Sizes;
use super::shared::{Context, Jitter, Shared};
use super::sockets::Sockets;
use super::state::State;
use super::{
    Config, Counters, Datagram, Draining, Event, Message, Peer, Region, Socket, Tables, Uses,
};
use crate::lifecycle::log_refusal;
use crate::opaque::debug_opaque;
use crate::storage::Storage;
use crate::table::Slab;
use crate::wire::rds::listening_port;
use crate::{Access, Backend, Cq, Error, Grant, Instant, Listener, Nic, Pd, Refused, Table};

/// RDS at one address of a NIC: its sockets, and its connections to every peer.
///
/// It has a completion queue of its own, so the NIC can have other users. Every call must be given
/// the same NIC. Nothing moves but in [`poll`](Self::poll).
#[must_use = "dropping it leaks its connections and memory; `close` it"]
pub struct Rds<S: Storage> {
    peers: Peers<S>,
    shared: Shared<S>,
    cq: Cq,
    listener: Listener,
    /// Whether there is work for `poll` that neither the NIC nor a timer will announce.
    needs_poll: bool,
}

debug_opaque!([S: Storage] Rds<S>, config: shared.config, counters: shared.counters);

/// The tables and the memory that an endpoint was to have.
type Unopened<S> = (Tables<S>, <S as Storage>::Buf);

impl<S: Storage> Rds<S> {
    /// Listens at the configured address. `memory` is for the rings: see [`Config::memory_len`].
    ///
    /// A refusal leaves the NIC as it was.
    pub fn open<B: Backend<Buf = S::Buf>>(
        nic: &mut Nic<B>,
        config: &Config,
        tables: Tables<S>,
        memory: S::Buf,
        rng: &mut impl Rng,
    ) -> Result<Self, Refused<Unopened<S>>> {
        let limits = nic.limits();
        // Only iWARP has no path MTU. There, a SEND that finds no receive ends the connection.
        let credits = config.credits || limits.mtu.is_none();
        let config = Config { address: canonical(&(config.address, 0).into()), credits, ..*config };
        let sizes = Sizes { send: config.send_ring, recv: config.recv_ring };
        let sizes = sizes.within(limits.queue_depth).and_then(|sizes| {
            if config.address.is_unspecified() {
                return Err(Error::NoLocalAddress);
            }
            let needed = sizes.bytes().saturating_mul(tables.connections.len());
            (memory.len() >= needed).then_some(sizes).ok_or(Error::OutOfBounds)
        });
        let taken = match sizes {
            Ok(sizes) => take_resources(nic, &config, memory).map(|taken| (sizes, taken)),
            Err(why) => Err(Refused { why, back: memory }),
        };
        let (sizes, (listener, cq, pd, memory)) = match taken {
            Ok(taken) => taken,
            Err(refused) => return Err(refused.map(|memory| (tables, memory))),
        };
        let mark = rng.next_u32();
        let connections = Slab::new(Table::Connections, mark, tables.connections);
        let shared = Shared {
            config,
            sizes,
            pd,
            memory,
            sockets: Sockets::new(Slab::new(Table::Sockets, mark, tables.sockets), tables.overflow),
            outbox: Outbox::new(
                Slab::new(Table::Messages, mark, tables.messages),
                connections.capacity(),
            ),
            regions: Regions(Slab::new(Table::Regions, mark, tables.regions)),
            counters: Counters::default(),
            jitter: Jitter(rng.next_u32()),
        };
        let peers = Peers {
            connections,
            maps: tables.maps,
            remembered: tables.remembered,
            wants_row: false,
        };
        Ok(Self { peers, shared, cq, listener, needs_poll: false })
    }

    /// Binds `port`, or any free one for zero. Datagrams wait in `queue` until they are read: see
    /// [`queue_len`](super::queue_len). Senders are told to pause while it is over half full.
    pub fn bind(&mut self, port: u16, queue: S::Buf) -> Result<Socket, Refused<S::Buf>> {
        self.shared.sockets.bind(port, queue, self.shared.jitter.next())
    }

    /// Frees a port, and returns its queue. What was sent from it is still delivered.
    pub fn unbind(&mut self, socket: Socket) -> Result<S::Buf, Refused<Socket>> {
        let Some(inbox) = self.shared.sockets.unbind(socket.handle) else {
            return Err(Refused { why: Error::Unknown, back: socket });
        };
        self.peers.each_up(|session| session.sender.owes_map |= inbox.congested);
        self.needs_poll = true;
        Ok(inbox.buffer)
    }

    /// Queues a datagram, which comes back in [`Event::Sent`]. One to port zero is a ping.
    ///
    /// After [`Error::Congested`], wait for [`Event::Uncongested`]; after a full table of messages,
    /// for an [`Event::Sent`]. Either holds only for this port of this peer: others may have room.
    pub fn send_to(
        &mut self,
        socket: &Socket,
        to: SocketAddr,
        message: impl Into<Message<S::Buf>>,
    ) -> Result<(), Refused<Message<S::Buf>>> {
        let message = message.into();
        let peer = Peer { address: canonical(&to), tos: message.tos };
        let checked = self.check(socket, &peer.address, &message).and_then(|()| {
            let (Connection { retained, .. }, map) = self.peers.entry(&peer)?;
            if map.is_marked(to.port()) {
                self.needs_poll |= !replace(&mut retained.awaits_map, true);
                return Err(Error::Congested);
            }
            retained.queue.admits(to.port(), &self.shared.outbox).map(|()| &mut retained.queue)
        });
        match checked {
            Ok(queue) => {
                let entry = Entry::new(Some(message), socket.port(), to.port());
                queue.push(entry, &mut self.shared.outbox);
                self.needs_poll = true;
                Ok(())
            }
            Err(why) => Err(Refused { why, back: message }),
        }
    }

    fn check(&self, socket: &Socket, to: &IpAddr, message: &Message<S::Buf>) -> Result<(), Error> {
        message.check()?;
        self.shared.sockets.inboxes.find(socket.handle)?;
        let own = &self.shared.config.address;
        if to.is_unspecified() || to.is_multicast() || *to == Ipv4Addr::BROADCAST {
            Err(Error::BadPeerAddress)
        } else if to.is_ipv4() != own.is_ipv4() {
            Err(Error::NoLocalAddress)
        } else if to == own {
            Err(Error::Unsupported("RDS cannot send to its own address"))
        } else {
            self.shared.outbox.entries.vacancy().map(drop)
        }
    }

    /// Takes the oldest datagram out of a socket's queue, if there is one.
    pub fn recv_from(&mut self, socket: &Socket) -> Option<Datagram<'_>> {
        let datagram = self.shared.sockets.take(socket.handle)?;
        self.needs_poll = true;
        Some(datagram)
    }

    /// Tells the host at `address`, and no other, that every port is congested; or takes that back.
    ///
    /// A server whose replies to one host are refused can so hold that host back, and go on reading
    /// for the others. What was under way still arrives. It applies to the connections that the
    /// host has now, so repeat it when another datagram comes.
    pub fn set_paused(&mut self, address: IpAddr, is_paused: bool) {
        let address = canonical(&(address, 0).into());
        for (_, Connection { peer, retained, state, .. }) in self.peers.connections.iter_mut() {
            if peer.address == address
                && replace(&mut retained.is_paused, is_paused) != is_paused
                && let State::Up(session) = state
            {
                session.sender.owes_map = true;
                self.needs_poll = true;
            }
        }
    }

    /// Lets peers READ or WRITE `buffer` under a cookie. On verbs this registers it.
    pub fn lend<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        buffer: S::Buf,
        access: Access,
        uses: Uses,
    ) -> Result<Region, Refused<S::Buf>> {
        self.shared.regions.lend((nic, &self.shared.pd), buffer, access, uses)
    }

    /// Puts a region out of every peer's reach, if it is not yet, and returns its buffer.
    pub fn reclaim<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        region: Region,
    ) -> Result<S::Buf, Refused<Region>> {
        self.shared.regions.reclaim(nic, region.handle).map_err(|why| Refused { why, back: region })
    }

    /// Sends, receives and connects, and returns the next event.
    ///
    /// Call it until it returns `None`: whenever the NIC may have news, and at the
    /// [`deadline`](Self::deadline). Datagrams raise no event, so read the sockets afterwards.
    pub fn poll<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        now: Instant,
    ) -> Option<Event<S::Buf>> {
        loop {
            if let Some(event) = self.take_event() {
                return Some(event);
            }
            let cx = &mut Context { nic, cq: &self.cq, shared: &mut self.shared, now };
            self.peers.poll_nic(cx);
            self.peers.receive(cx);
            while let Some(request) = cx.nic.incoming(&self.listener) {
                self.peers.answer(request, cx);
            }
            self.needs_poll = self.peers.transmit(cx);
            if !self.needs_poll {
                return self.take_event();
            }
        }
    }

    fn take_event(&mut self) -> Option<Event<S::Buf>> {
        let mut connections = self.peers.connections.iter_mut();
        let events = connections.find_map(|(_, each)| each.retained.events.pop(each.peer));
        events.or_else(|| self.shared.outbox.take_finished())
    }

    /// When [`poll`](Self::poll) is next due even if the NIC has no news. `None` is never.
    pub fn deadline(&self) -> Option<Instant> {
        let connections = || self.peers.connections.iter().map(|(_, connection)| connection);
        let has_events = connections().any(|each| each.retained.events.any());
        if self.needs_poll
            || self.peers.wants_row
            || has_events
            || self.shared.outbox.has_finished()
        {
            return Some(Instant::ZERO);
        }
        connections().filter_map(Connection::deadline).min()
    }

    /// Whether every message has been acknowledged, both ways, so that leaving now loses nothing.
    pub fn is_settled(&self) -> bool {
        self.peers.connections.iter().all(|(_, connection)| connection.is_settled())
    }

    /// What has happened so far.
    pub const fn counters(&self) -> &Counters {
        &self.shared.counters
    }

    /// Stops listening and disconnects at once, [settled](Self::is_settled) or not.
    pub fn close<B: Backend<Buf = S::Buf>>(self, nic: &mut Nic<B>) -> Draining<S> {
        log_refusal(nic.unlisten(self.listener));
        let mut draining = Draining { peers: self.peers, shared: self.shared, cq: self.cq };
        draining.shut_down(nic);
        draining
    }
}

/// Takes all that an endpoint needs from the NIC, or nothing.
fn take_resources<B: Backend>(
    nic: &mut Nic<B>,
    config: &Config,
    memory: B::Buf,
) -> Result<(Listener, Cq, Pd, Grant), Refused<B::Buf>> {
    let listener = nic.listen((config.address, listening_port(config.address)).into());
    let (listener, cq, pd, refused) = match (listener, nic.create_cq(), nic.create_pd()) {
        (Ok(listener), Ok(cq), Ok(pd)) => match nic.grant(&pd, memory, Access::NONE) {
            Ok(grant) => return Ok((listener, cq, pd, grant)),
            Err(refused) => (Ok(listener), Ok(cq), Ok(pd), refused),
        },
        (listener @ Err(why), cq, pd)
        | (listener, cq @ Err(why), pd)
        | (listener, cq, pd @ Err(why)) => (listener, cq, pd, Refused { why, back: memory }),
    };
    log_refusal(listener.map_or(Ok(()), |listener| nic.unlisten(listener)));
    log_refusal(cq.map_or(Ok(()), |cq| nic.destroy_cq(cq)));
    log_refusal(pd.map_or(Ok(()), |pd| nic.destroy_pd(pd)));
    Err(refused)
}
