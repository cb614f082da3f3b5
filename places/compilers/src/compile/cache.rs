//! The disk cache: one file per artifact, and no locks between processes.
//!
//! An entry appears by a rename, so other processes see all of it or none. Its checksum catches the
//! rest, such as a power cut. Its date is that of its last use.

use std::fs::{self, DirEntry};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use taskweft_places::locking::lock;

use super::entry::{self, Key};
use super::{Artifact, Settings};
use crate::blob::Blob;
use crate::os::{create_private_folder, open_datable};

const ENTRY_SUFFIX: &str = ".kernel";
const PARTIAL_PREFIX: &str = "partial-";

/// Processes share the pages of an entry this large, and the system may take them back.
const WORTH_MAPPING: u64 = 4 << 20;

/// A partial entry this old lost its writer. Removing a live one only costs that writer its entry.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Cache {
    folder: PathBuf,
    limit: u64,
    time_limit: Duration,
}

/// An entry's path, and its compile's time limit: nobody waits behind a compile with a longer one.
type Work = (PathBuf, Duration);

static MAKING: Mutex<Vec<Work>> = Mutex::new(Vec::new());
static MADE: Condvar = Condvar::new();

/// The right to make an entry.
pub(super) struct Turn(Work);

impl Drop for Turn {
    fn drop(&mut self) {
        let mut busy = lock(&MAKING);
        busy.retain(|work| *work != self.0);
        MADE.notify_all();
    }
}

impl Cache {
    pub fn new(settings: &Settings) -> Option<Self> {
        Some(Self {
            folder: settings.cache_folder.as_ref()?.join("kernels"),
            limit: settings.cache_limit,
            time_limit: settings.time_limit,
        })
    }

    fn path(&self, key: &Key) -> PathBuf {
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name + ENTRY_SUFFIX)
    }

    pub fn load(&self, key: &Key) -> Option<Artifact> {
        let file = open_datable(&self.path(key)).ok()?;
        let length = Some(file.metadata().ok()?.len()).filter(|&own| own <= self.limit)?;
        let bytes = match length {
            // SAFETY: an entry is never written once it has its name, only replaced or removed.
            WORTH_MAPPING.. => unsafe { Blob::map(&file) },
            _ => Blob::filled(length as usize, |bytes| (&file).read_exact(bytes)),
        };
        let artifact = entry::decode(key, &bytes.ok()?)?;
        // A read-only cache still serves.
        let _ = file.set_modified(SystemTime::now());
        Some(artifact)
    }

    /// Says whether the entry was small enough to keep.
    pub fn store(&self, key: &Key, artifact: &Artifact) -> io::Result<bool> {
        let bytes = entry::encode(key, artifact);
        let fits = bytes.len() as u64 <= self.limit;
        if fits {
            create_private_folder(&self.folder)?;
            let mut file = tempfile::Builder::new()
                .prefix(PARTIAL_PREFIX)
                .tempfile_in(&self.folder)?;
            file.write_all(&bytes)?;
            file.as_file().set_modified(SystemTime::now())?;
            file.persist(self.path(key))?;
        }
        self.trim();
        Ok(fits)
    }

    pub fn remove(&self, key: &Key) {
        // It may be gone already, and one that cannot go is only refused again.
        let _ = fs::remove_file(self.path(key));
    }

    /// Waits until no other thread of this process is making this entry.
    pub fn take_turn(&self, key: &Key) -> Turn {
        let work = (self.path(key), self.time_limit);
        let busy = lock(&MAKING);
        let busy = MADE.wait_while(busy, |busy| busy.contains(&work));
        (busy.unwrap_or_else(PoisonError::into_inner)).push(work.clone());
        Turn(work)
    }

    /// Removes abandoned files, and the least recently used entries over the limit.
    fn trim(&self) {
        let describe = |file: DirEntry| {
            let metadata = file.metadata().ok()?;
            let name = file.file_name().into_string().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), name))
        };
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<(SystemTime, u64, String)> = files.filter_map(describe).collect();
        files.sort_unstable();
        let mut kept = 0;
        for (used, size, name) in files.into_iter().rev() {
            let remove = if name.ends_with(ENTRY_SUFFIX) {
                kept += size;
                kept > self.limit
            } else {
                name.starts_with(PARTIAL_PREFIX)
                    && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            };
            if remove {
                // Another process may have been quicker.
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
    }
}
