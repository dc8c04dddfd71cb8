// An RDS endpoint is closed, then drained, then freed, and its tokens are spent once.
use keyway::{rds::*, storage::Storage};

fn used_after_close<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, mut rds: Rds<S>) {
    rds.poll(nic, any()); //~ legal
    rds.close(nic);
    rds.poll(nic, any()); //~ E0382 moved value: `rds`
}

fn sent_while_draining<S: Storage>(mut open: Rds<S>, mut draining: Draining<S>) {
    open.send_to(any(), any(), any::<Message<S::Buf>>()); //~ legal
    draining.send_to(any(), any(), any::<Message<S::Buf>>()); //~ E0599 no method named `send_to`
}

fn freed_while_open<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, rds: Rds<S>) {
    rds.close(nic); //~ legal
    rds.free(nic, drop); //~ E0599 no method named `free`
}

fn freed_before_the_drain_ends<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, rds: Rds<S>) {
    if let Drain::Done(rds) = rds.close(nic).advance(nic) { rds.free(nic, drop); } //~ legal
    if let Drain::Wait(rds) = rds.close(nic).advance(nic) { rds.free(nic, drop); } //~ E0599 no method named `free`
}

fn freed_twice<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, rds: Drained<S>) {
    rds.free(nic, drop);
    any::<Drained<S>>().free(nic, drop); //~ legal
    rds.free(nic, drop); //~ E0382 moved value: `rds`
}

fn unbound_socket<S: Storage>(rds: &mut Rds<S>, socket: Socket) {
    rds.recv_from(&socket); //~ legal
    rds.unbind(socket);
    rds.recv_from(&socket); //~ E0382 moved value: `socket`
}

fn reclaimed_region<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, rds: &mut Rds<S>, region: Region) {
    region.cookie(); //~ legal
    rds.reclaim(nic, region);
    region.cookie(); //~ E0382 moved value: `region`
}

fn buffer_in_flight<S: Storage<Buf = Box<[u8]>>>(rds: &mut Rds<S>, mut buffer: Box<[u8]>) {
    buffer.fill(0); //~ legal
    rds.send_to(any(), any(), buffer);
    buffer.fill(0); //~ E0382 moved value: `buffer`
}

fn datagram_kept_while_its_room_is_reused<S: Storage, B: Backend<Buf = S::Buf>>(nic: &mut Nic<B>, rds: &mut Rds<S>) {
    let bytes = rds.recv_from(any()).unwrap().bytes;
    (bytes.len(), rds.poll(nic, any())); //~ legal
    (rds.poll(nic, any()), bytes.len()); //~ E0499 cannot borrow
}
