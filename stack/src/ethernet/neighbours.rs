//! Which MAC each neighbour has: one cache for ARP and neighbour discovery.
//!
//! A *solicitation* is an ARP request or a neighbour solicitation, and only traffic from this side
//! causes one. A neighbour is *live* once it has answered one. Nothing that arrives can displace a live neighbour, or one being asked for.

use super::Mac;
use crate::Instant;
use crate::log::debug;
use crate::wire::roce::Gid;

const MILLISECOND: u64 = 1_000_000;
/// How long an answer is trusted. After that, traffic goes on while the neighbour is solicited again.
const FRESH: u64 = 30_000 * MILLISECOND;
/// How long a neighbour that nothing is sent to is remembered.
const IDLE: u64 = 60_000 * MILLISECOND;
/// The wait after the first solicitation. It doubles with each one.
const FIRST_WAIT: u64 = 100 * MILLISECOND;
const SOLICITATIONS: u8 = 4;
/// Datagrams wait through no more than these, as those for other peers are behind them.
const SOLICITATIONS_FOR_DATAGRAMS: u8 = 2;
/// Others wait through only these for a neighbour that left a whole round unanswered. A sender's
/// timers stand still while it waits, and they are what finds its peer dead.
const SOLICITATIONS_FOR_THE_SILENT: u8 = 1;
/// The pause between one round of unanswered solicitations and the next.
const REST: u64 = 1_000 * MILLISECOND;

/// How a frame ties an address to a MAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// It answers our solicitation.
    Answers,
    /// It asks for our address, so traffic is likely to follow.
    Asks,
    /// It is gratuitous, or is for another host.
    Announces,
    /// It only has that source MAC. This fills an empty entry, but replaces none.
    Suggests,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) address: Gid,
    pub(super) mac: Mac,
    pub(super) evidence: Evidence,
}

