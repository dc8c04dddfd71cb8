//! The server's files. One that is being received has no name until it is whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;
use keyway::lnet::Errno;
use rustix::fs::{Advice, fadvise};

use super::block;

pub(super) struct Store(PathBuf);

impl Store {
    pub(super) fn at(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot keep files in {}", folder.display()))?;
        Ok(Self(folder.into()))
    }

    pub(super) fn create(&self, name: u64, size: u64) -> Result<Upload, Errno> {
        let file = AtomicWriteFile::open(self.0.join(name.to_string()));
        // Here a missing folder is a fault, not a file that is absent.
        let file = file.map_err(|error| complain(name, &error))?;
        Ok(Upload { name, size, file, admitted: 0, in_flight: 0, fault: None })
    }

    pub(super) fn open(&self, name: u64) -> Result<Download, Errno> {
        let open = || {
            let file = File::open(self.0.join(name.to_string()))?;
            io::Result::Ok(Download { name, size: file.metadata()?.len(), file, read_to: 0 })
        };
        open().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Errno::NO_MATCH,
            _ => complain(name, &error),
        })
    }
}

/// Tells the server's user what went wrong, and returns what to tell the client.
fn complain(name: u64, error: &io::Error) -> Errno {
    eprintln!("file {name}: {error}");
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Errno::NO_SPACE
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Errno::DENIED,
        _ => Errno::IO,
    }
}

/// A file that is being received. Dropping it leaves nothing behind.
pub(super) struct Upload {
    pub(super) name: u64,
    pub(super) size: u64,
    file: AtomicWriteFile,
    /// Blocks are offered in order, so counting them shows that none is missing.
    admitted: u32,
    in_flight: u32,
    fault: Option<Errno>,
}

impl Upload {
    /// Expects a block of `len` bytes, if that is what comes next.
    pub(super) fn admit(&mut self, index: u32, len: usize) -> Result<(), Errno> {
        self.fault.map_or(Ok(()), Err)?;
        if index != self.admitted || block(self.size, index).is_none_or(|(_, due)| due != len) {
            return Err(Errno::INVALID);
        }
        self.admitted = index.checked_add(1).ok_or(Errno::NO_SPACE)?;
        self.in_flight += 1;
        Ok(())
    }

    /// Stores what came of a block that was admitted.
    pub(super) fn land(&mut self, index: u32, bytes: &[u8]) {
        self.in_flight -= 1;
        let stored = match block(self.size, index) {
            Some((at, len)) if len == bytes.len() => {
                let written = self.file.write_all_at(bytes, at);
                // This starts the block on its way to the disk, so that the commit is in time.
                let _ =
                    fadvise(self.file.as_file(), at, NonZeroU64::new(len as u64), Advice::DontNeed);
                written.map_err(|error| complain(self.name, &error))
            }
            _ => Err(Errno::INVALID),
        };
        self.fault = self.fault.or(stored.err());
    }

    pub(super) const fn is_quiet(&self) -> bool {
        self.in_flight == 0
    }

    /// Syncs the file and gives it its name, if it is whole. Returns the name and the size.
    pub(super) fn commit(self) -> Result<(u64, u64), Errno> {
        self.fault.map_or(Ok(()), Err)?;
        if !self.is_quiet() || block(self.size, self.admitted).is_some() {
            return Err(Errno::INVALID);
        }
        self.file.commit().map_err(|error| complain(self.name, &error))?;
        Ok((self.name, self.size))
    }
}

/// A file as it was when a client opened it, even if it is replaced meanwhile.
pub(super) struct Download {
    pub(super) name: u64,
    pub(super) size: u64,
    file: File,
    read_to: u64,
}

impl Download {
    pub(super) const fn is_unfinished(&self) -> bool {
        self.read_to < self.size
    }

    pub(super) fn read(&mut self, at: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        self.read_to = self.read_to.max(at + bytes.len() as u64);
        self.file.read_exact_at(bytes, at).map_err(|error| complain(self.name, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::super::BLOCK;
    use super::*;

    #[test]
    fn a_file_with_a_block_missing_repeated_or_short_gets_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path()).unwrap();
        let whole = vec![7; BLOCK as usize];
        let begun = || {
            let mut upload = store.create(1, BLOCK + 5).unwrap();
            upload.admit(0, whole.len()).unwrap();
            upload.land(0, &whole);
            upload
        };
        assert_eq!(begun().commit(), Err(Errno::INVALID));
        for (index, len) in [(0, whole.len()), (1, 4), (2, 0)] {
            assert_eq!(begun().admit(index, len), Err(Errno::INVALID));
        }
        for (last, outcome) in [(4, Err(Errno::INVALID)), (5, Ok((1, BLOCK + 5)))] {
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
            let mut upload = begun();
            upload.admit(1, 5).unwrap();
            upload.land(1, &whole[..last]);
            assert_eq!(upload.commit(), outcome);
        }
        assert_eq!(fs::read(folder.path().join("1")).unwrap().len(), whole.len() + 5);
    }
}
