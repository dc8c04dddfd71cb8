//! An application that makes and ends connections, in every way that its plan allows.
//!
//! It acts on a connection only when an event tells it to, so a missing event leaves it unsettled.

use std::net::SocketAddr;

use educe::Educe;

use crate::fingerprint::as_printed;
use crate::node::{ADDRESSES, App, Device, Dice, boot};
use keyway::backend::Handle;
use keyway::roce::{Config, inspect};
use keyway::state::{Down, Init, Pending, Up};
use keyway::*;

pub(super) const MTU: Mtu = Mtu::B512;
const SERVICE: SocketAddr = SocketAddr::new(ADDRESSES[1], 7174);

/// What a side may do, beyond connecting or accepting and tidying up after its peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum May {
    /// Close a connection that is up, once any messages are through. It will in the end.
    Close,
    /// Close a connection at any time, pending or not.
    Abandon,
    Discard,
    Reject,
    Unlisten,
    /// Connect again while it still has a connection.
    Overlap,
    /// Start from a larger MTU than the peer's.
    Overreach,
    /// Once. It comes back with the same QPNs, which is the worst case.
    Restart,
    /// Send one message on each connection.
    Talk,
    /// Expect one.
    Hear,
}

pub(super) struct Plan {
    pub(super) side: usize,
    /// How often it connects. The side that never does listens.
    pub(super) attempts: u8,
    /// For the CM's messages and for data.
    pub(super) retries: u8,
    pub(super) may: &'static [May],
}

/// Each but the first four names a session. A new number in a call draws new IDs and PSNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Call {
    Connect { attempt: u8 },
    Incoming,
    Unlisten,
    Restart,
    Accept(usize),
    Reject(usize),
    Advance(usize),
    Close(usize),
    Abandon(usize),
    Discard(usize),
    Release(usize),
}

/// What a queue pair was given when it became ready.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Settings {
    pub(super) qpn: Qpn,
    pub(super) send_psn: Psn,
    pub(super) receive_psn: Psn,
    pub(super) terms: Terms,
}

/// What has become of one attempt to connect, or of one request. It outlives a restart.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Record {
    pub(super) attempt: u8,
    pub(super) settings: Option<Settings>,
    pub(super) was_established: bool,
    pub(super) has_received: bool,
    pub(super) has_sent: bool,
    pub(super) ended: Option<CloseReason>,
}

#[derive(Debug)]
enum Token {
    Request(Request),
    Pending(Conn<Pending>),
    Up(Conn<Up>),
    Down(Conn<Down>),
}

#[derive(Default, Educe)]
#[educe(Hash)]
struct Session {
    record: Record,
    #[educe(Hash(method(as_printed)))]
    token: Option<Token>,
    qp: Option<Handle>,
    /// The buffers that the NIC has: one to receive into, and one to send.
    lent: [bool; 2],
    is_releasable: bool,
    /// The earliest that its timewait may end.
    quiet_at: Instant,
}

#[derive(Debug)]
struct Resources {
    pd: Pd,
    cq: Cq,
    listener: Option<Listener>,
    /// A queue pair that has been released, for the next connection.
    spare: Option<Qp<Rc, Init>>,
}

#[derive(Educe)]
#[educe(Hash)]
pub(super) struct Connector {
    #[educe(Hash(method(as_printed)))]
    own: Resources,
    sessions: Vec<Session>,
}

#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) records: Vec<Record>,
    /// It holds no token, has all its buffers back, and its engine's tables are empty.
    pub(super) is_settled: bool,
}

impl Resources {
    fn new(plan: &Plan, boots: u8) -> (Self, Device) {
        let mtu = if plan.may.contains(&May::Overreach) { Mtu::B1024 } else { MTU };
        let mut nic = boot(Config::new(ADDRESSES[plan.side], mtu), boots);
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let listener = (plan.attempts == 0).then(|| nic.listen(SERVICE).unwrap());
        (Self { pd, cq, listener, spare: None }, nic)
    }

