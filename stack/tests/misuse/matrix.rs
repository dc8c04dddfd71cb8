//! Every call in every state on every transport, against the table of what is legal.

const TRANSPORTS: &str = "Rc Uc Ud";
const QP_STATES: &str = "Reset Init Rtr Rts Sqd Failed";
const CONN_STATES: &str = "Pending Up Down";

const WRONG_TYPE: &str = "E0308 mismatched types";
const NOT_CONNECTED: &str = "E0277 has no connection";
const NOT_CARRIED: &str = "E0277 transport cannot carry";
const NOT_TAKEN: &str = "E0277 cannot take";
const FIXED: &str = "E0277 cannot be changed";

/// A call on `it`; the transports that it is legal on, and the error on others; the same for states.
struct Rule(&'static str, (&'static str, &'static str), (&'static str, &'static str));

const ANY: (&str, &str) = (TRANSPORTS, "");
const SENDING: (&str, &str) = ("Rts Sqd", NOT_TAKEN);

#[rustfmt::skip]
const QP_RULES: &[Rule] = &[
    Rule("nic.init(it, any())", ANY, ("Reset", WRONG_TYPE)),
    Rule("nic.rtr(it, any())", ANY, ("Init", WRONG_TYPE)),
    Rule("nic.rts(it, any())", ANY, ("Rtr", WRONG_TYPE)),
    Rule("nic.drain(it)", ANY, ("Rts", WRONG_TYPE)),
    Rule("nic.resume(it)", ANY, ("Sqd", WRONG_TYPE)),
    Rule("nic.fail(it)", ANY, ("Init Rtr Rts Sqd", "E0277 cannot be failed")),
    Rule("nic.reset(it)", ANY, ("Failed", WRONG_TYPE)),
    Rule("nic.destroy_qp(it)", ANY, ("Reset Failed", "E0277 cannot be destroyed")),
    Rule("nic.discard(it)", ANY, (QP_STATES, "")),
    Rule("nic.connect(it, any(), any())", ("Rc Uc", NOT_CONNECTED), ("Init", WRONG_TYPE)),
    Rule("nic.accept(any(), it, any())", ("Rc Uc", NOT_CONNECTED), ("Init", WRONG_TYPE)),
    Rule("nic.answer(any(), &it, any())", ("Ud", WRONG_TYPE), ("Rtr Rts Sqd", "E0277 does not receive")),
    Rule("nic.grant_window(&it, any(), any())", ("Rc", WRONG_TYPE), ("Rts", WRONG_TYPE)),

    Rule("nic.post(&it, any::<Work<op::Recv, _>>())", ANY, ("Init Rtr Rts Sqd", NOT_TAKEN)),
    Rule("nic.post(&it, any::<Work<op::Send, _>>())", ("Rc Uc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::Write, _>>())", ("Rc Uc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::Read, _>>())", ("Rc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::Atomic, _>>())", ("Rc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::SendInvalidate, _>>())", ("Rc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::Invalidate, _>>())", ("Rc", NOT_CARRIED), SENDING),
    Rule("nic.post(&it, any::<Work<op::Datagram, _>>())", ("Ud", NOT_CARRIED), SENDING),

    Rule("nic.modify(&it, any::<Access>())", ("Rc Uc", FIXED), ("Init Rts Sqd", FIXED)),
    Rule("nic.modify(&it, any::<QKey>())", ("Ud", FIXED), ("Init Rts Sqd", FIXED)),
    Rule("nic.modify(&it, any::<RnrDelay>())", ("Rc", FIXED), ("Rts Sqd", FIXED)),
    Rule("nic.modify(&it, any::<Marking>())", ("Rc Uc", FIXED), ("Sqd", FIXED)),
    Rule("nic.modify(&it, any::<Recovery>())", ("Rc", FIXED), ("Sqd", FIXED)),
    Rule("nic.modify(&it, any::<Depths>())", ("Rc", FIXED), ("Sqd", FIXED)),
];

#[rustfmt::skip]
const CONN_RULES: &[Rule] = &[
    Rule("nic.advance(it)", ANY, ("Pending", WRONG_TYPE)),
    Rule("nic.terms(&it)", ANY, ("Up", WRONG_TYPE)),
    Rule("nic.close(it)", ANY, ("Pending Up", "E0277 cannot be closed")),
    Rule("nic.disconnect_status(&it)", ANY, ("Down", WRONG_TYPE)),
    Rule("nic.release(it)", ANY, ("Down", WRONG_TYPE)),
    Rule("nic.discard(it)", ANY, (CONN_STATES, "")),
    Rule("it.reason()", ANY, ("Down", "E0599 no method named `reason`")),
    Rule("nic.post(it.qp(), any::<Work<op::Recv, _>>())", ANY, ("Pending Up", NOT_TAKEN)),
    Rule("nic.post(it.qp(), any::<Work<op::Send, _>>())", ANY, ("Up", NOT_TAKEN)),
];

/// The whole matrix as one case, a function a line.
pub(crate) fn case() -> String {
    let mut lines = Vec::new();
    let mut add = |rules: &[Rule], token: String, transport, state| {
        for Rule(call, (transports, wrong_transport), (states, wrong_state)) in rules {
            let is_in = |list: &str, name| list.split(' ').any(|listed| listed == name);
            let mark = match (is_in(transports, transport), is_in(states, state)) {
                (true, true) => "legal",
                (false, true) => wrong_transport,
                (true, false) => wrong_state,
                // The compiler may stop at either fault, and each is pinned alone.
                (false, false) => continue,
            };
            let name = lines.len();
            lines.push(format!(
                "fn f{name}<B: InfiniBand>(nic: &mut Nic<B>, it: {token}) {{ {call}; }} //~ {mark}"
            ));
        }
    };
    for transport in TRANSPORTS.split(' ') {
        for state in QP_STATES.split(' ') {
            add(QP_RULES, format!("Qp<{transport}, {state}>"), transport, state);
        }
    }
    for transport in ["Rc", "Uc"] {
        for state in CONN_STATES.split(' ') {
            add(CONN_RULES, format!("Conn<{state}, {transport}>"), transport, state);
        }
    }
    lines.join("\n")
}
