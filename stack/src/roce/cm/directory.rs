//! Finding connections by their peer, and queueing them at listeners, without a scan.

use crate::Qpn;
use crate::storage::{Row, Storage};
use crate::table::{Ix, List, ListNode};
use crate::wire::roce::Gid;

/// What a connection is filed under.
#[derive(Clone, Copy, Debug)]
pub(super) enum Key {
    /// The peer's queue pair, from when it is known: this finds repeated and stale requests.
    Qp(Gid, Qpn),
    /// The peer's address, while the connection is established.
    Host(Gid),
}

const KINDS_OF_KEY: usize = 2;

/// A connection's links, and the hash buckets with the same index.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(in crate::roce) struct DirectoryRow {
    buckets: [List; KINDS_OF_KEY],
    filed: [ListNode; KINDS_OF_KEY],
    waiting: ListNode,
}

impl Row for DirectoryRow {
    const EMPTY: Self =
        Self { buckets: [List::EMPTY; _], filed: [ListNode::NONE; _], waiting: ListNode::NONE };
}

impl Key {
    /// The one of a pair that is for this kind of key.
    const fn pick<T: Copy>(self, [for_qp, for_host]: [T; KINDS_OF_KEY]) -> T {
        if let Self::Qp(..) = self { for_qp } else { for_host }
    }

    const fn pick_mut<T>(self, [for_qp, for_host]: &mut [T; KINDS_OF_KEY]) -> &mut T {
        if let Self::Qp(..) = self { for_qp } else { for_host }
    }

    /// A peer chooses its QPN, and on IPv6 its address. Without `secret` it cannot tell which of
    /// those share a bucket.
    fn hash(self, secret: u32) -> u32 {
        let (address, qpn) = match self {
            Self::Qp(address, qpn) => (address, qpn.get()),
            Self::Host(address) => (address, 0),
        };
        // The high half of the product goes in too, or a difference in the top bit of one word
        // could be cancelled by the next, whatever the secret.
        let mix = |hash: u32, word: u32| {
            let product = u64::from(hash ^ word).wrapping_mul(0x9E37_79B1);
            let [one_half, other_half]: [u32; 2] = zerocopy::transmute!(product);
            (one_half ^ other_half).wrapping_add(secret)
        };
        mix(address.words().into_iter().fold(mix(secret, qpn), mix), 0)
    }
}

#[cfg_attr(feature = "inspect", derive(educe::Educe), educe(Hash))]
pub(super) struct Directory<S: Storage> {
    pub(super) rows: S::Table<DirectoryRow>,
    pub(super) secret: u32,
}

impl<S: Storage> Directory<S> {
    fn bucket(&self, key: Key) -> Option<Ix> {
        Ix::at((key.hash(self.secret) as usize).checked_rem(self.rows.len())?)
    }

    /// Files a connection under `key`, or takes it out. Doing either twice is harmless.
    pub(super) fn set(&mut self, key: Key, connection: Ix, is_filed: bool) {
        let Some(bucket) = self.bucket(key) else { return };
        let Some(mut list) = bucket.of(&self.rows).map(|row| key.pick(row.buckets)) else { return };
        list.remove(connection, &mut self.rows, |row| key.pick_mut(&mut row.filed));
        if is_filed {
            list.push(connection, &mut self.rows, |row| key.pick_mut(&mut row.filed));
        }
        if let Some(row) = bucket.of_mut(&mut self.rows) {
            *key.pick_mut(&mut row.buckets) = list;
        }
    }

    /// The connections filed under `key`, among others that share its hash.
    pub(super) fn candidates(&self, key: Key) -> impl Iterator<Item = Ix> {
        let first =
            self.bucket(key).and_then(|bucket| key.pick(bucket.of(&self.rows)?.buckets).first());
        core::iter::successors(first, move |ix| key.pick(ix.of(&self.rows)?.filed).next())
    }

    /// The connections in a listener's `queue`, oldest first.
    pub(super) fn waiting(&self, queue: &List) -> impl Iterator<Item = Ix> {
        core::iter::successors(queue.first(), |ix| ix.of(&self.rows)?.waiting.next())
    }

    pub(super) fn enqueue(&mut self, queue: &mut List, connection: Ix) {
        queue.push(connection, &mut self.rows, |row| &mut row.waiting);
    }

    #[inline(never)]
    pub(super) fn dequeue(&mut self, queue: &mut List, connection: Ix) {
        queue.remove(connection, &mut self.rows, |row| &mut row.waiting);
    }
}

#[cfg(test)]
mod tests {
    use core::net::IpAddr;
    use std::vec::Vec;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::storage::{Borrowed, rows};

    /// The longest chain once 256 `keys` are filed.
    fn longest_chain(secret: u32, keys: &[Key]) -> usize {
        let mut rows = rows::<_, 256>();
        let mut directory =
            Directory::<Borrowed<'_, &'static mut [u8]>> { rows: &mut rows, secret };
        for (position, &key) in keys.iter().enumerate() {
            directory.set(key, Ix::at(position).unwrap(), true);
        }
        keys.iter().map(|&key| directory.candidates(key).count()).max().unwrap()
    }

    fn host(number: u8) -> Gid {
        IpAddr::from([192, 0, 2, number]).into()
    }

    fn secrets() -> impl Iterator<Item = u32> {
        StdRng::seed_from_u64(0).random_iter().take(100)
    }

    #[test]
    fn neither_many_hosts_nor_many_queue_pairs_make_a_long_chain() {
        let hosts = Vec::from_iter((0..=u8::MAX).map(|number| Key::Host(host(number))));
        let qps = Vec::from_iter((0..256).map(|number| Key::Qp(host(1), Qpn::new(number))));
        for secret in secrets() {
            assert!(longest_chain(secret, &hosts).max(longest_chain(secret, &qps)) <= 10);
        }
    }

    #[test]
    fn queue_pairs_that_share_a_chain_in_one_engine_do_not_in_another() {
        let qps = (0..).map(|number| Key::Qp(host(1), Qpn::new(number)));
        let colliding = Vec::from_iter(qps.filter(|key| key.hash(7) % 256 == 0).take(256));
        assert_eq!(longest_chain(7, &colliding), 256);
        for secret in secrets() {
            assert!(longest_chain(secret, &colliding) <= 10, "{secret}");
        }
    }
}