    /// A queue pair for session `index`, with a receive posted.
    fn open(&mut self, index: usize, plan: &Plan, nic: &mut Device) -> Qp<Rc, Init> {
        let dice = std::mem::replace(inspect::rng(nic), Dice { boot: 0, last: plan.side as u64 });
        let config = QpConfig::new(&self.pd, &self.cq);
        let qp = self.spare.take().unwrap_or_else(|| nic.open(&config, Access::NONE).unwrap());
        *inspect::rng(nic) = dice;
        nic.post(&qp, Work::recv(Box::from([0])).tag(index as u64)).unwrap();
        qp
    }
}

impl Session {
    fn hold(&mut self, conn: Conn<Pending>) {
        self.qp = Some(inspect::handle(conn.qp()));
        self.lent[0] = true;
        self.token = Some(Token::Pending(conn));
    }

    fn note_ready(&mut self, nic: &Device) {
        let qp = self.qp.unwrap();
        self.record.settings.get_or_insert_with(|| Settings {
            qpn: nic.backend().qpn(qp).unwrap(),
            send_psn: inspect::psns(nic, qp).unwrap().unacked,
            receive_psn: inspect::psns(nic, qp).unwrap().expected,
            terms: nic.backend().terms(qp).unwrap(),
        });
    }

    fn note_ended(&mut self, reason: CloseReason, now: Instant) {
        if self.record.ended.is_none() {
            let timeout = self.record.settings.and_then(|it| it.terms.recovery?.ack_timeout);
            self.quiet_at = timeout.map_or(Instant::ZERO, |timeout| now + timeout);
        }
        assert_eq!(*self.record.ended.get_or_insert(reason), reason, "it ended for two reasons");
    }

    fn close(&mut self, nic: &mut Device, now: Instant) -> Conn<Down> {
        let down = match self.token.take() {
            Some(Token::Pending(conn)) => nic.close(conn).unwrap(),
            Some(Token::Up(conn)) => nic.close(conn).unwrap(),
            Some(Token::Down(conn)) => conn,
            other => panic!("{other:?} cannot be closed"),
        };
        self.note_ended(down.reason(), now);
        down
    }

    fn discard(&mut self, nic: &mut Device, now: Instant) {
        match self.token.take() {
            Some(Token::Pending(conn)) => nic.discard(conn).unwrap(),
            Some(Token::Up(conn)) => nic.discard(conn).unwrap(),
            Some(Token::Down(conn)) => nic.discard(conn).unwrap(),
            other => panic!("{other:?} cannot be discarded"),
        }
        self.note_ended(self.record.ended.unwrap_or(CloseReason::Local), now);
    }

    fn advance(&mut self, index: usize, plan: &Plan, nic: &mut Device) {
        let Some(Token::Pending(conn)) = self.token.take() else { unreachable!() };
        let attempt = self.record.attempt;
        // The CM's own rejections carry zeros.
        let check = |data: &[u8]| assert!([attempt, 0].contains(&data[0]), "another's answer");
        self.token = Some(match nic.advance_with(conn, check) {
            Step::Wait(_) => panic!("an event brought no news"),
            Step::Up(conn) => {
                if plan.may.contains(&May::Talk) {
                    nic.post(conn.qp(), Work::send(Box::from([attempt])).tag(index as u64))
                        .unwrap();
                    self.lent[1] = true;
                }
                Token::Up(conn)
            }
            Step::Down(conn) => {
                assert_eq!(Some(conn.reason()), self.record.ended);
                Token::Down(conn)
            }
        });
    }

