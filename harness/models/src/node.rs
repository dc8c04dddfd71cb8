//! One side: a real engine, its clock, and an application.
//!
//! Neither an engine nor a token can be cloned, so a state is kept as the inputs that led to it,
//! and is run again from the start to take one more.

use std::convert::Infallible;
use std::fmt::Debug;
use std::hash::Hash;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use keyway::rand_core::{TryRng, utils};

use super::fingerprint;
use super::packet::{Content, Packet};
use keyway::roce::{Capacity, Config, Engine, Integrity, Tables, inspect};
use keyway::storage::{Allocate, Storage};
use keyway::{Instant, Nic};

pub(super) const ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1)),
    IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2)),
];

/// Far more inputs than a node takes in any model, and more packets than it sends at once.
const ENDLESS: usize = 200;

#[derive(Hash)]
pub(super) struct Heap;

impl Storage for Heap {
    type Buf = Box<[u8]>;
    type Table<T: 'static> = Box<[T]>;
}

impl Allocate for Heap {
    fn table<T: 'static>(len: usize, empty: impl FnMut() -> T) -> Box<[T]> {
        std::iter::repeat_with(empty).take(len).collect()
    }
}

/// Numbers that depend only on the boot and on the input in hand, so that draws which the engine
/// throws away do not make new states.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Dice {
    pub(super) boot: u8,
    pub(super) last: u64,
}

impl TryRng for Dice {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|wide| wide as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.last = fingerprint(self);
        Ok(self.last)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

pub(super) type Device = Nic<Engine<Heap, Dice>>;

pub(super) fn boot(mut config: Config, boot: u8) -> Device {
    // With probes no model would ever come to rest.
    config.keepalive = None;
    let mut capacity = Capacity::default();
    capacity.queue_pairs = 2;
    capacity.requests = 8;
    capacity.regions = 1;
    capacity.responder_resources = 2;
    capacity.handshakes = 2;
    capacity.queues = 1;

    Nic::new(Engine::new(config, Tables::allocate(&capacity).unwrap(), Dice { boot, last: 0 }))
}

/// What uses an engine. It asserts whatever one side can tell by itself.
pub(super) trait App: Hash + Sized + 'static {
    /// What it is to do. This never changes.
    type Plan: Send + Sync;
    type Call: Copy + Debug + Eq + Hash + Send + Sync;
    /// What the properties see of it.
    type View: Debug + Default + Send + Sync;

    fn start(plan: &Self::Plan) -> (Self, Device);

    /// Whether it may leave this call unmade for ever.
    fn is_optional(call: Self::Call) -> bool;

    fn call(&mut self, call: Self::Call, plan: &Self::Plan, nic: &mut Device, now: Instant);

    /// Takes all completions and events. This follows every input.
    fn poll(&mut self, plan: &Self::Plan, nic: &mut Device, now: Instant);

    /// Also gives the calls that it could make next. The engine is not used again.
    fn view(self, plan: &Self::Plan, nic: Device) -> (Self::View, Vec<Self::Call>);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input<C> {
    Call(C),
    Ingest(Packet),
    /// The link asks for one packet.
    Transmit,
    /// The clock, which otherwise stands still, moves to the engine's deadline.
    Tick,
}

/// When the link asks for packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    /// After every input, for all that there are.
    Prompt,
    /// At any time, for one. Inputs can pile up meanwhile.
    Lazy,
}

/// A state of a node.
pub(super) struct Node<A: App> {
    pub(super) key: u64,
    history: Vec<Input<A::Call>>,
    /// What it can do next by itself.
    pub(super) choices: Vec<Input<A::Call>>,
    pub(super) view: A::View,
    /// The assertion that failed on the way here.
    pub(super) panic: Option<String>,
}

/// A node's next state, and what it sent.
pub(super) type Step<A> = (std::sync::Arc<Node<A>>, Vec<Packet>);

impl<A: App> Node<A> {
    pub(super) fn step(&self, input: Input<A::Call>, plan: &A::Plan, link: Link) -> Step<A> {
        Self::after([&self.history[..], &[input]].concat(), plan, link)
    }

    pub(super) fn after(history: Vec<Input<A::Call>>, plan: &A::Plan, link: Link) -> Step<A> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            assert!(history.len() < ENDLESS, "the node never comes to rest");
            let (app, nic) = A::start(plan);
            let mut running = Running { app, nic, now: Instant::ZERO };
            let sent = history.iter().map(|input| running.take(input, plan, link)).last();
            (running.key(), running.inspect(plan), sent.unwrap_or_default())
        }));
        let (key, (view, choices), sent, panic) = match outcome {
            Ok((key, seen, sent)) => (key, seen, sent, None),
            Err(panic) => {
                let words = panic.downcast_ref::<&str>().map(ToString::to_string);
                let words = words.or(panic.downcast_ref().cloned()).unwrap_or_default();
                (fingerprint(&words), Default::default(), Vec::new(), Some(words))
            }
        };
        (Self { key, history, choices, view, panic }.into(), sent)
    }

    /// Whether it will do something without waiting for a packet or a timer.
    pub(super) fn is_busy(&self) -> bool {
        self.choices.iter().any(|choice| match choice {
            Input::Call(call) => !A::is_optional(*call),
            other => *other == Input::Transmit,
        })
    }
}

struct Running<A> {
    app: A,
    nic: Device,
    now: Instant,
}

impl<A: App> Running<A> {
    fn key(&self) -> u64 {
        fingerprint(&(&self.app, self.nic.backend(), self.now))
    }

    fn take(&mut self, input: &Input<A::Call>, plan: &A::Plan, link: Link) -> Vec<Packet> {
        let mut sent = Vec::new();
        inspect::rng(&mut self.nic).last = fingerprint(input);
        match input {
            Input::Call(call) => self.app.call(*call, plan, &mut self.nic, self.now),
            Input::Ingest(packet) => {
                let Content { envelope, bytes } = &*packet.content;
                // Many packets are rightly dropped.
                let _ = self.nic.ingest(self.now, envelope, Integrity::Offloaded, bytes);
            }
            Input::Transmit => sent.extend(self.transmit()),
            Input::Tick => self.now = self.nic.link_deadline().unwrap(),
        }
        if link == Link::Prompt {
            sent.extend(std::iter::from_fn(|| self.transmit()).take(ENDLESS));
            assert!(sent.len() < ENDLESS, "the engine sends without end");
        }
        self.app.poll(plan, &mut self.nic, self.now);
        inspect::rng(&mut self.nic).last = 0;
        sent
    }

    fn transmit(&mut self) -> Option<Packet> {
        let packet = self.nic.transmit(self.now, &mut [0; 1200]).unwrap().map(Packet::new);
        assert!(
            packet.is_some() || !self.is_due(),
            "the engine spins: it is due, but sends nothing"
        );
        packet
    }

    fn is_due(&self) -> bool {
        self.nic.link_deadline().is_some_and(|deadline| deadline <= self.now)
    }

    fn inspect(mut self, plan: &A::Plan) -> (A::View, Vec<Input<A::Call>>) {
        let engine = if self.is_due() {
            Some(Input::Transmit)
        } else {
            assert_eq!(self.transmit(), None, "the deadline hid a packet");
            self.nic.link_deadline().map(|_| Input::Tick)
        };
        let (view, calls) = self.app.view(plan, self.nic);
        (view, calls.into_iter().map(Input::Call).chain(engine).collect())
    }
}
