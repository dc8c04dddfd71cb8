//! The connection manager: what must hold, what must be reached, and in which models.

mod app;

use stateright::Property;

use super::network::{Bounds, Delay, Network, State};
use super::node::Link;
use app::May::{
    Abandon, Close, Discard, Hear, Overlap, Overreach, Reject, Restart, Talk, Unlisten,
};
use app::{Connector, MTU, May, Plan, Record, Settings};
use keyway::wire::cm::Message;
use keyway::{CloseReason, RejectReason};

type Claim = Property<Network<Connector>>;

fn records(state: &State<Connector>) -> [&[Record]; 2] {
    state.views().map(|view| &view.records[..])
}

/// Whether `other` is the far end of `one`.
fn faces(one: &Settings, other: &Settings) -> bool {
    let (ours, theirs) = (one.terms, other.terms);
    (ours.peer_qpn, one.send_psn, ours.peer) == (Some(other.qpn), other.receive_psn, theirs.local)
        && (ours.mtu, ours.recovery) == (theirs.mtu, theirs.recovery)
        && ours.depths.map(|depths| depths.local_initiator_depth)
            == theirs.depths.map(|depths| depths.local_responder_resources)
}

fn agree(one: &Record, other: &Record) -> bool {
    let settings = one.settings.zip(other.settings);
    one.attempt == other.attempt && settings.is_some_and(|(a, b)| faces(&a, &b) && faces(&b, &a))
}

fn established(records: &[Record]) -> impl Iterator<Item = &Record> {
    records.iter().filter(|record| record.was_established)
}

fn safety() -> [Claim; 4] {
    [
        Claim::always("a client comes up only on what a server accepted with", |_, state| {
            let [client, server] = records(state);
            established(client).all(|ours| server.iter().any(|theirs| agree(ours, theirs)))
        }),
        Claim::always("a server comes up only after its client, and agrees", |_, state| {
            let [client, server] = records(state);
            established(server).all(|ours| established(client).any(|theirs| agree(ours, theirs)))
        }),
        Claim::always("an attempt makes at most one connection", |_, state| {
            let server = records(state)[1];
            let made_by = |attempt| established(server).filter(move |it| it.attempt == attempt);
            established(server).all(|record| made_by(record.attempt).count() == 1)
        }),
        Claim::always("every run ends with empty tables and every buffer back", |_, state| {
            !state.is_at_rest() || state.views().iter().all(|view| view.is_settled)
        }),
    ]
}

fn success() -> Claim {
    Claim::always("faults within the retries are overcome", |network, state| {
        let has_succeeded = |side: usize| {
            let (record, may) = (&records(state)[side][0], network.plans[side].may);
            let talks = may.contains(&Talk);
            // The two clocks are unrelated, so a side whose last RTU or ACK was lost may give up
            // before a lost DREQ is sent again.
            let may_give_up = !record.was_established || talks && !record.has_sent;
            // A close must not overtake the last ACK.
            let has_sent_all = record.has_sent == talks || state.faults > 0;
            record.has_received == may.contains(&Hear)
                && has_sent_all
                && match record.ended {
                    Some(CloseReason::Local) => may.contains(&Close) && record.was_established,
                    Some(CloseReason::Peer) => true,
                    _ => !may.contains(&Close) && may_give_up && state.faults > 1,
                }
        };
        !state.is_at_rest() || has_succeeded(0) && has_succeeded(1)
    })
}

fn has_ended(records: &[Record], reason: CloseReason) -> bool {
    records.iter().any(|record| record.ended == Some(reason))
}

fn was_rejected(records: &[Record], reason: RejectReason) -> bool {
    has_ended(records, CloseReason::Rejected { reason, depths: None })
}

