//! Pins workers to cores, and frees the threads that pinned ones start.

use std::io;

/// The cores that the thread which made this was allowed to use.
pub(crate) struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> io::Result<Self> {
        system::allowed().map(Self)
    }

    /// Confines this thread to one of them. Numbers beyond the last start again at the first.
    pub fn pin(&self, number: usize) -> io::Result<()> {
        system::confine(&self.0[number % self.0.len()..][..1])
    }

    /// Lets this thread use all of them.
    pub fn unpin(&self) -> io::Result<()> {
        system::confine(&self.0)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub fn allowed() -> io::Result<Vec<usize>> {
        let set = sched_getaffinity(None)?;
        Ok(Vec::from_iter(
            (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)),
        ))
    }

    pub fn confine(cores: &[usize]) -> io::Result<()> {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        Ok(sched_setaffinity(None, &set)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    pub fn allowed() -> io::Result<Vec<usize>> {
        Err(io::Error::other("only Linux is supported"))
    }

    pub fn confine(_: &[usize]) -> io::Result<()> {
        allowed().map(drop)
    }
}
