// Memory that the NIC holds cannot be touched, whatever becomes of the tokens.

use core::mem::forget;

fn posted<B: Backend>(nic: &mut Nic<B>, qp: Qp<Rc, Rts>, mut buffer: B::Buf) {
    buffer[0] = 1; //~ legal
    forget(nic.post(&qp, Work::send(buffer)));
    forget(qp);
    buffer[0] = 1; //~ E0382 moved value: `buffer`
}

fn posted_in_part<B: Backend>(nic: &mut Nic<B>, qp: &Qp<Rc, Init>, buffer: B::Buf) {
    let byte = buffer[9]; //~ legal
    forget(nic.post(qp, Work::recv(Piece::part(buffer, ..4))));
    let byte = buffer[9]; //~ E0382 moved value: `buffer`
}

fn granted<B: Backend>(nic: &mut Nic<B>, pd: &Pd, buffer: B::Buf) {
    let grant = nic.grant(pd, buffer, Access::WRITE).unwrap();
    let byte = nic.revoke(grant).unwrap()[0]; //~ legal
    forget(grant); let byte = buffer[0]; //~ E0382 moved value: `buffer`
}

fn posted_static<B: Backend<Buf = &'static mut [u8]>>(nic: &mut Nic<B>, qp: &Qp<Rc, Rts>, buffer: &'static mut [u8; 8]) {
    buffer[0] = 1; //~ legal
    forget(nic.post(qp, Work::send(buffer.as_mut_slice())));
    buffer[0] = 1; //~ E0506 because it is borrowed
}

fn granted_static<B: Backend<Buf = &'static mut [u8]>>(nic: &mut Nic<B>, pd: &Pd, buffer: &'static mut [u8; 8]) {
    buffer[0] = 1; //~ legal
    forget(nic.grant(pd, buffer, Access::READ));
    buffer[0] = 1; //~ E0506 because it is borrowed
}

fn on_the_stack<B: Backend<Buf = &'static mut [u8]>>(nic: &mut Nic<B>, qp: &Qp<Rc, Rts>) {
    let mut buffer = [0; 8];
    nic.post(qp, Work::send(Inline::new(&buffer))); //~ legal
    nic.post(qp, Work::send(&mut buffer[..])); //~ E0597 `buffer` does not live long enough
}

fn constant_on_the_stack<B: Backend>(nic: &mut Nic<B>, qp: &Qp<Rc, Rts>) {
    let text = *b"hello";
    nic.post(qp, Work::send(Piece::constant(b"hello"))); //~ legal
    nic.post(qp, Work::send(Piece::constant(&text))); //~ E0597 `text` does not live long enough
}

fn into_constant_data<B: Backend>(nic: &mut Nic<B>, qp: &Qp<Rc, Rts>, at: Remote) {
    nic.post(qp, Work::write(Piece::constant(b"flash"), at)); //~ legal
    nic.post(qp, Work::read(Piece::constant(b"flash"), at)); //~ E0277 not something that this NIC can write into
    nic.post(qp, Work::recv(Inline::new(b"small"))); //~ E0277 not something that this NIC can write into
}

fn revoked_twice<B: Backend>(nic: &mut Nic<B>, grant: Grant) {
    nic.copy_in(&grant, 0, b"news"); //~ legal
    nic.revoke(grant);
    nic.copy_in(&grant, 0, b"news"); //~ E0382 moved value: `grant`
}

fn only_a_window_can_be_invalidated<B: Backend>(nic: &mut Nic<B>, qp: &Qp<Rc, Rts>) {
    nic.post(qp, Work::invalidate(any::<&Window>())); //~ legal
    nic.post(qp, Work::invalidate(any::<&Grant>())); //~ E0308 expected `&Window`, found `&Grant`
}