/// What to do with a packet for a neighbour.
pub(super) enum Resolution {
    At(Mac),
    /// Leave it unbuilt: an answer may come.
    Soon,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reachability {
    Unproven,
    Live,
    /// It let a whole round of solicitations go unanswered.
    Silent,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Neighbour {
    address: Gid,
    mac: Option<Mac>,
    reachability: Reachability,
    /// The solicitations sent so far, while a round of them is under way.
    asked: Option<u8>,
    /// In a round, its next step. Otherwise, when traffic starts another round.
    due: Instant,
    forget_at: Instant,
}

impl Neighbour {
    const fn new(address: Gid, now: Instant) -> Self {
        let (reachability, forget_at) = (Reachability::Unproven, now.plus_nanos(IDLE));
        Self { address, mac: None, reachability, asked: None, due: now, forget_at }
    }

    const fn is_awaited(&self) -> bool {
        self.mac.is_none() && self.asked.is_some()
    }
}

/// A cache whose rows are an array where it is stored and a slice where it is used, so that its
/// code is the same at every size.
#[derive(Debug)]
pub(super) struct Neighbours<Rows: ?Sized = [Option<Neighbour>]> {
    /// No later than the next step of any round.
    deadline: Option<Instant>,
    rows: Rows,
}

impl<const N: usize> Neighbours<[Option<Neighbour>; N]> {
    pub(super) const EMPTY: Self = Self { deadline: None, rows: [None; N] };
}

impl Neighbours {
    #[inline]
    pub(super) const fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn find(&mut self, now: Instant, address: Gid) -> Option<&mut Neighbour> {
        self.rows.iter_mut().flatten().find(|row| row.address == address && now < row.forget_at)
    }

    /// Makes a row for `address`, in place of the one that is worth least.
    ///
    /// Our own traffic may displace a live neighbour, but only when there is no other kind.
    #[cold]
    fn admit(&mut self, now: Instant, address: Gid, for_traffic: bool) -> Option<&mut Neighbour> {
        let may_displace_live =
            for_traffic && !self.rows.iter().flatten().any(Neighbour::is_awaited);
        let worth = |row: &Option<Neighbour>| match row.as_ref().filter(|row| now < row.forget_at) {
            None => Some((false, Instant::ZERO)),
            Some(row) if row.is_awaited() => None,
            Some(row) if row.reachability != Reachability::Live => Some((false, row.forget_at)),
            Some(row) => may_displace_live.then_some((true, row.forget_at)),
        };
        let candidates = self.rows.iter_mut().filter_map(|row| Some((worth(row)?, row)));
        let (_, row) = candidates.min_by_key(|&(worth, _)| worth)?;
        Some(row.insert(Neighbour::new(address, now)))
    }

    /// The MAC of `address`, if it is known. This neither asks for it nor keeps it in the cache.
    pub(super) fn peek(&mut self, now: Instant, address: Gid) -> Resolution {
        self.find(now, address).and_then(|row| row.mac).map_or(Resolution::Never, Resolution::At)
    }

    /// Looks `address` up for a packet, and starts asking for it if that is due.
    #[inline]
    pub(super) fn resolve(&mut self, now: Instant, address: Gid, is_datagram: bool) -> Resolution {
        let row = match self.find(now, address) {
            Some(row) => row,
            // A cache with no room has a round under way, whose end makes some.
            None => match self.admit(now, address, true) {
                Some(row) => row,
                None => return Resolution::Soon,
            },
        };
        row.forget_at = now.plus_nanos(IDLE);
        let starts_round = row.asked.is_none() && row.due <= now;
        row.asked = row.asked.or(starts_round.then_some(0));
        let waits = |asked| match (row.reachability, is_datagram) {
            (Reachability::Silent, true) => false,
            (Reachability::Silent, false) => asked <= SOLICITATIONS_FOR_THE_SILENT,
            (_, true) => asked <= SOLICITATIONS_FOR_DATAGRAMS,
            (_, false) => true,
        };
        let resolution = match (row.mac, row.asked) {
            (Some(mac), _) => Resolution::At(mac),
            (None, Some(asked)) if waits(asked) => Resolution::Soon,
            (None, _) => Resolution::Never,
        };
        if starts_round {
            self.deadline = Some(now);
        }
        resolution
    }

    /// Takes note of a binding. Returns whether traffic may have been waiting for it.
    pub(super) fn learn(&mut self, now: Instant, binding: &Binding) -> bool {
        let Binding { address, mac, evidence } = *binding;
        let row = match self.find(now, address) {
            None if matches!(evidence, Evidence::Asks | Evidence::Suggests) => {
                self.admit(now, address, false)
            }
            row => row,
        };
        let Some(row) = row else { return false };
        let was_awaited = row.is_awaited();
        if evidence != Evidence::Suggests || row.mac.is_none() {
            row.mac = Some(mac);
        }
        if evidence == Evidence::Answers && row.asked.take().is_some() {
            debug!("neighbour {:?} is reachable", address.ip());
            row.reachability = Reachability::Live;
            row.due = now.plus_nanos(FRESH);
            self.plan();
        }
        was_awaited
    }

    /// Moves one round on, if one is due. Returns the address to ask for, unless the round is over.
    #[cold]
    pub(super) fn step(&mut self, now: Instant) -> Option<Gid> {
        let row = self.rows.iter_mut().flatten().find(|row| row.asked.is_some() && row.due <= now);
        let solicitation = row.and_then(|row| {
            let Some(asked) = row.asked.take().filter(|&asked| asked < SOLICITATIONS) else {
                debug!("neighbour {:?} has not answered", row.address.ip());
                // Lost solicitations alone must not cut a working path, so it gets a second round.
                let was_live = row.reachability == Reachability::Live;
                row.mac = row.mac.filter(|_| was_live);
                row.reachability =
                    if was_live { Reachability::Unproven } else { Reachability::Silent };
                row.due = now.plus_nanos(REST);
                return None;
            };
            debug!("soliciting neighbour {:?}", row.address.ip());
            row.asked = asked.checked_add(1);
            row.due = now.plus_nanos(FIRST_WAIT.wrapping_shl(asked.into()));
            Some(row.address)
        });
        self.plan();
        solicitation
    }

    fn plan(&mut self) {
        self.deadline =
            self.rows.iter().flatten().filter_map(|row| row.asked.and(Some(row.due))).min();
    }
}
