//! An application that plays its script over a queue pair connected by hand, and checks its own
//! completions and its memory after every input.

use educe::Educe;

use super::script::{MTU, Message, REGION, Script, word};
use crate::network::Bounds;
use crate::node::{ADDRESSES, App, Device, boot};
use keyway::roce::{Config, inspect};
use keyway::state::Rts;
use keyway::*;

/// The third packet has PSN zero.
pub(super) const FIRST_PSN: Psn = Psn::new(0).minus(2);

#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub(super) bounds: Bounds,
    /// In packets.
    pub(super) window: u16,
    /// READs and atomics in flight.
    pub(super) depth: u16,
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    /// Each request and each receive is posted at any time, and not all before the first packet.
    pub(super) posts_late: bool,
}

pub(super) struct Plan {
    pub(super) side: usize,
    pub(super) setup: Setup,
    pub(super) ours: Script,
    pub(super) theirs: Script,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Call {
    /// The next request; or, unless it posts late, all of them.
    Post,
    PostReceive,
}

#[derive(Debug, Default, Hash)]
pub(super) struct Progress {
    pub(super) posted: usize,
    pub(super) succeeded: usize,
    /// The error of the request after those, and how many have failed or been flushed.
    pub(super) failure: Option<Failure>,
    pub(super) failed: usize,
    receives_posted: usize,
    receives_done: usize,
    /// Why the queue pair has failed.
    pub(super) fault: Option<Failure>,
    /// How many of the peer's PSNs have been executed.
    pub(super) executed: usize,
    pub(super) in_flight: u32,
}

#[derive(Educe)]
#[educe(Hash)]
pub(super) struct Player {
    /// These are the same in every state.
    #[educe(Hash(ignore))]
    tokens: (Cq, Qp<Rc, Rts>, Grant),
    progress: Progress,
}

impl Player {
    fn post(&mut self, script: &Script, nic: &mut Device) {
        let (_, qp, grant) = &self.tokens;
        // Both sides draw the same numbers, so this is the peer's key too.
        let (index, region) = (self.progress.posted, grant.remote());
        let (data, tag) = (Box::from(&script.data[index][..]), index as u64);
        match script.messages[index] {
            Message::Send(_) => nic.post(qp, Work::send(data).tag(tag)).unwrap(),
            Message::Write(_) => nic.post(qp, Work::write(data, region).fenced().tag(tag)).unwrap(),
            Message::WriteImmediate(_) => {
                nic.post(qp, Work::write(data, region).fenced().immediate(index as u32).tag(tag))
                    .unwrap();
            }
            Message::Read(_) => nic.post(qp, Work::read(data, region).tag(tag)).unwrap(),
            Message::FetchAdd => {
                let follows_read =
                    index > 0 && matches!(script.messages[index - 1], Message::Read(_));
                let work = Work::fetch_add(region, 1).tag(tag);
                nic.post(qp, if follows_read { work.fenced() } else { work }).unwrap();
            }
            Message::Trespass => {
                nic.post(qp, Work::write(data, region.plus(REGION as u64 - 1)).tag(tag)).unwrap();
            }
        }
        self.progress.posted += 1;
    }

    fn post_receive(&mut self, nic: &mut Device) {
        let work = Work::recv(Box::from([0; REGION])).tag(self.progress.receives_posted as u64);
        nic.post(&self.tokens.1, work).unwrap();
        self.progress.receives_posted += 1;
    }
}

impl Progress {
    fn finish_request(&mut self, done: Done<Box<[u8]>>, script: &Script) {
        let index = self.succeeded + self.failed;
        assert_eq!(done.tag, index as u64, "a request completed twice or out of order");
        let (message, result, buffer) = (script.messages[index], done.result, done.into_buffer());
        assert_eq!(buffer.is_some(), message != Message::FetchAdd, "a buffer is lost");
        if self.failure.is_some() {
            assert_eq!(result, Err(Failure::Flushed));
        }
        let found = &script.memory[script.psns[index].start];
        match (result, message) {
            (Err(failure), _) => {
                self.failure.get_or_insert(failure);
                return self.failed += 1;
            }
            (Ok(_), Message::Read(_)) => {
                assert!(*buffer.unwrap() == found[..message.len()], "a READ returned wrong bytes");
            }
            (Ok(outcome), Message::FetchAdd) => assert_eq!(outcome.original, Some(word(found))),
            (Ok(_), _) => assert_ne!(message, Message::Trespass),
        }
        self.succeeded += 1;
    }