    fn calls(&self, index: usize, plan: &Plan) -> impl Iterator<Item = Call> {
        let may = |what| plan.may.contains(&what);
        let Record { was_established, has_received, has_sent, ended, .. } = self.record;
        let is_through = (has_sent, has_received) == (may(May::Talk), may(May::Hear));
        let calls = match self.token {
            None => [None, None],
            Some(Token::Request(_)) => {
                [Some(Call::Accept(index)), may(May::Reject).then_some(Call::Reject(index))]
            }
            Some(Token::Pending(_)) => [
                (was_established || ended.is_some()).then_some(Call::Advance(index)),
                may(May::Abandon).then_some(Call::Abandon(index)),
            ],
            Some(Token::Up(_)) => {
                let must = ended.is_some() || may(May::Close) && (is_through || may(May::Abandon));
                [must.then_some(Call::Close(index)), None]
            }
            Some(Token::Down(_)) => [self.is_releasable.then_some(Call::Release(index)), None],
        };
        let holds_conn = self.token.is_some() && self.qp.is_some();
        calls
            .into_iter()
            .flatten()
            .chain((holds_conn && may(May::Discard)).then_some(Call::Discard(index)))
    }
}

impl Connector {
    fn connect(&mut self, attempt: u8, plan: &Plan, nic: &mut Device) {
        // Unequal, so that a mix-up of the two shows.
        let depths = Depths { local_initiator_depth: 2, local_responder_resources: 1 };
        let private_data = [attempt];
        let mut dial = Dial::new(Offer::DEFAULT.private_data(&private_data).depths(depths));
        (dial.cm_retries, dial.retries) = (plan.retries, plan.retries);
        let qp = self.own.open(self.sessions.len(), plan, nic);
        self.begin(attempt).hold(nic.connect(qp, SERVICE, &dial).unwrap());
    }

    fn take_request(&mut self, nic: &mut Device, now: Instant) {
        let request = nic.incoming(self.own.listener.as_ref().unwrap()).unwrap();
        let attempt = nic.private_data(&request)[0];
        for earlier in self.sessions.iter().filter(|session| session.record.attempt == attempt) {
            let is_forgotten = earlier.token.is_none() && earlier.quiet_at <= now;
            assert!(is_forgotten, "a request surfaced again before the first was over");
        }
        self.begin(attempt).token = Some(Token::Request(request));
    }

    fn begin(&mut self, attempt: u8) -> &mut Session {
        let record = Record { attempt, ..Record::default() };
        self.sessions.push(Session { record, ..Session::default() });
        self.sessions.last_mut().unwrap()
    }

    fn answer(&mut self, index: usize, accepts: bool, plan: &Plan, nic: &mut Device) {
        let session = &mut self.sessions[index];
        let Some(Token::Request(request)) = session.token.take() else { unreachable!() };
        let private_data = [session.record.attempt];
        if !accepts {
            return nic.reject(request, &private_data).unwrap();
        }
        let qp = self.own.open(index, plan, nic);
        session.hold(nic.accept(request, qp, &Offer::DEFAULT.private_data(&private_data)).unwrap());
        // Unless the peer had given up.
        if inspect::is_pending(nic, session.qp.unwrap()) {
            session.note_ready(nic);
        }
    }

    fn session_of(&mut self, id: QpId) -> &mut Session {
        let mut held = self.sessions.iter_mut().filter(|session| session.token.is_some());
        held.find(|session| session.qp.map(QpId::from) == Some(id)).unwrap()
    }
}

impl App for Connector {
    type Plan = Plan;
    type Call = Call;
    type View = View;

    fn start(plan: &Plan) -> (Self, Device) {
        let (own, nic) = Resources::new(plan, 0);
        (Self { own, sessions: Vec::new() }, nic)
    }

    fn is_optional(call: Call) -> bool {
        matches!(call, Call::Unlisten | Call::Restart | Call::Abandon(_) | Call::Discard(_))
    }

