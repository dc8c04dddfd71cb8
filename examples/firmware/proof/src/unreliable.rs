//! UC, UD and service lookup.

use keyway::state::Rts;
use keyway::{Uc, Ud};

use crate::board::Callback;
use crate::roce::Nic;

weighed! {
    Nic::open::<Uc>, Nic::rtr::<Uc>, Nic::rts::<Uc>,
    Nic::open::<Ud>, Nic::rtr::<Ud>, Nic::rts::<Ud>,
    Nic::lookup, Nic::cancel_lookup, Nic::answer::<Rts>,
    Nic::advance_lookup as fn(&mut Nic, _, Callback) -> _,
}

row!("an idle connected queue pair, with `unreliable`", N => keyway::roce::FixedTables<crate::board::Buffer, N, 8, 8>);
