// A token is the only one of its kind, and nothing loses it unnoticed.

fn old_token<B: InfiniBand>(nic: &mut Nic<B>, qp: Qp<Rc, Rts>) {
    let draining = nic.drain(qp).unwrap();
    nic.fail(draining); //~ legal
    nic.fail(qp); //~ E0382 use of moved value: `qp`
}

fn copied_token(qp: Qp<Rc, Rts>) {
    qp.id().clone(); //~ legal
    qp.clone(); //~ E0599 no method named `clone`
}

fn closed_connection<B: Backend>(nic: &mut Nic<B>, conn: Conn<Up>) {
    nic.post(conn.qp(), Work::send(Piece::empty())); //~ legal
    nic.close(conn);
    nic.post(conn.qp(), Work::send(Piece::empty())); //~ E0382 moved value: `conn`
}

fn queue_pair_of_a_connection<B: Backend>(nic: &mut Nic<B>, conn: Conn<Up>) {
    nic.close(conn); //~ legal
    nic.fail(*conn.qp()); //~ E0507 cannot move out of a shared reference
}

fn request_answered_twice<B: Backend>(nic: &mut Nic<B>, request: Request) {
    nic.reject(request, b"no");
    nic.accept(any::<Request>(), any(), any()); //~ legal
    nic.accept(request, any(), any()); //~ E0382 use of moved value: `request`
}

fn down_ignored<B: Backend>(nic: &mut Nic<B>, conn: Conn<Pending>) {
    match nic.advance(conn) { Step::Wait(_) | Step::Up(_) | Step::Down(_) => {} } //~ legal
    match nic.advance(conn) { Step::Wait(_) | Step::Up(_) => {} } //~ E0004 Step::Down(_)` not covered
}

fn lost_through_question_mark<B: Backend>(nic: &mut Nic<B>, qp: Qp<Rc, Rts>) -> Result<(), Error> {
    nic.fail(qp).map_err(Refused::give_up)?; //~ legal
    nic.fail(qp)?; //~ E0277 `?` couldn't convert the error
    Ok(())
}

fn lost_in_a_box<B: Backend>(nic: &mut Nic<B>, qp: Qp<Rc, Rts>) -> Result<(), Box<dyn std::error::Error>> {
    nic.fail(qp).map_err(Refused::give_up)?; //~ legal
    nic.fail(qp)?; //~ E0277 `?` couldn't convert the error
    Ok(())
}

fn behind_the_tokens<B: Backend>(nic: &mut Nic<B>) {
    nic.backend().limits(); //~ legal
    nic.backend().destroy_qp(any()); //~ E0596 cannot borrow
}

struct Limbo;
fn name_a_state<S: Live>(qp: Qp<Rc, S>) {} //~ legal
impl Live for Limbo {} //~ E0277 Sealed
