//! RDS, over the RoCE engine.

use keyway::rds::{Drained, Draining, FixedTables, Message};

use crate::board::{Buffer, Entropy, Memory};
use crate::roce::Roce;

type Rds = keyway::rds::Rds<Memory>;
type Tables = FixedTables<Buffer, 2, 2, 8, 2>;

weighed! {
    Tables::lend, Rds::bind, Rds::unbind, Rds::recv_from, Rds::lend::<Roce>, Rds::reclaim::<Roce>,
    Rds::poll::<Roce>, Rds::deadline, Rds::is_settled, Rds::close::<Roce>,
    Rds::open::<Roce> as fn(_, _, _, _, &'static mut Entropy) -> _,
    Rds::send_to as fn(_, _, _, Message<Buffer>) -> _,
    <Draining<Memory>>::advance::<Roce>, <Drained<Memory>>::poll,
    <Drained<Memory>>::free::<Roce> as fn(_, _, fn(Buffer)) -> _,
}

proved! {
    Tables::new, <keyway::rds::Tables<crate::board::Heap>>::allocate, Rds::counters,
    Rds::set_paused,
    <Message<Buffer>>::new, <Message<Buffer>>::first, <Message<Buffer>>::tos,
    <Message<Buffer>>::tag, <Message<Buffer>>::cookie, <Message<Buffer>>::write,
    <Message<Buffer>>::read, <Message<Buffer> as From<Buffer>>::from,
}

row!("an RDS connection, without its rings", N => FixedTables<Buffer, N, 8, 8>);