fn count_in_flight(state: &State<Connector>, is_wanted: fn(&Message<'_>) -> bool) -> usize {
    state.packets().filter_map(|packet| packet.cm_message()).filter(is_wanted).count()
}

fn both_come_up() -> Claim {
    Claim::sometimes("both come up, and settle", |_, state| {
        state.is_at_rest() && records(state).iter().all(|records| established(records).count() > 0)
    })
}

fn check(
    bounds: Bounds,
    (attempts, retries): (u8, u8),
    [client, server]: [&'static [May]; 2],
    claims: impl IntoIterator<Item = Claim>,
) {
    let plans = [
        Plan { side: 0, attempts, retries, may: client },
        Plan { side: 1, attempts: 0, retries, may: server },
    ];
    let claims = safety().into_iter().chain([both_come_up()]).chain(claims);
    super::check(Network::new(bounds, plans, claims));
}

fn endings() -> [Claim; 7] {
    [
        Claim::sometimes("the server rejects", |_, state| {
            was_rejected(records(state)[0], RejectReason::APPLICATION)
        }),
        Claim::sometimes("the client gives up on an accepted request", |_, state| {
            was_rejected(records(state)[1], RejectReason::TIMEOUT)
        }),
        Claim::sometimes("the client runs out of retries", |_, state| {
            has_ended(records(state)[0], CloseReason::Unreachable)
        }),
        Claim::sometimes("the server runs out of retries", |_, state| {
            has_ended(records(state)[1], CloseReason::Unreachable)
        }),
        Claim::sometimes("the server asks for time", |_, state| {
            count_in_flight(state, |message| matches!(message, Message::Mra(_))) > 0
        }),
        Claim::sometimes("goodbyes cross", |_, state| {
            records(state).iter().all(|records| has_ended(records, CloseReason::Local))
                && count_in_flight(state, |message| matches!(message, Message::Dreq(_))) > 1
        }),
        Claim::sometimes(
            "a late request surfaces again, after the first has come up",
            |_, state| matches!(records(state)[1], [first, _] if first.was_established),
        ),
    ]
}

#[test]
fn either_side_ends_it_at_any_time() {
    let may: [&[_]; 2] = [&[Close, Abandon], &[Close, Abandon, Reject]];
    check(Bounds::new(3, Delay::Fault, Link::Prompt), (1, 1), may, endings());
}

#[test]
fn packets_and_timers_come_in_any_order() {
    let may: [&[_]; 2] = [&[Close, Abandon], &[Close, Abandon, Reject]];
    check(Bounds::new(1, Delay::Free, Link::Prompt), (1, 0), may, endings());
}

#[test]
fn calls_and_packets_pile_up_before_the_link_runs() {
    let claims = [Claim::sometimes("the listener goes first", |_, state| {
        was_rejected(records(state)[0], RejectReason::NO_LISTENER)
    })];
    let may: [&[_]; 2] = [&[Close, Abandon, Discard], &[Close, Abandon, Discard, Reject, Unlisten]];
    check(Bounds::new(1, Delay::Fault, Link::Lazy), (1, 1), may, claims);
}

#[test]
fn queue_pairs_are_used_again() {
    let claims = [Claim::sometimes("both carry a message on each connection", |_, state| {
        records(state).iter().all(|records| {
            matches!(records, [first, second] if first.has_received && second.has_received
                && first.settings.map(|it| it.qpn) == second.settings.map(|it| it.qpn))
        })
    })];
    let may: [&[_]; 2] = [&[Close, Talk, Hear]; 2];
    check(Bounds::new(1, Delay::Fault, Link::Prompt), (2, 1), may, claims);
}

#[test]
fn the_client_gives_up_and_tries_again() {
    let claims = [
        Claim::sometimes("the second attempt overtakes the end of the first", |_, state| {
            const STALE: u16 = RejectReason::STALE.0;
            count_in_flight(
                state,
                |it| matches!(it, Message::Rej(rej) if rej.reason.get() == STALE),
            ) > 0
        }),
        Claim::sometimes("it then gets in with a resend", |_, state| {
            has_ended(records(state)[1], CloseReason::Stale)
                && established(records(state)[1]).any(|record| record.attempt == 2)
        }),
    ];
    let may: [&[_]; 2] = [&[Close, Abandon], &[Close, Reject]];
    check(Bounds::new(1, Delay::Fault, Link::Prompt), (2, 1), may, claims);
}

#[test]
fn the_client_restarts() {
    let claims = [Claim::sometimes("the server finds its connection stale", |_, state| {
        has_ended(records(state)[1], CloseReason::Stale)
    })];
    let may: [&[_]; 2] = [&[Close, Restart], &[Close]];
    check(Bounds::new(1, Delay::Fault, Link::Prompt), (2, 1), may, claims);
}

#[test]
fn the_server_restarts_under_two_connections() {
    let claims = [Claim::sometimes("the client finds its connection stale", |_, state| {
        has_ended(records(state)[0], CloseReason::Stale)
    })];
    let may: [&[_]; 2] = [&[Close, Overlap], &[Close, Restart]];
    check(Bounds::new(0, Delay::Fault, Link::Prompt), (2, 1), may, claims);
}

/// As many retries as there can be faults, and one side that closes when it has finished.
fn check_success(
    bounds: Bounds,
    may: [&'static [May]; 2],
    claims: impl IntoIterator<Item = Claim>,
) {
    check(bounds, (1, bounds.faults), may, claims.into_iter().chain([success()]));
}

#[test]
fn a_patient_client_lowers_its_mtu_and_closes() {
    let claims = [Claim::always("the MTU is lowered no further than it must be", |_, state| {
        let mut settings = records(state)[0].iter().filter_map(|record| record.settings);
        settings.all(|settings| settings.terms.mtu == Some(MTU))
    })];
    check_success(Bounds::new(3, Delay::Fault, Link::Prompt), [&[Close, Overreach], &[]], claims);
}

#[test]
fn a_patient_server_closes() {
    check_success(Bounds::new(3, Delay::Fault, Link::Prompt), [&[], &[Close]], []);
}

#[test]
fn patient_sides_exchange_messages() {
    let claims = [Claim::sometimes("data stands in for the RTU", |_, state| {
        matches!(records(state)[1], [only] if only.has_received && only.was_established)
            && count_in_flight(state, |message| matches!(message, Message::Rtu(_))) > 0
    })];
    check_success(
        Bounds::new(2, Delay::Fault, Link::Prompt),
        [&[Talk, Hear], &[Close, Talk, Hear]],
        claims,
    );
}

#[test]
fn a_close_follows_the_last_message_before_the_link_runs() {
    check_success(Bounds::new(2, Delay::Fault, Link::Lazy), [&[Talk], &[Close, Hear]], []);
}
