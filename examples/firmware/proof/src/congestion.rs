//! Rate limits and DCQCN.

use keyway::Rc;
use keyway::roce::congestion::{Dcqcn, RateControl};
use keyway::state::Rts;

use crate::roce::Nic;

weighed! {
    Nic::set_congestion, Nic::set_rate_limit::<Rc, Rts>, Nic::rate::<Rc, Rts>,
    Dcqcn::on_notification, Dcqcn::on_sent,
}

row!("an idle connected queue pair, with `congestion`", N => keyway::roce::FixedTables<crate::board::Buffer, N, 8, 8>);