    fn finish_receive(&mut self, done: Done<Box<[u8]>>, script: &Script) {
        assert_eq!(
            done.tag, self.receives_done as u64,
            "a receive completed twice or out of order"
        );
        let index = script.receive_takers().nth(self.receives_done).unwrap();
        self.receives_done += 1;
        let (result, buffer) = (done.result, done.into_buffer().unwrap());
        let was_executed = script.psns[index].end <= self.executed;
        assert_eq!(result.is_ok(), was_executed, "{result:?} for message {index}");
        let Ok(outcome) = result else { return assert!(self.fault.is_some()) };
        assert_eq!(outcome.len, script.data[index].len());
        match script.messages[index] {
            Message::Send(_) => assert!(buffer.starts_with(&script.data[index]), "wrong bytes"),
            _ => assert_eq!(outcome.immediate, Some(index as u32)),
        }
    }
}

impl App for Player {
    type Plan = Plan;
    type Call = Call;
    type View = Progress;

    fn start(plan: &Plan) -> (Self, Device) {
        let Setup { window, depth, retries, rnr_retries, posts_late, .. } = plan.setup;
        let mut config = Config::new(ADDRESSES[plan.side], MTU);
        config.window_packets = window;
        let mut nic = boot(config, 0);
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let grant = nic.grant(&pd, plan.theirs.memory[0][..].into(), Access::ALL).unwrap();
        let qp = nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::ALL).unwrap();
        let path = Path::new(ADDRESSES[1 - plan.side], nic.qpn(&qp).unwrap(), FIRST_PSN, MTU);
        let qp = nic.rtr(qp, Responder::new(path, depth)).unwrap();
        let mut requester = Requester::new(FIRST_PSN, depth);
        requester.recovery.retries = retries;
        requester.recovery.rnr_retries = RnrRetries::Limited(rnr_retries);
        let qp = nic.rts(qp, requester).unwrap();

        let mut player = Self { tokens: (cq, qp, grant), progress: Progress::default() };
        if !posts_late {
            plan.theirs.receive_takers().for_each(|_| player.post_receive(&mut nic));
        }
        (player, nic)
    }

    fn is_optional(_: Call) -> bool {
        false
    }

    fn call(&mut self, call: Call, plan: &Plan, nic: &mut Device, _: Instant) {
        match call {
            Call::Post if plan.setup.posts_late => self.post(&plan.ours, nic),
            Call::Post => plan.ours.messages.iter().for_each(|_| self.post(&plan.ours, nic)),
            Call::PostReceive => self.post_receive(nic),
        }
    }

    fn poll(&mut self, plan: &Plan, nic: &mut Device, _: Instant) {
        let Self { tokens: (cq, qp, grant), progress } = self;
        let psns = inspect::psns(nic, inspect::handle(qp)).unwrap();
        let executed = psns.expected.since(FIRST_PSN) as usize;
        assert!(executed >= progress.executed, "the responder went back");
        progress.executed = executed;
        progress.in_flight = psns.frontier.since(psns.unacked);
        assert!(progress.in_flight <= plan.setup.window.into(), "the window is overrun");

        while let Some(event) = nic.poll_event(cq) {
            let Event::Failed(_, failure) = event else { panic!("{event:?}") };
            assert_eq!(progress.fault.replace(failure), None);
        }
        while let Some(done) = nic.poll(cq) {
            match done.kind {
                WorkKind::Recv => progress.finish_receive(done, &plan.theirs),
                _ => progress.finish_request(done, &plan.ours),
            }
        }

        let mut memory = [0; REGION];
        nic.copy_out(grant, 0, &mut memory).unwrap();
        assert!(memory == *plan.theirs.memory[executed], "wrong memory after {executed} PSNs");
        if progress.fault.is_some() {
            let Progress { posted, succeeded, failed, receives_posted, receives_done, .. } =
                *progress;
            assert_eq!(
                (posted, receives_posted),
                (succeeded + failed, receives_done),
                "not flushed"
            );
        } else {
            let whole = plan.theirs.messages_within(executed);
            let due = plan.theirs.receive_takers().filter(|&index| index < whole).count();
            assert_eq!((progress.receives_done, progress.failure), (due, None));
        }
    }

    fn view(self, plan: &Plan, _: Device) -> (Progress, Vec<Call>) {
        let progress = self.progress;
        let calls = [
            (progress.posted < plan.ours.messages.len()).then_some(Call::Post),
            (progress.receives_posted < plan.theirs.receive_takers().count())
                .then_some(Call::PostReceive),
        ];
        (progress, calls.into_iter().flatten().collect())
    }
}