    fn call(&mut self, call: Call, plan: &Plan, nic: &mut Device, now: Instant) {
        match call {
            Call::Connect { attempt } => self.connect(attempt, plan, nic),
            Call::Incoming => self.take_request(nic, now),
            Call::Unlisten => nic.unlisten(self.own.listener.take().unwrap()).unwrap(),
            Call::Restart => {
                (self.own, *nic) = Resources::new(plan, 1);
                for session in &mut self.sessions {
                    *session = Session { record: session.record.clone(), ..Session::default() };
                }
            }
            Call::Accept(index) => self.answer(index, true, plan, nic),
            Call::Reject(index) => self.answer(index, false, plan, nic),
            Call::Advance(index) => self.sessions[index].advance(index, plan, nic),
            Call::Close(index) | Call::Abandon(index) => {
                self.sessions[index].token =
                    Some(Token::Down(self.sessions[index].close(nic, now)));
            }
            Call::Discard(index) => self.sessions[index].discard(nic, now),
            Call::Release(index) => {
                let down = self.sessions[index].close(nic, now);
                let qp = nic.release(down).unwrap();
                let qp = nic.reset(qp).unwrap();
                if let Some(unwanted) = self.own.spare.replace(nic.init(qp, Access::NONE).unwrap())
                {
                    nic.discard(unwanted).unwrap();
                }
            }
        }
    }

    fn poll(&mut self, _: &Plan, nic: &mut Device, now: Instant) {
        while let Some(done) = nic.poll(&self.own.cq) {
            let (session, is_send) =
                (&mut self.sessions[done.tag as usize], done.kind == WorkKind::Send);
            assert!(
                std::mem::take(&mut session.lent[usize::from(is_send)]),
                "a buffer came back twice"
            );
            let (is_ok, buffer) = (done.result.is_ok(), done.into_buffer().unwrap());
            assert!(!is_ok || *buffer == [session.record.attempt], "another connection's message");
            let Record { has_sent, has_received, .. } = &mut session.record;
            *if is_send { has_sent } else { has_received } = is_ok;
        }
        while let Some(event) = nic.poll_event(&self.own.cq) {
            match event {
                Event::Established(id) => {
                    let session = self.session_of(id);
                    assert!(!session.record.was_established && session.record.ended.is_none());
                    session.record.was_established = true;
                    session.note_ready(nic);
                }
                Event::Closed(id, reason) => self.session_of(id).note_ended(reason, now),
                Event::Failed(id, failure) => {
                    self.session_of(id).note_ended(CloseReason::Failed(failure), now);
                }
                Event::Releasable(id) => {
                    let session = self.session_of(id);
                    assert!(
                        session.record.ended.is_some() && session.quiet_at <= now,
                        "no timewait"
                    );
                    session.is_releasable = true;
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn view(self, plan: &Plan, mut nic: Device) -> (View, Vec<Call>) {
        let Self { own: Resources { cq, listener, spare, .. }, sessions } = self;
        let open = sessions.iter().filter(|it| it.token.is_some() && it.record.ended.is_none());
        let peers: Vec<_> = open.filter_map(|it| it.record.settings?.terms.peer_qpn).collect();
        assert!(!matches!(peers[..], [one, other] if one == other), "a stale connection lives on");

        let holds_nothing = sessions.iter().all(|session| session.token.is_none());
        let is_empty = inspect::is_cm_empty(&nic);
        let attempt = sessions.len() as u8 + 1;
        let may_connect = holds_nothing || plan.may.contains(&May::Overlap);
        let calls = [
            (Call::Connect { attempt }, may_connect && attempt <= plan.attempts),
            (Call::Incoming, listener.as_ref().and_then(|port| nic.incoming(port)).is_some()),
            (Call::Unlisten, plan.may.contains(&May::Unlisten) && listener.is_some()),
            (Call::Restart, plan.may.contains(&May::Restart) && inspect::rng(&mut nic).boot == 0),
        ];
        let calls = calls.into_iter().filter_map(|(call, is_possible)| is_possible.then_some(call));
        let on_sessions = sessions.iter().enumerate().flat_map(|(index, it)| it.calls(index, plan));
        let calls = calls.chain(on_sessions).collect();

        spare.into_iter().for_each(|qp| nic.discard(qp).unwrap());
        // That is refused while any queue pair is left, and one is left while it has any request.
        let is_settled = holds_nothing
            && is_empty
            && nic.destroy_cq(cq).is_ok()
            && sessions.iter().all(|session| session.lent == [false; 2]);
        let records = sessions.into_iter().map(|session| session.record).collect();
        (View { records, is_settled }, calls)
    }
}
