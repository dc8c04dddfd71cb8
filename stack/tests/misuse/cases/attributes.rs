// Each transition takes exactly the attributes that it requires.

fn init_ud<B: Backend>(nic: &mut Nic<B>, qp: Qp<Ud, Reset>) {
    nic.init(qp, QKey(1)); //~ legal
    nic.init(qp, Access::ALL); //~ E0308 expected `QKey`, found `Access`
}

fn rc_needs_responder_resources<B: InfiniBand>(nic: &mut Nic<B>, qp: Qp<Rc, Init>, path: Path) {
    nic.rtr(qp, Responder::new(path, 4)); //~ legal
    nic.rtr(qp, path); //~ E0308 expected `Responder`, found `Path`
}

fn uc_has_no_retries<B: InfiniBand>(nic: &mut Nic<B>, qp: Qp<Uc, Rtr>, psn: Psn) {
    nic.rts(qp, psn); //~ legal
    nic.rts(qp, Requester::new(psn, 4)); //~ E0308 expected `Psn`, found `Requester`
}

fn a_request_takes_its_own_transport<B: Backend>(nic: &mut Nic<B>, request: Request<Uc>) {
    nic.accept(request, any::<Qp<Uc, Init>>(), any()); //~ legal
    nic.accept(request, any::<Qp<Rc, Init>>(), any()); //~ E0308 mismatched types
}

fn by_hand_needs_infiniband<B: InfiniBand>(nic: &mut Nic<B>) { nic.random_psn(); } //~ legal
fn by_hand_needs_infiniband<B: Backend>(nic: &mut Nic<B>) { nic.random_psn(); } //~ E0599 trait bounds were not satisfied

fn options_belong_to_their_operations(buffer: Box<[u8]>, at: Remote) {
    Work::<_, Box<[u8]>>::write(buffer, at).immediate(1).solicited().fenced(); //~ legal
    Work::<_, Box<[u8]>>::read(buffer, at).immediate(1); //~ E0277 cannot carry immediate data
    Work::<_, Box<[u8]>>::fetch_add(at, 1).solicited(); //~ E0277 completes no receive
    Work::<_, Box<[u8]>>::recv(Piece::empty()).unsignalled(); //~ E0277 does not go on the send queue
}

fn psns_wrap_so_they_have_no_order(a: Psn, b: Psn) {
    a.is_behind(b); //~ legal
    a < b; //~ E0369 cannot be applied
}
