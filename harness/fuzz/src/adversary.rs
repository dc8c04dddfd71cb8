//! The fuzzer's input as the owner of the wire between two hosts, and of their applications' calls.
//!
//! It passes, loses, repeats and rewrites their packets. What it forges starts from real traffic, so
//! it has live keys, numbers and IDs, and checksums are put right afterwards.

use std::time::Duration;

use keyway::{Depths, Dial, RnrRetries};
use keyway_harness::sim::world::{Fabric, Workload, World, bounded};

use crate::context::{Context, Side};
use crate::links::wiretap::{Packet, Wiretap};

/// The input is followed until so many packets have been sent.
const PACKETS: usize = 4000;

type PacketOf<T> = Packet<<T as Wiretap>::Label>;

/// Rewrites a packet, knowing those before it. It returns false for one that is not of its protocol.
pub(crate) type Tamper<T> = fn(&mut PacketOf<T>, &[PacketOf<T>], &mut Context<'_>) -> bool;

struct Adversary<'w, T: Wiretap, W> {
    tap: T,
    world: &'w mut World<T::Fabric>,
    workload: W,
    tamper: Tamper<T>,
    /// The [`Context`]'s `unit` and `odds`.
    style: (usize, usize),
    past: Vec<PacketOf<T>>,
    /// Whether applications poll after every packet, or only when their engines fall silent.
    is_eager: bool,
}

/// Runs `W` as the input says, and then shuts it down. Forged lengths are often near a multiple of `unit`.
pub(crate) fn attack<T: Wiretap, W: Workload<T::Fabric>>(
    tap: T,
    world: &mut World<T::Fabric>,
    tamper: Tamper<T>,
    unit: usize,
) {
    let [starts_cold, ends_calm, is_eager] = [4, 2, 2].map(|odds| world.choices.one_in(odds));
    let (style, workload) = ((unit, world.choices.pick(&[32, 8, 3])), W::start(world));
    let mut adversary =
        Adversary { tap, world, workload, tamper, style, past: Vec::new(), is_eager };
    adversary.act(0);
    if !starts_cold {
        adversary.calm();
    }
    while !adversary.world.choices.is_spent() && adversary.past.len() < PACKETS {
        adversary.step();
    }
    if ends_calm {
        adversary.calm();
    }
    let Adversary { tap, world, workload, .. } = adversary;
    world.is_asleep.fill(false);
    tap.stand_aside(world, |world| world.shut_down(workload));
}

impl<T: Wiretap, W: Workload<T::Fabric>> Adversary<'_, T, W> {
    fn step(&mut self) {
        let choice = self.world.choices.below(64);
        let side = choice % 2;
        match choice / 2 {
            0..=11 => self.act(side),
            12..=17 => {
                let rounds = 1 << self.world.choices.below(9);
                self.exchange(rounds);
            }
            18..=20 => _ = (0..=self.world.choices.below(20)).all(|_| self.pass(side)),
            // These are lost, unless they are repeated later.
            21 | 22 => {
                _ = (0..1 << self.world.choices.below(4)).all(|_| self.next(side).is_some());
            }
            23..=26 => self.tamper_with_next(side),
            27..=29 => {
                let Some(mut packet) = self.world.choices.recent(&self.past).cloned() else {
                    return;
                };
                if self.world.choices.below(3) > 0 {
                    self.rewrite(&mut packet);
                }
                self.deliver(&packet);
            }
            30 => {
                self.sleep();
                for _ in 0..self.world.choices.pick(&[0, 0, 0, 2, 24]) {
                    self.exchange(64);
                    self.sleep();
                }
            }
            _ => {
                let time = self.world.fabric.now()
                    + Duration::from_micros(1 << self.world.choices.below(28));
                T::jump_to(&mut self.world.fabric, time);
            }
        }
    }

    fn tamper_with_next(&mut self, side: Side) {
        // So that there is traffic, and any packet of a new exchange may be the one.
        if self.world.choices.flip() {
            self.act(side);
        }
        for _ in 0..self.world.choices.pick(&[0, 0, 1, 1, 2, 3, 5, 8]) {
            let _ = self.pass(side) || self.pass(1 - side);
        }
        for _ in 0..32 {
            let packet = self.next(side).or_else(|| self.next(1 - side));
            let Some(mut packet) = packet else { return };
            let is_changed = self.rewrite(&mut packet);
            self.deliver(&packet);
            if is_changed {
                return;
            }
        }
    }

    /// Lets the application of `side` do one thing. Now and then it changes the terms that it offers.
    fn act(&mut self, side: Side) {
        let World { choices: input, plan, .. } = &mut *self.world;
        if input.one_in(8) {
            plan.dial = Dial::DEFAULT;
            plan.dial.response_timeout = Duration::from_millis(10);
            plan.dial.retries = input.pick(&[6, 1, 0]);
            plan.dial.cm_retries = input.pick(&[2, 1, 0]);
            if input.flip() {
                plan.dial.offer.depths = Depths::both(input.pick(&[1, 2, 3, 0]));
                plan.dial.offer.peer_rnr_retries = RnrRetries::Limited(input.pick(&[0, 1, 6]));
            }
        }
        self.workload.act(self.world, side, 1 - side);
    }

    fn rewrite(&mut self, packet: &mut PacketOf<T>) -> bool {
        let World { choices: input, audit, plan, .. } = &mut *self.world;
        let (is_ipv6, (unit, odds)) = (plan.addresses[0].is_ipv6(), self.style);
        let cx = &mut Context { input, regions: &audit.regions, is_ipv6, unit, odds };
        (self.tamper)(packet, &self.past, cx)
    }

    /// The next packet that `side` sends now.
    fn next(&mut self, side: Side) -> Option<PacketOf<T>> {
        let packet = self.tap.take(self.world, side).or_else(|| {
            self.poll(side);
            self.tap.take(self.world, side)
        })?;
        self.world.audit.disclose(&packet.bytes);
        self.past.push(packet.clone());
        Some(packet)
    }

    fn poll(&mut self, side: Side) {
        self.world.is_asleep = vec![side != 0, side != 1];
        bounded("an upper protocol is always due").any(|_| {
            self.workload.poll(self.world);
            self.workload.deadline(self.world).is_none_or(|due| due > self.world.fabric.now())
        });
    }

    fn deliver(&mut self, packet: &PacketOf<T>) {
        self.tap.deliver(self.world, packet);
        if self.is_eager {
            self.poll(packet.to);
        }
    }

    fn pass(&mut self, side: Side) -> bool {
        self.next(side).map(|packet| self.deliver(&packet)).is_some()
    }

    /// Passes packets both ways, until both sides are silent or for so many rounds.
    fn exchange(&mut self, rounds: usize) -> bool {
        (0..rounds).any(|_| !(self.pass(0) | self.pass(1)))
    }

    /// Left alone, and with no timer to help, the two must not keep each other talking.
    fn calm(&mut self) {
        bounded("the hosts never fall silent").any(|_| self.exchange(1));
    }

    /// Goes to the next deadline.
    fn sleep(&mut self) {
        self.world.is_asleep.fill(false);
        let (application, fabric) = (self.workload.deadline(self.world), &mut self.world.fabric);
        let deadlines = [T::deadline(fabric, 0), T::deadline(fabric, 1), application];
        let deadline = deadlines.into_iter().flatten().min().unwrap_or_default();
        T::jump_to(fabric, deadline.max(fabric.now()));
    }
}
