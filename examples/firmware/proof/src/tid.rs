//! TID RDMA.

use keyway::roce::tid::FixedTables;
use keyway::state::Rts;

use crate::board::Buffer;
use crate::roce::Nic;

type Tables = FixedTables<4, 2, 4>;

weighed! {
    Tables::lend::<Buffer>, Nic::enable_tid, Nic::negotiate_tid, Nic::uses_tid::<Rts>,
    Nic::tid_usage,
}

proved! {
    Tables::new, <keyway::roce::tid::Tables<crate::board::Heap>>::allocate,
}

row!("an idle connected queue pair, with `tid`", N => keyway::roce::FixedTables<crate::board::Buffer, N, 8, 8>);
row!("a TID peer", N => FixedTables<N, 8, 8>);
row!("a TID flow", N => FixedTables<8, N, 8>);
