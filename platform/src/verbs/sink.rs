//! READs whose pieces cannot be given to the device as they are.
//!
//! On iWARP the sink's key goes to the peer, and a NIC places the response as it would a WRITE, so
//! the key needs the right to write remotely (Linux's core/rw.c). An arena must never have that
//! right, so each sink is registered alone, for as long as its READ lasts.
//!
//! A READ with more pieces than the device takes lands in a bounce buffer, and is copied from there.

use keyway::{Access, Error};

use super::buffer::{Buffer, Memory};
use super::domain::Domain;
use super::lent::Lent;
use super::port::Port;
use super::region::Region;
use super::sys::{Mr, ffi};
use super::table::Table;

pub(super) struct Sink {
    mr: Mr,
    bounce: Option<Memory>,
    pub(super) piece: ffi::ibv_sge,
}

/// A range of the application's memory: where it starts in `memory`, and its length.
pub(super) type Run<'a> = (&'a Memory, usize, u32);

impl Sink {
    /// The sink for a READ of `len` bytes into `runs`, unless the device takes those as they are.
    pub(super) fn new(
        port: &Port,
        domain: &Domain,
        runs: &[Run<'_>],
        len: u32,
    ) -> Result<Option<Box<Self>>, Error> {
        let register = |memory: &Memory, start: usize| {
            let remote = if port.iwarp { Access::WRITE } else { Access::NONE };
            let addr = memory.address() + start as u64;
            // Even a READ of no bytes names a sink, and no registration is empty.
            let part = (start, len.max(1) as usize);
            let mr = memory.register(&domain.pd, part, memory.address(), port.mr_flags(remote))?;
            let piece = ffi::ibv_sge { addr, length: len, lkey: mr.lkey };
            Ok::<_, Error>(Self { mr, bounce: None, piece })
        };
        let sink = match *runs {
            _ if !port.iwarp && runs.len() <= port.read_pieces() => return Ok(None),
            [(memory, start, _)] => register(memory, start)?,
            _ => {
                let bounce = Buffer::alone(0, len as usize)?.into_memory();
                let sink = register(&bounce, 0)?;
                Self { bounce: Some(bounce), ..sink }
            }
        };
        Ok(Some(Box::new(sink)))
    }

    /// Takes the key from the peer, and hands `job` its data if the READ has `succeeded`.
    /// After an error the peer may still be able to write the job's memory.
    pub(super) fn close(
        mut self,
        job: &mut Lent,
        succeeded: bool,
        regions: &mut Table<Region>,
    ) -> Result<(), Error> {
        self.mr.deregister()?;
        match self.bounce {
            // SAFETY: the buffer's only registration is gone.
            Some(bounce) if succeeded => job.scatter(&unsafe { bounce.into_buffer() }, regions),
            _ => Ok(()),
        }
    }
}
