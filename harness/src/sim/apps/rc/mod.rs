//! RC connections that come and go, each with random work in both directions.

mod connecting;
mod manual;
mod sides;
mod work;

use std::collections::BTreeMap;
use std::mem::take;

pub use sides::RcApps;
use sides::{App, PORT, Side, Token};

use super::domain::Domain;
use crate::sim::world::{Count, Fabric, Recovers, Workload, World};

impl App {
    fn start<F: Fabric>(world: &mut World<F>, host: usize) -> Self {
        let (domain, shares) = (Domain::new(world, host), world.choices.one_in(3));
        let srq =
            world.fabric.roce(host).filter(|_| shares).map(|nic| nic.create_srq(&domain.pd, 16));
        let shared = srq.map(|srq| (srq.expect("a new NIC has room"), BTreeMap::new()));
        let (listener, asked, spare, bystander) = Default::default();
        let mut app = Self { domain, listener, asked, spare, shared, bystander };
        app.listen(world, host);
        app
    }

    /// Listens afresh, which refuses the requests that it has not yet taken.
    fn listen<F: Fabric>(&mut self, world: &mut World<F>, host: usize) {
        let (nic, address) = (world.fabric.nic(host), (world.plan.addresses[host], PORT).into());
        if let Some(old) = self.listener.take() {
            nic.unlisten(old).expect("it is this NIC's");
        }
        self.listener = Some(nic.listen(address).expect("the port is free"));
    }
}

impl<F: Fabric> Workload<F> for RcApps {
    fn start(world: &mut World<F>) -> Self {
        let apps = world.hosts().map(|host| App::start(world, host)).collect();
        let mut all = Self { apps, sides: Vec::new(), live: Vec::new(), shared_tags: 0 };
        if world.fabric.roce(0).is_some() && !world.choices.one_in(3) {
            all.connect_by_hand(world);
        }
        all
    }

    fn act(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        // A fuzzer's requests are posted one at a time, so that it can aim at their packets.
        let choice = world.choices.below(if world.plan.is_hostile { 48 } else { 20 });
        let managed = self.live.iter().filter(|&&it| !self.sides[it].token.is_manual()).count();
        if managed < 2 || choice == 0 {
            let port = if world.choices.one_in(16) { PORT + 1 } else { PORT };
            let peer = if world.choices.one_in(16) { host } else { peer };
            let address = world.address_to_call(peer);
            return self.dial(world, host, (address, port).into());
        }
        let (number, waits) = (world.choices.pick(&self.live), world.choices.flip());
        let side = &mut self.sides[number];
        match (choice, side.token.ready()) {
            (1, _) => self.close(world, number, waits),
            (2, _) if waits => {
                world.counts[Count::Trespasses] +=
                    u64::from(self.post(world, number, true).is_some());
            }
            (2, _) if world.choices.flip() => side.end.withdraw(world.fabric.nic(side.host)),
            (3..8, Some(qp)) => {
                let (reach, caller) =
                    (world.plan.access, &mut self.apps[side.host].domain.caller(world));
                let result = side.end.open_window(caller, qp, reach);
                world.unless_full(result);
            }
            (14 | 15, _) => self.apps[host].domain.change_decoys(world),
            (16 | 17, _) | (20.., None) => self.drain_or_resume(world, number),
            (18, _) if waits => self.apps[host].listen(world, host),
            (8..14 | 20.., _) if world.plan.is_hostile => {
                side.end.to_post = 4;
                self.post(world, number, false);
                self.sides[number].end.to_post = 0;
            }
            // A multiple of four leaves the signalled requests as far apart as they were.
            (8..14, _) if !side.end.has_trespassed && side.end.to_post < 8 => side.end.to_post += 4,
            _ => {}
        }
    }

    fn poll(&mut self, world: &mut World<F>) {
        for host in world.awake() {
            let (app, nic) = (&mut self.apps[host], world.fabric.nic(host));
            app.domain.check(nic);
            while let Some(request) = app.listener.as_ref().and_then(|it| nic.incoming(it)) {
                app.asked.push(request);
            }
            if !app.asked.is_empty() && !world.hesitates() {
                for request in take(&mut app.asked) {
                    self.answer(world, host, request);
                }
            }
            // Accepting a request that has been withdrawn raises an event at once.
            self.take_completions(world, host);
            self.take_events(world, host);
        }
        for place in 0..self.live.len() {
            let number = self.live[place];
            self.sides[number].end.check_window(world.fabric.nic(self.sides[number].host));
            if world.is_asleep[self.sides[number].host] {
                continue;
            }
            if world.is_healed && matches!(self.sides[number].token, Token::Draining(_)) {
                self.drain_or_resume(world, number);
            }
            self.post_receives(world, number);
            while self.post(world, number, false).is_some() && world.choices.flip() {}
        }
    }

