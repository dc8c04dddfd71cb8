//! An LNet node on a host, with a clock and a stock of block buffers.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use keyway::Refused;
use keyway::lnet::{Capacity, Config, Event, Lnet, MESSAGE_SIZE, Tables};
use keyway_platform::{Buf, Clock, Heap, Host};

use super::{BLOCK, Server};
use crate::command::backend::Needs;
use crate::command::endpoint::Endpoint;

/// Short, so that a peer that dies between two blocks is soon missed.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// How long to stay for a goodbye that is lost or not answered.
const LINGER: Duration = Duration::from_secs(1);
/// How often to look at what wakes no wait.
pub(super) const TICK: Duration = Duration::from_millis(2);

fn capacity(connections: usize) -> Capacity {
    let mut capacity = Capacity::default();
    capacity.connections = connections;
    capacity
}

pub(super) fn needs(address: Ipv4Addr, connections: usize) -> Needs {
    let mut needs = Needs::at(address.into());
    // A closed connection keeps its queue pair until its goodbye is over.
    needs.queue_pairs += 4 * connections as u32;
    needs.requests += capacity(connections).nic_requests() as u32;
    needs
}

pub(super) struct Node<'a, H: Host> {
    pub(super) lnet: Lnet<Heap<Buf<H>>>,
    pub(super) endpoint: &'a mut Endpoint<H>,
    clock: Clock,
    blocks: Vec<Buf<H>>,
}

impl<'a, H: Host> Node<'a, H> {
    pub(super) fn new(
        endpoint: &'a mut Endpoint<H>,
        address: Ipv4Addr,
        server: &Server,
        connections: usize,
    ) -> Result<Self> {
        let mut config = Config::new(address, rand::random());
        config.network = server.network;
        config.extensions = !server.no_extensions;
        config.keep_alive = KEEP_ALIVE;
        let mut lnet =
            Lnet::new(endpoint.nic(), config, Tables::allocate(&capacity(connections))?)?;
        for _ in 0..lnet.buffers_wanted() {
            lnet.provide(endpoint.host.alloc(MESSAGE_SIZE)?).map_err(Refused::give_up)?;
        }
        Ok(Self { lnet, endpoint, clock: Clock::start(), blocks: Vec::new() })
    }

    /// A buffer of `len` bytes. Those of a whole block are used again.
    pub(super) fn buffer(&mut self, len: usize) -> Result<Buf<H>> {
        let spare = self.blocks.pop_if(|spare| spare.len() == len);
        Ok(spare.map_or_else(|| self.endpoint.host.alloc(len), Ok)?)
    }

    pub(super) fn recycle(&mut self, buffer: Buf<H>) {
        if buffer.len() as u64 == BLOCK {
            self.blocks.push(buffer);
        }
    }

    pub(super) fn poll(&mut self) -> Option<Event<Buf<H>>> {
        self.lnet.poll(self.endpoint.nic(), self.clock.now())
    }

    /// Sleeps until there may be news, or for at most `limit`.
    pub(super) fn wait(&mut self, limit: Duration) -> Result<()> {
        let due = self.lnet.deadline().map(|deadline| deadline.since(self.clock.now()));
        self.endpoint.wait_up_to(due.map_or(limit, |due| due.min(limit)))
    }

    pub(super) fn next(&mut self) -> Result<Event<Buf<H>>> {
        loop {
            if let Some(event) = self.poll() {
                return Ok(event);
            }
            self.wait(Duration::MAX)?;
        }
    }

    /// Disconnects, and stays until the peers know. Then returns how the `work` went.
    pub(super) fn hang_up<T>(mut self, work: Result<T>) -> Result<T> {
        self.lnet.stop(self.endpoint.nic());
        let give_up_at = self.clock.now() + LINGER;
        while self.clock.now() < give_up_at {
            while self.poll().is_some() {}
            match self.lnet.destroy(self.endpoint.nic()) {
                Ok(_) => break,
                Err(refused) => self.lnet = refused.back,
            }
            if let Err(error) = self.endpoint.host.wait(Some(TICK)) {
                return work.and(Err(error.into()));
            }
        }
        work
    }
}
