//! The submitters' side of a track: locking and handing out tickets.

use std::ptr::NonNull;

use smallvec::SmallVec;

use super::{Link, Mode, Track};
use crate::sync::{AtomicU64, AtomicUsize, Cell, Ordering, relax};

/// The run of an exclusive access, which nothing joins.
const ALONE: u64 = u64::MAX;
const TURNS: u64 = u64::MAX - 1;
/// A run is reported open each time it grows by this many, long before the count's 31 bits wrap.
const LAP: u64 = 1 << 28;

/// Exactly one cache line.
#[repr(C)]
pub(super) struct Intake {
    pub handles: AtomicU64,
    /// Zero, or the address of the links of the job that holds the lock.
    holder: AtomicUsize,
    /// Which of the holder's links took the lock.
    held_by: Cell<usize>,
    pub issued: Cell<u64>,
    run_start: Cell<u64>,
    run_key: Cell<u64>,
    owner: u64,
    pub release: unsafe fn(NonNull<Track>),
}

impl Intake {
    pub fn new(owner: u64, release: unsafe fn(NonNull<Track>)) -> Self {
        Self {
            handles: AtomicU64::new(1),
            holder: AtomicUsize::new(0),
            held_by: Cell::new(0),
            issued: Cell::new(0),
            run_start: Cell::new(0),
            run_key: Cell::new(ALONE),
            owner,
            release,
        }
    }
}

/// What ticketing found out about a job's links.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    /// A link is foreign, or repeats a datum in a mode that cannot overlap itself.
    pub irregular: bool,
    pub turns: bool,
}

/// Gives every link its ticket, at one instant (T1).
///
/// # Safety
/// The caller holds a handle to every datum.
#[inline]
pub(crate) unsafe fn take_tickets(owner: u64, links: &mut [Link]) -> Findings {
    let mut findings = Findings::default();
    // Locking in the order given needs no sorting, and cannot deadlock because it never waits.
    for index in 0..links.len() {
        // SAFETY: T3, by the caller's handles.
        if !unsafe { try_lock(owner, links, index, &mut findings) } {
            // SAFETY: as above.
            unsafe { lock_in_order(owner, links, index, &mut findings) };
            break;
        }
    }
    for link in links.iter_mut().filter(|link| link.is_tracked()) {
        // SAFETY: T3, by the caller's handles.
        let track = unsafe { link.track() };
        let intake = &track.intake;
        let key = match link.mode() {
            Mode::Shared => link.number(),
            Mode::Turn => TURNS,
            _ => ALONE,
        };
        findings.turns |= key == TURNS;
        let issued = intake.issued.replace(intake.issued.get() + 1);
        if intake.run_key.replace(key) != key || key == ALONE {
            intake.run_start.set(issued);
        } else if (issued - intake.run_start.get()) % LAP == 0 {
            track.progress.note_long_run(intake.run_start.get(), issued);
        }
        link.set_ticket(intake.run_start.get());
        intake.holder.store(0, Ordering::Release);
    }
    findings
}

/// Locks one link's track, or merges the link into the one that already did. False if it is busy.
///
/// # Safety
/// T3 holds for the link.
#[inline]
unsafe fn try_lock(owner: u64, links: &mut [Link], index: usize, findings: &mut Findings) -> bool {
    let me = links.as_ptr().addr();
    let link = links[index];
    // SAFETY: the caller's promise.
    let intake = unsafe { &link.track().intake };
    if intake.owner != owner {
        links[index].set_mode(Mode::Foreign);
        findings.irregular = true;
        return true;
    }
    if !link.is_tracked() {
        return true;
    }
    match intake
        .holder
        .compare_exchange(0, me, Ordering::Acquire, Ordering::Relaxed)
    {
        Ok(_) => intake.held_by.set(index),
        Err(holder) if holder == me => {
            let first = &mut links[intake.held_by.get()];
            let shared = first.mode() == Mode::Shared && link.mode() == Mode::Shared;
            if !shared || first.number() != link.number() {
                first.set_mode(Mode::Exclusive);
                findings.irregular = true;
            }
            links[index].set_mode(Mode::Untracked);
        }
        Err(_) => return false,
    }
    true
}

/// Lets go of the first `locked` links' tracks, then waits for all in the order of their addresses.
///
/// # Safety
/// T3 holds for the links.
#[cold]
unsafe fn lock_in_order(owner: u64, links: &mut [Link], locked: usize, findings: &mut Findings) {
    for link in links[..locked].iter().filter(|link| link.is_tracked()) {
        // SAFETY: the caller's promise.
        unsafe { link.track() }
            .intake
            .holder
            .store(0, Ordering::Release);
    }
    let mut order: SmallVec<[usize; 16]> = (0..links.len()).collect();
    order.sort_unstable_by_key(|&index| (links[index].address(), index));
    for index in order {
        let mut attempt = 0u32;
        // SAFETY: the caller's promise.
        while !unsafe { try_lock(owner, links, index, findings) } {
            relax(attempt);
            attempt = attempt.saturating_add(1);
        }
    }
}
