//! `keyway lnet serve`. Each client has at most one file on its way in, and one on its way out.

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use keyway::lnet::{Address, Call, Done, Errno, Event, Get, Nid, Put, Reason, Request};
use keyway::{CloseReason, Refused};
use keyway_platform::{Buf, Host};
use serde_json::json;

use super::node::{Node, TICK};
use super::store::{Download, Store, Upload};
use super::{BLOCKS, FILES, Server, block};
use crate::command::backend::Program;
use crate::command::device::Device;
use crate::command::endpoint::Endpoint;
use crate::command::{Options, interrupt};

pub(super) const MAX_CLIENTS: usize = 16;

pub(super) struct Serve<'a> {
    pub(super) options: &'a Options,
    pub(super) server: &'a Server,
    pub(super) store: Store,
}

impl Program for Serve<'_> {
    fn run<H: Device>(self, endpoint: &mut Endpoint<H>) -> Result<()> {
        let Self { options, server, store } = self;
        let mut node = Node::new(endpoint, server.config_at(server.address), MAX_CLIENTS)?;
        let port = node.lnet.listen(node.endpoint.nic(), server.port);
        let port = port.with_context(|| format!("cannot listen on {}", server.socket()))?;
        eprintln!("listening on {}", SocketAddrV4::new(server.address, port));

        let mut service = Service { options, node, store, clients: HashMap::new(), syncs: vec![] };
        let result = service.run();
        let result = service.node.hang_up(result);
        service.syncs.into_iter().for_each(|(_, sync)| drop(sync.join()));
        interrupt::as_the_end(result)
    }
}

#[derive(Default)]
struct Client {
    upload: Option<Upload>,
    /// It waits for the upload's last blocks.
    commit: Option<Request<Put>>,
    download: Option<Download>,
}

/// A commit. It has a thread of its own, because a software engine must not wait for a disk.
type Sync = JoinHandle<Result<(u64, u64), Errno>>;

struct Service<'a, H: Host> {
    options: &'a Options,
    node: Node<'a, H>,
    store: Store,
    clients: HashMap<Nid, Client>,
    syncs: Vec<(Request<Put>, Sync)>,
}