    fn stop(mut self, world: &mut World<F>) {
        self.close_all(world, |_, _| true);
        for (number, side) in self.sides.iter().enumerate() {
            if let (Token::Freed, Some(peer)) = (&side.token, self.partner(number)) {
                side.end.audit_messages(&self.sides[peer].end);
                side.end.audit_region(&self.sides[peer].end);
            }
        }
        for (host, App { domain, listener, asked, spare, shared, bystander }) in
            self.apps.into_iter().enumerate()
        {
            let nic = world.fabric.nic(host);
            listener.into_iter().for_each(|it| nic.unlisten(it).expect("it is this NIC's"));
            asked.into_iter().for_each(|it| nic.reject(it, &[]).expect("it is this NIC's"));
            bystander.into_iter().for_each(|qp| nic.discard(qp).expect("it is this NIC's"));
            spare.into_iter().for_each(|qp| nic.discard(qp).expect("it is this NIC's"));
            domain.free(world);
            if let (Some((srq, mut receives)), Some(nic)) = (shared, world.fabric.roce(host)) {
                let mut returned = Vec::new();
                nic.destroy_srq(srq, |tag, buffers| returned.push((tag, buffers)))
                    .expect("its queue pairs are gone");
                for (tag, buffers) in returned {
                    let posted = receives.remove(&tag).expect("a shared receive came back twice");
                    posted.loans.reclaim(nic, buffers);
                }
                assert!(receives.is_empty(), "a shared receive never came back");
            }
        }
    }
}

impl<F: Fabric> Recovers<F> for RcApps {
    fn restart(&mut self, world: &mut World<F>, host: usize) {
        self.apps[host] = App::start(world, host);
        let (lost, live): (Vec<_>, _) =
            self.live.iter().partition(|&&it| self.sides[it].host == host);
        self.live = live;
        lost.into_iter().for_each(|number: usize| self.sides[number].token = Token::Lost);
    }

    fn is_quiet(&self) -> bool {
        self.live.iter().all(|&number| {
            let Side { token, end, .. } = &self.sides[number];
            let has_posted = end.to_post == 0 || self.partner(number).is_none();
            token.ready().is_some() && has_posted && end.has_sent()
        })
    }

    fn prove(&mut self, world: &mut World<F>) {
        // Only the keepalive tells an idle side that its peer has gone, and only if it ever spoke.
        let is_orphan = |&it: &usize| !self.sides[it].token.is_manual() && !self.is_whole(it);
        let is_told = !world.plan.keeps_alive || !self.live.iter().any(is_orphan);
        assert!(is_told, "a connection has outlived its other end");
        world.is_calm = false;
        self.close_all(world, |all, number| {
            let has_withdrawn = |number: usize| all.sides[number].end.has_withdrawn;
            !all.is_whole(number)
                || has_withdrawn(number)
                || all.partner(number).is_some_and(has_withdrawn)
        });
        world.is_calm = true;
        for &number in &self.live {
            let end = &mut self.sides[number].end;
            assert!(!end.has_trespassed, "a trespass went unnoticed");
            assert!(end.has_received(), "a message is missing, and no error was reported");
            end.to_post += 2;
        }
        world.until(self, "new work on the old connections", <Self as Recovers<F>>::is_quiet);

        world.is_calm = false;
        self.close_all(world, |_, _| true);
        world.rest(self);
        world.is_calm = true;
        for (host, peer) in world.ring() {
            self.dial(world, host, (world.plan.addresses[peer], PORT).into());
        }
        world.until(self, "work on new connections", <Self as Recovers<F>>::is_quiet);
        assert_eq!(self.live.len(), 2 * self.apps.len(), "a new connection was refused");
    }

    fn connections(&self, _: &mut World<F>, host: usize, peer: usize) -> usize {
        self.sides_between(host, peer).count()
    }

    fn add_work(&mut self, _: &mut World<F>, host: usize, peer: usize) {
        for number in Vec::from_iter(self.sides_between(host, peer)) {
            self.sides[number].end.to_post += 4;
        }
    }
}
