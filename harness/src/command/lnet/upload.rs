//! A file that the server is receiving. Its blocks may come in any order, since Lustre spreads one
//! sender's messages over several connections.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use keyway::lnet::Errno;
use rustix::fs::{Advice, fadvise};

use super::{BLOCK, block};
use crate::command::files::Replacement;
use crate::command::output;

/// Tells the server's user what went wrong, and returns what to tell the client.
pub(super) fn complain(name: u64, error: &io::Error) -> Errno {
    output::log(format_args!("file {name}: {error}"));
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Errno::NO_SPACE
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Errno::DENIED,
        _ => Errno::IO,
    }
}

/// Dropping it leaves nothing behind.
pub(super) struct Upload {
    pub(super) name: u64,
    pub(super) size: u64,
    pub(super) began: Instant,
    file: Replacement,
    /// A set grows with the blocks that come, where a bitmap would with the size that a peer claims.
    admitted: BTreeSet<u32>,
    in_flight: u32,
    fault: Option<Errno>,
}

impl Upload {
    pub(super) fn new(name: u64, size: u64, file: Replacement) -> Self {
        let (began, admitted) = (Instant::now(), BTreeSet::new());
        Self { name, size, began, file, admitted, in_flight: 0, fault: None }
    }

    pub(super) fn has(&self, index: u32) -> bool {
        self.admitted.contains(&index)
    }

    /// Expects a block, which must be one of the file's and not have come before.
    pub(super) fn admit(&mut self, index: u32) -> Result<(), Errno> {
        self.fault.map_or(Ok(()), Err)?;
        if block(self.size, index).is_none() || !self.admitted.insert(index) {
            return Err(Errno::INVALID);
        }
        self.in_flight += 1;
        Ok(())
    }

    /// Stores what came of a block that was admitted.
    pub(super) fn land(&mut self, index: u32, bytes: &[u8]) {
        self.in_flight -= 1;
        let Some((at, len)) = block(self.size, index).filter(|&(_, len)| len == bytes.len()) else {
            return self.fail(Errno::INVALID);
        };
        if let Err(error) = self.file.file().write_all_at(bytes, at) {
            return self.fail(complain(self.name, &error));
        }
        // This starts the block on its way to the disk, so that the commit is in time.
        let _ = fadvise(self.file.file(), at, NonZeroU64::new(len as u64), Advice::DontNeed);
    }

    /// Refuses the remaining blocks and the commit.
    pub(super) fn fail(&mut self, errno: Errno) {
        self.fault.get_or_insert(errno);
    }

    pub(super) const fn is_quiet(&self) -> bool {
        self.in_flight == 0
    }

    /// Whether blocks are missing that could still make the file whole.
    pub(super) fn awaits_blocks(&self) -> bool {
        self.fault.is_none() && (self.admitted.len() as u64) < self.size.div_ceil(BLOCK)
    }

    /// Syncs the file and gives it its name, if it is whole.
    pub(super) fn commit(self) -> Result<(), Errno> {
        self.fault.map_or(Ok(()), Err)?;
        if !self.is_quiet() || self.awaits_blocks() {
            return Err(Errno::INVALID);
        }
        self.file.commit().map_err(|error| complain(self.name, &error))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::store::Store;
    use super::*;

    #[test]
    fn a_file_with_a_block_missing_repeated_or_short_gets_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path()).unwrap();
        let whole = vec![7; BLOCK as usize];
        let begun = || {
            let mut upload = store.create(1, BLOCK + 5).unwrap();
            upload.admit(0).unwrap();
            upload.land(0, &whole);
            upload
        };
        assert_eq!(begun().commit(), Err(Errno::INVALID));
        for index in [0, 2] {
            assert_eq!(begun().admit(index), Err(Errno::INVALID));
        }
        for (last, outcome) in [(4, Err(Errno::INVALID)), (5, Ok(()))] {
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
            let mut upload = begun();
            upload.admit(1).unwrap();
            upload.land(1, &whole[..last]);
            assert_eq!(upload.commit(), outcome);
        }
        assert_eq!(fs::read(folder.path().join("1")).unwrap().len(), whole.len() + 5);
    }
}
