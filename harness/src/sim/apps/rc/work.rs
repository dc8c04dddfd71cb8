//! Posting work, and judging what comes back.

use keyway::{Done, Failure, WorkKind};

use super::sides::{App, DEPTH, RcApps, Side, Token};
use crate::sim::audit::Audited;
use crate::sim::model::{Caller, Posted};
use crate::sim::world::{Count, Fabric, World};

impl RcApps {
    pub(super) fn take_completions<F: Fabric>(&mut self, world: &mut World<F>, host: usize) {
        while let Some(done) = world.fabric.nic(host).poll(&self.apps[host].domain.cq) {
            world.audit.note(format_args!("{host} completes {:?}: {:?}", done.kind, done.result));
            let number = self.side_of(host, done.qp);
            self.count(world, number, &done);
            let end = &mut self.sides[number].end;
            if let (Some((_, receives)), WorkKind::Recv) = (&mut self.apps[host].shared, done.kind)
            {
                world.counts[Count::SharedReceives] += u64::from(done.result.is_ok());
                let posted = receives.remove(&done.tag).expect("a shared receive came back twice");
                end.receives.push_back(posted);
            }
            end.complete(&mut self.apps[host].domain.caller(world), done);
        }
    }

    fn count<F: Fabric>(&self, world: &mut World<F>, number: usize, done: &Done<Audited>) {
        match done.result {
            Ok(outcome) => {
                let closes = outcome.invalidated.is_some() || done.kind == WorkKind::Invalidate;
                world.counts[Count::Windows] += u64::from(closes);
                world.counts[Count::Messages] += 1;
                if outcome.len > 16 << 10 {
                    world.audit.note(format_args!("that {:?} was over 16 KiB", done.kind));
                }
            }
            Err(failure) => self.judge(world, number, failure),
        }
    }

    /// Checks that a failure has a cause.
    pub(super) fn judge<F: Fabric>(&self, world: &mut World<F>, number: usize, failure: Failure) {
        let is_denied = |asker: Option<usize>, owner: Option<usize>| {
            asker.is_some_and(|it| self.sides[it].end.has_trespassed)
                || owner.is_some_and(|it| self.sides[it].end.has_withdrawn)
        };
        let (own, peer) = (Some(number), self.sides[number].peer);
        let has_cause = match failure {
            Failure::Flushed | Failure::RetryExceeded => true,
            Failure::Terminated(keyway::iwarp::Cause::CONNECTION_LOST) => true,
            Failure::RemoteAccess | Failure::Terminated(_) if is_denied(own, peer) => true,
            Failure::AccessViolation if is_denied(peer, own) => true,
            _ => world.fabric.has_damaged_a_stream(),
        };
        world.check(has_cause, format_args!("a connection failed for no cause: {failure}"));
        world.reported(failure);
    }

    /// On RoCE receives often come late, so that RNR NAKs are common. On iWARP they must be early,
    /// and so they must for a forged message to land.
    pub(super) fn post_receives<F: Fabric>(&mut self, world: &mut World<F>, number: usize) {
        let Side { host, token, end, .. } = &mut self.sides[number];
        let is_wanted = match world.fabric.roce(*host) {
            Some(_) if !world.plan.is_hostile => {
                end.lacks_receive() && end.queued().1 < DEPTH && world.choices.flip()
            }
            _ => end.queued().1 < 2,
        };
        let App { domain, shared, .. } = &mut self.apps[*host];
        let result = match (token, shared) {
            _ if !is_wanted => return,
            (Token::Pending(conn), None) => end.post_receive(&mut domain.caller(world), conn.qp()),
            (Token::Up(conn), None) => end.post_receive(&mut domain.caller(world), conn.qp()),
            (Token::Manual(qp), None) => end.post_receive(&mut domain.caller(world), qp),
            (Token::Draining(qp), None) => end.post_receive(&mut domain.caller(world), qp),
            (Token::Down(_) | Token::Freed | Token::Lost, _) => return,
            // Each queue pair may be holding one, for a message that will never be whole.
            (_, Some((srq, receives))) if receives.len() <= self.live.len().min(8) => {
                let Some(nic) = world.fabric.roce(*host) else { return };
                self.shared_tags += 1;
                let (choices, audit) = (&mut world.choices, &mut world.audit);
                let caller = &mut Caller { host: *host, nic, pd: &domain.pd, choices, audit };
                let tag = self.shared_tags;
                let posted = Posted::receive(caller, (tag, world.plan.longest), |nic, work| {
                    nic.post_shared(srq, work)
                });
                posted.map(|posted| drop(receives.insert(tag, posted)))
            }
            _ => return,
        };
        world.unless_full(result);
    }

    /// Posts one request, if the side can and is to.
    pub(super) fn post<F: Fabric>(
        &mut self,
        world: &mut World<F>,
        number: usize,
        trespasses: bool,
    ) -> Option<()> {
        let partner = self.partner(number)?;
        let [side, peer] = self.sides.get_disjoint_mut([number, partner]).ok()?;
        let (qp, end) = (side.token.ready()?, &mut side.end);
        if end.has_trespassed || end.queued().0 >= DEPTH || (end.to_post == 0 && !trespasses) {
            return None;
        }
        let domain = &self.apps[peer.host].domain;
        let forbidden = match domain.old_window(peer.qp) {
            Some(window) if !world.is_healed && world.choices.one_in(4) => Some((window, window)),
            _ => trespasses.then(|| domain.forbidden(&mut world.choices)),
        };
        let caller = &mut self.apps[side.host].domain.caller(world);
        let result = match forbidden {
            Some(forbidden) => end.trespass(&mut peer.end, (caller, qp), forbidden),
            None => end.post_request(&mut peer.end, caller, qp),
        };
        world.unless_full(result)
    }
}
