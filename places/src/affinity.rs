//! Pins threads to cores, and frees the runtime's threads that pinned ones start.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

thread_local! {
    /// On a pinned thread, the cores that it was given one of.
    static PINNED_AMONG: RefCell<Option<Cores>> = const { RefCell::new(None) };
}

/// The cores that some thread was allowed to use.
#[derive(Clone, Debug)]
pub struct Cores(Arc<[usize]>);

impl Cores {
    /// Those of this thread.
    pub fn allowed() -> io::Result<Self> {
        system::allowed().map(|cores| Self(cores.into()))
    }

    /// Confines this thread to one of them. Numbers beyond the last start again at the first.
    pub fn pin(&self, number: usize) -> io::Result<()> {
        PINNED_AMONG.set(Some(self.clone()));
        system::confine(&self.0[number % self.0.len()..][..1])
    }
}

/// The code of a thread that this one is about to start, which would otherwise inherit a pinned one's core.
pub fn unpinned<T>(code: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let cores = PINNED_AMONG.try_with(|cores| cores.borrow().clone());
    move || {
        // If it stays on one core, it is only slower.
        let _ = cores.ok().flatten().map(|cores| system::confine(&cores.0));
        code()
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_a_pinned_one_starts_has_all_the_cores_again() {
        let all = Cores::allowed().unwrap();
        let pinned = std::thread::spawn(move || {
            all.pin(all.0.len()).unwrap();
            assert_eq!(system::allowed().unwrap(), all.0[..1]);
            let started = std::thread::spawn(unpinned(system::allowed));
            assert_eq!(started.join().unwrap().unwrap(), *all.0);
        });
        pinned.join().unwrap();
    }
}
