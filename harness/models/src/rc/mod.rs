//! RC's requester and responder: what must hold, what must be reached, and in which models.

mod app;
mod script;

use stateright::Property;

use super::network::{Bounds, Delay, Network, State};
use super::node::Link;
use app::{FIRST_PSN, Plan, Player, Setup};
use keyway::wire::roce::{Header, Nak, Operation, Syndrome};
use keyway::{Failure, Psn};
use script::Message::{self, FetchAdd, Read, Send, Trespass, Write, WriteImmediate};
use script::Script;

type Claim = Property<Network<Player>>;

/// Whether the side with this plan may fail with `failure` in this state.
fn has_cause(failure: Failure, plan: &Plan, state: &State<Player>) -> bool {
    let Plan { side, setup, ours, theirs } = plan;
    match failure {
        Failure::RetryExceeded if setup.bounds.delay == Delay::Free => true,
        // A responder that has failed is silent, so it repairs no loss.
        Failure::RetryExceeded if ours.messages.contains(&Trespass) => state.faults > 0,
        // An early timeout can cost two: responses still in flight then show an old gap anew.
        Failure::RetryExceeded => state.faults + state.early_ticks > setup.retries,
        // The first RNR NAK takes no fault, and each further one takes at least one.
        Failure::RnrRetryExceeded => state.faults >= setup.rnr_retries,
        Failure::RemoteAccess => ours.messages[state.views()[*side].succeeded] == Trespass,
        Failure::AccessViolation => theirs.messages.contains(&Trespass),
        _ => false,
    }
}

fn safety() -> [Claim; 4] {
    [
        Claim::always("a request succeeds only once it has been executed", |network, state| {
            let views = state.views();
            (0..2).all(|side| {
                let executed = network.plans[side].ours.messages_within(views[1 - side].executed);
                views[side].succeeded <= executed
            })
        }),
        Claim::always("every request completes in the end", |network, state| {
            let mut sides = state.views().into_iter().zip(&network.plans);
            !state.is_at_rest()
                || sides
                    .all(|(view, plan)| view.succeeded + view.failed == plan.ours.messages.len())
        }),
        Claim::always("nothing fails while the faults are within the retries", |network, state| {
            let mut sides = state.views().into_iter().zip(&network.plans);
            sides.all(|(view, plan)| view.fault.is_none_or(|it| has_cause(it, plan, state)))
        }),
        Claim::always("nothing is executed after a refused request", |network, state| {
            let script = &network.plans[0].ours;
            let refused = script.messages.iter().position(|&message| message == Trespass);
            refused.is_none_or(|index| state.views()[1].executed <= script.psns[index].start)
        }),
    ]
}

fn is_in_flight(state: &State<Player>, is_wanted: impl Fn(Header) -> bool) -> bool {
    state.packets().any(|packet| is_wanted(packet.header()))
}

fn syndrome(header: Header) -> Option<Syndrome> {
    if let Operation::Ack(aeth) = header.operation { aeth.syndrome() } else { None }
}

/// Whether the responder of side 1 has executed this PSN.
fn is_executed(state: &State<Player>, psn: Psn) -> bool {
    (psn.since(FIRST_PSN) as usize) < state.views()[1].executed
}

fn all_succeeds() -> Claim {
    Claim::sometimes("all succeeds in spite of the most faults", |network, state| {
        state.is_at_rest()
            && state.faults == network.bounds.faults
            && state.views().iter().all(|view| view.fault.is_none())
    })
}

fn window_fills() -> Claim {
    Claim::sometimes("the window fills", |network, state| {
        state.views()[0].in_flight == u32::from(network.plans[0].setup.window)
    })
}

fn nak_at_the_wrap() -> Claim {
    Claim::sometimes("a sequence NAK asks for the last PSN before the wrap", |_, state| {
        is_in_flight(state, |header| {
            syndrome(header) == Some(Syndrome::Nak(Nak::Sequence)) && header.psn.plus(1).get() == 0
        })
    })
}

fn atomic_repeats() -> Claim {
    Claim::sometimes("an atomic is sent again after it was executed", |_, state| {
        is_in_flight(state, |header| {
            matches!(header.operation, Operation::Atomic { .. }) && is_executed(state, header.psn)
        })
    })
}

fn read_resumes() -> Claim {
    Claim::sometimes("a READ resumes within a part", |_, state| {
        is_in_flight(
            state,
            |header| matches!(header.operation, Operation::Read(from) if from.address.get() % 512 == 256),
        )
    })
}

