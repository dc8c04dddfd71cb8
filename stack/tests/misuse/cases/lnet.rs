// An LNet peer is used only while up, and a request is answered once, in kind.

use keyway::lnet::{self, Errno, Get, Lnet, Peer, Put};
use keyway::storage::Storage;

fn put_before_up<S: Storage>(node: &mut Lnet<S>, pending: Peer<Pending>, buffer: S::Buf) {
    if let lnet::Step::Up(peer) = node.advance(pending) { node.put(&peer, any::<Put>(), buffer); } //~ legal
    node.put(&pending, any::<Put>(), buffer); //~ E0308 mismatched types
}

fn get_before_up<S: Storage>(node: &mut Lnet<S>, pending: Peer<Pending>, buffer: S::Buf) {
    node.close(pending); //~ legal
    node.get(&pending, any(), buffer); //~ E0308 mismatched types
}

fn advance_once_up<S: Storage>(node: &mut Lnet<S>, peer: Peer<Up>) {
    node.close(peer); //~ legal
    node.advance(peer); //~ E0308 mismatched types
}

fn down_ignored<S: Storage>(node: &mut Lnet<S>, pending: Peer<Pending>) {
    use lnet::Step::*;
    match node.advance(pending) { Wait(_) | Up(_) | Down(_) => {} } //~ legal
    match node.advance(pending) { Wait(_) | Up(_) => {} } //~ E0004 Down(_)` not covered
}

fn get_after_close<S: Storage>(node: &mut Lnet<S>, peer: Peer<Up>, buffer: S::Buf) {
    node.get(&peer, any(), buffer); //~ legal
    node.close(peer);
    node.get(&peer, any(), buffer); //~ E0382 moved value: `peer`
}

fn answered_twice<S: Storage>(node: &mut Lnet<S>, request: lnet::Request<Put>, sink: S::Buf) {
    node.accept(request, sink);
    node.refuse(any::<lnet::Request<Put>>(), Errno::IO); //~ legal
    node.refuse(request, Errno::IO); //~ E0382 use of moved value: `request`
}

fn copied_request(request: lnet::Request<Get>) {
    request.address().clone(); //~ legal
    request.clone(); //~ E0599 no method named `clone`
}

fn get_accepted<S: Storage>(node: &mut Lnet<S>, request: lnet::Request<Get>, buffer: S::Buf) {
    node.reply(request, buffer); //~ legal
    node.accept(request, buffer); //~ E0308 mismatched types
}

fn put_replied_to<S: Storage>(node: &mut Lnet<S>, request: lnet::Request<Put>, buffer: S::Buf) {
    node.accept(request, buffer); //~ legal
    node.reply(request, buffer); //~ E0308 mismatched types
}

fn touched_in_flight<S: Storage>(node: &mut Lnet<S>, peer: Peer<Up>, sink: S::Buf) {
    sink.len(); //~ legal
    node.get(&peer, any(), sink);
    sink.len(); //~ E0382 moved value: `sink`
}

fn descriptor_edited(mut descriptor: keyway::wire::lnet::Descriptor) {
    descriptor.size(); //~ legal
    descriptor.size = 0; //~ E0616 is private
}
