//! Stale connections: those whose peer has put its queue pair into a new one, as after a restart.
//!
//! A REQ proves nothing, since anyone can forge its source and guess its QPN. So it waits at its
//! listener, unseen, while the old connection's peer is probed. Only that peer can answer a probe,
//! as the answer must name this side's QPN or connection ID.
//!
//! | | Probe | The peer is alive | It has restarted |
//! |---|---|---|---|
//! | RC | an empty WRITE with a PSN that was acknowledged already | an ACK, as for any duplicate | silence |
//! | UC | a DREQ with the right IDs and the wrong QPN | silence: the CM drops it | a DREP, as for any unknown connection |

use super::Cm;
use super::connection::Connection;
use super::directory::Key;
use super::parameters::RemoteEnd;
use super::state::Stage;
use super::transitions::Input;
use crate::Qpn;
use crate::backend::Service;
use crate::roce::transports::Transports;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::cm::RejectReason;
use crate::wire::roce::Gid;

/// A queue pair of some peer's.
pub(super) type PeerQp = (Gid, Qpn);

impl Connection {
    pub(super) fn is_probed_by_dreq(&self) -> bool {
        cfg!(feature = "unreliable") && self.service == Service::Uc
    }
}

impl<S: Storage> Cm<S> {
    /// The first connection with the peer's queue pair, ended or not, that `is_wanted`.
    pub(super) fn with_peer_qp(
        &self,
        (peer, qpn): PeerQp,
        is_wanted: impl Fn(&Connection, &RemoteEnd) -> bool,
    ) -> Option<Ix> {
        self.directory.candidates(Key::Qp(peer, qpn)).find(|&ix| {
            self.connections.row(ix).filter(|it| it.peer == peer).is_some_and(|connection| {
                let remote = connection.state.remote();
                remote.is_some_and(|remote| remote.qpn == qpn && is_wanted(connection, remote))
            })
        })
    }

    /// The connection with the peer's queue pair that is established, or the one that is being set
    /// up. There is at most one of each.
    #[inline(never)]
    pub(super) fn rival(&self, peer_qp: PeerQp, stage: Stage) -> Option<Ix> {
        self.with_peer_qp(peer_qp, |it, _| it.state.stage() == stage && !it.is_lookup())
    }

    /// Gives `input` to the connection that [`rival`](Self::rival) finds, and says whether there was one.
    fn tell_rival(
        &mut self,
        peer_qp: PeerQp,
        stage: Stage,
        input: &Input<'_>,
        transports: &mut Transports<S>,
    ) -> bool {
        // A connection that is already probing ignores a second challenge.
        self.rival(peer_qp, stage).map(|ix| self.apply(ix, input, transports)).is_some()
    }

    /// Takes note of a new REQ from the peer's queue pair.
    ///
    /// A connection that is still being set up has carried no data, so it just ends, and the REQ is
    /// rejected as Linux would. An established one starts to probe.
    pub(super) fn challenge(
        &mut self,
        peer_qp: PeerQp,
        transports: &mut Transports<S>,
    ) -> Result<(), RejectReason> {
        if self.tell_rival(peer_qp, Stage::SettingUp, &Input::Superseded, transports) {
            return Err(RejectReason::STALE);
        }
        self.tell_rival(peer_qp, Stage::Established, &Input::Challenged, transports);
        Ok(())
    }

    /// Ends the connections that the peer's queue pair is still in, to make way for its REP.
    ///
    /// That needs no probe, as a REP names an ID that only the peer was told. Linux also rejects the
    /// REP, which fails the peer's accept and gains nothing once the old queue pair is silent.
    pub(super) fn supersede(&mut self, peer_qp: PeerQp, transports: &mut Transports<S>) {
        self.tell_rival(peer_qp, Stage::SettingUp, &Input::Superseded, transports);
        self.tell_rival(peer_qp, Stage::Established, &Input::Superseded, transports);
    }

    /// Keeps connection `ix`, if it is probing its peer, and rejects the request that waits for it.
    pub(super) fn note_alive(&mut self, ix: Ix, transports: &mut Transports<S>) {
        if self.apply(ix, &Input::Alive, transports).is_ok()
            && let Some(connection) = self.connections.row(ix)
            && let Some(remote) = connection.state.remote()
        {
            let rejection = Input::Answer(Err(RejectReason::STALE), &[]);
            let peer_qp = (connection.peer, remote.qpn);
            self.tell_rival(peer_qp, Stage::SettingUp, &rejection, transports);
        }
    }
}