impl<H: Host> Service<'_, H> {
    fn run(&mut self) -> Result<()> {
        loop {
            while let Some(index) = self.syncs.iter().position(|(_, sync)| sync.is_finished()) {
                let (request, sync) = self.syncs.swap_remove(index);
                self.committed(request, sync.join().unwrap_or(Err(Errno::IO)))?;
            }
            while let Some(event) = self.node.poll() {
                match event {
                    Event::Put(request) => self.put(request)?,
                    Event::Get(request) => self.get(request)?,
                    Event::Done(done) => self.done(done),
                    Event::Down(nid, reason) => self.gone(nid, reason),
                    _ => {}
                }
            }
            self.node.wait(if self.syncs.is_empty() { Duration::MAX } else { TICK })?;
        }
    }

    fn put(&mut self, request: Request<Put>) -> Result<()> {
        let (peer, Address { portal, offset, .. }) = (request.peer(), request.address());
        let size = request.size();
        match (portal, self.upload_for(&request)) {
            (_, Err(errno)) => self.node.lnet.refuse(request, errno),
            (BLOCKS, Ok(upload)) => match upload.admit(offset, size) {
                Ok(()) => {
                    let sink = self.node.buffer(size)?;
                    self.node.lnet.accept(request, sink).map_err(Refused::give_up)?;
                }
                Err(errno) => self.node.lnet.refuse(request, errno),
            },
            (_, Ok(_)) => {
                self.clients.entry(peer).or_default().commit = Some(request);
                self.commit_if_quiet(peer);
            }
        }
        Ok(())
    }

    /// The file that a PUT is about, which is new if this is its first.
    fn upload_for(&mut self, request: &Request<Put>) -> Result<&mut Upload, Errno> {
        let (Address { portal, match_bits, offset }, size) =
            (request.address(), request.user_data());
        let is_first = match portal {
            BLOCKS => offset == 0,
            FILES => size == 0,
            _ => return Err(Errno::NO_MATCH),
        };
        let client = self.clients.entry(request.peer()).or_default();
        let is_busy = client.upload.as_ref().is_some_and(|upload| !upload.is_quiet());
        if client.commit.is_some() || is_first && is_busy {
            return Err(Errno::INVALID);
        } else if is_first {
            client.upload = Some(self.store.create(match_bits, size)?);
        }
        let upload = client.upload.as_mut();
        upload
            .filter(|upload| (upload.name, upload.size) == (match_bits, size))
            .ok_or(Errno::INVALID)
    }

    fn commit_if_quiet(&mut self, peer: Nid) {
        if let Some(Client { upload, commit: commit @ Some(_), .. }) = self.clients.get_mut(&peer)
            && let Some(upload) = upload.take_if(|upload| upload.is_quiet())
            && let Some(request) = commit.take()
        {
            self.syncs.push((request, thread::spawn(|| upload.commit())));
        }
    }

    fn committed(&mut self, request: Request<Put>, file: Result<(u64, u64), Errno>) -> Result<()> {
        let peer = request.peer();
        let (name, size) = match file {
            Ok(file) => file,
            Err(errno) => {
                self.node.lnet.refuse(request, errno);
                return Ok(());
            }
        };
        let nothing = self.node.buffer(0)?;
        if self.node.lnet.accept(request, nothing).is_err() {
            eprintln!("{peer}: gone before it could be told that {name} is stored");
        }
        self.options.report(
            format_args!("stored {name}: {size} bytes from {peer}"),
            json!({ "match": name, "bytes": size, "peer": peer.to_string() }),
        )
    }

    fn get(&mut self, request: Request<Get>) -> Result<()> {
        let Address { portal, match_bits, offset } = request.address();
        let download = &mut self.clients.entry(request.peer()).or_default().download;
        let source = match (portal, &mut *download) {
            (FILES, _) => match self.store.open(match_bits) {
                Ok(opened) => Ok(self
                    .node
                    .endpoint
                    .buffer_with(&download.insert(opened).size.to_le_bytes())?),
                Err(errno) => Err(errno),
            },
            (BLOCKS, Some(file)) if file.name == match_bits => {
                let (at, len) = block(file.size, offset).unwrap_or_default();
                let mut buffer = self.node.buffer(len)?;
                file.read(at, &mut buffer).map(|()| buffer)
            }
            _ => Err(Errno::NO_MATCH),
        };
        match source {
            Ok(source) => self.node.lnet.reply(request, source).map_err(Refused::give_up)?,
            Err(errno) => self.node.lnet.refuse(request, errno),
        }
        Ok(())
    }

    fn done(&mut self, Done { peer, call, address, result, buffer, .. }: Done<Buf<H>>) {
        if (call, address.portal) == (Call::Accept, BLOCKS)
            && let Some(Client { upload: Some(upload), .. }) = self.clients.get_mut(&peer)
        {
            upload.land(address.offset, &buffer[..result.unwrap_or(0)]);
            self.commit_if_quiet(peer);
        }
        self.node.recycle(buffer);
    }

    fn gone(&mut self, peer: Nid, reason: Reason) {
        let Client { upload, download, .. } = self.clients.remove(&peer).unwrap_or_default();
        // Over TCP, a client that is killed can look like one that said goodbye.
        match (upload, download.filter(Download::is_unfinished)) {
            (Some(upload), _) => eprintln!("{peer}: {} is not stored: {reason}", upload.name),
            (_, Some(file)) => eprintln!("{peer}: {} was not all fetched: {reason}", file.name),
            _ if reason == Reason::Closed(CloseReason::Peer) => {}
            _ => eprintln!("{peer}: {reason}"),
        }
    }
}