fn retries_run_out() -> Claim {
    Claim::sometimes("the retries run out on a request that was executed", |network, state| {
        let [ours, theirs] = state.views();
        ours.failure == Some(Failure::RetryExceeded)
            && network.plans[0].ours.messages_within(theirs.executed) > ours.succeeded
    })
}

fn check(setup: Setup, scripts: [&'static [Message]; 2], claims: impl IntoIterator<Item = Claim>) {
    let plans = [0, 1].map(|side| Plan {
        side,
        setup,
        ours: Script::new(scripts[side]),
        theirs: Script::new(scripts[1 - side]),
    });
    super::check(Network::new(setup.bounds, plans, safety().into_iter().chain(claims)));
}

/// Just enough retries for the most faults.
const fn enough(bounds: Bounds, window: u16, depth: u16) -> Setup {
    let (retries, rnr_retries) = (bounds.faults, bounds.faults + 1);
    Setup { bounds, window, depth, retries, rnr_retries, posts_late: false }
}

#[test]
fn every_kind_of_message_gets_through() {
    let setup = enough(Bounds::new(2, Delay::Fault, Link::Prompt), 4, 2);
    let script = &[Send(3), Write(2), FetchAdd, Read(2), Send(1)];
    let claims =
        [all_succeeds(), window_fills(), nak_at_the_wrap(), atomic_repeats(), read_resumes()];
    check(setup, [script, &[]], claims);
}

#[test]
fn reads_in_parts_and_atomics_outnumber_the_responders_memory() {
    let setup = enough(Bounds::new(3, Delay::Fault, Link::Prompt), 4, 2);
    let script = &[FetchAdd, FetchAdd, Read(3), Write(1)];
    let claims = [all_succeeds(), nak_at_the_wrap(), atomic_repeats(), read_resumes()];
    check(setup, [script, &[]], claims);
}

#[test]
fn packets_pile_up_before_the_link_runs() {
    let setup = enough(Bounds::new(1, Delay::Fault, Link::Lazy), 4, 2);
    let script = &[Write(2), FetchAdd, Read(2), Send(1)];
    let claims = [all_succeeds(), window_fills(), atomic_repeats(), read_resumes()];
    check(setup, [script, &[]], claims);
}

#[test]
fn both_sides_send_at_once() {
    let bounds = Bounds::new(2, Delay::Fault, Link::Prompt);
    let scripts: [&[_]; 2] = [&[Send(2), FetchAdd], &[Write(1), Read(2)]];
    check(enough(bounds, 2, 1), scripts, [all_succeeds(), window_fills(), atomic_repeats()]);
}

#[test]
fn receives_and_requests_are_posted_late() {
    let claims = [
        all_succeeds(),
        Claim::sometimes("the last packet of a WRITE finds no receive", |_, state| {
            is_in_flight(state, |header| {
                matches!(syndrome(header), Some(Syndrome::ReceiverNotReady(_)))
                    && header.psn == FIRST_PSN.plus(3)
            })
        }),
        Claim::sometimes("the RNR retries run out", |_, state| {
            state.views()[0].failure == Some(Failure::RnrRetryExceeded)
        }),
    ];
    let bounds = Bounds::new(2, Delay::Fault, Link::Prompt);
    let setup = Setup { rnr_retries: bounds.faults, posts_late: true, ..enough(bounds, 3, 1) };
    check(setup, [&[Send(2), WriteImmediate(2)], &[]], claims);
}

#[test]
fn packets_and_timers_come_in_any_order() {
    let bounds = Bounds::new(1, Delay::Free, Link::Prompt);
    let setup = Setup { retries: 1, ..enough(bounds, 2, 1) };
    check(
        setup,
        [&[Send(2), FetchAdd], &[]],
        [all_succeeds(), retries_run_out(), atomic_repeats()],
    );
}

#[test]
fn a_refused_request_ends_the_connection() {
    let claims = [
        retries_run_out(),
        Claim::sometimes("the refusal is reported at both ends", |_, state| {
            state.views().map(|view| view.fault)
                == [Some(Failure::RemoteAccess), Some(Failure::AccessViolation)]
        }),
    ];
    let setup = enough(Bounds::new(2, Delay::Fault, Link::Lazy), 4, 1);
    check(setup, [&[Read(2), Trespass, Send(1)], &[]], claims);
}
