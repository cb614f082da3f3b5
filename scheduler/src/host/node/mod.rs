//! A job's one allocation: header, output, job and links.
//!
//! - **N1.** Until it finishes, a node has one owner at a time: the submitter, a queue, a track, the
//!   thread that polls it, or (while `IDLE`) whoever wakes it first. Only the owner touches the job,
//!   the links and the cursor.
//! - **N2.** The owner writes the output before it sets `OUTPUT`. If `HANDLE` is set at that moment
//!   the output belongs to the handle, and otherwise to the owner.
//! - **N3.** The owner, the handle and each waker hold one reference. The last frees the memory,
//!   which by then holds no job and no output.
//! - **N4.** An unfinished node is counted by its cohort, so its scheduler is alive.

mod draft;
mod handle;
mod recycle;
mod waker;

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::task::{Poll, Waker};

pub use draft::{Draft, Ticketed};
pub use handle::Handle;
use smallvec::SmallVec;

use crate::host::ledger::Cohort;
use crate::host::{Link, Run};
use crate::sync::{AtomicPtr, AtomicUsize, Cell, Ordering, fence};
use crate::unwind::{contain, discard};

/// A handle exists.
const HANDLE: usize = 1;
/// The job has ended, and its output is written.
const OUTPUT: usize = 1 << 1;
/// The job is also counted as finished everywhere, so its room is free.
const SETTLED: usize = 1 << 2;
/// The handle may have left a waker.
const AWAITED: usize = 1 << 3;
/// The job returned `Pending` and nobody owns it.
const IDLE: usize = 1 << 4;
/// The job was woken while it was owned.
const NOTIFIED: usize = 1 << 5;
const REFERENCE: usize = 1 << 6;

/// The cursor of a job whose accesses have ended.
pub(crate) const RELEASED: u32 = u32::MAX;

/// Work that starts when its accesses are due.
pub trait Job: Send {
    /// What the handle receives.
    type Output: Send;

    /// Does the work, or arranges for [`Run::waker`] to be woken. It must not unwind.
    ///
    /// The job is dropped after its accesses end and before it counts as finished. It never moves.
    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Self::Output>;
}

struct VTable {
    /// Polls the job. True if it ended and its output is delivered.
    poll: unsafe fn(Node, &mut Run<'_>) -> bool,
    drop_job: unsafe fn(Node),
    /// Everything before the links.
    front: Layout,
}

pub(crate) struct Header {
    vtable: &'static VTable,
    pub cohort: NonNull<Cohort>,
    state: AtomicUsize,
    waiter: AtomicPtr<Waker>,
    links: u32,
    /// The links before this one are due. One past the end once the turns are taken too.
    pub cursor: Cell<u32>,
    pub priority: i32,
    pub inline: bool,
    pub turns: bool,
}

/// The part that a handle knows the type of.
#[repr(C)]
struct Front<T> {
    header: Header,
    output: MaybeUninit<T>,
}

#[repr(C)]
struct Whole<J: Job> {
    front: Front<J::Output>,
    job: J,
}

impl<J: Job> Whole<J> {
    const VTABLE: &'static VTable = &VTable {
        poll: Self::poll,
        drop_job: Self::drop_job,
        front: Layout::new::<Self>(),
    };

    /// # Safety
    /// The caller owns the node (N1), which holds an unfinished `J`.
    unsafe fn poll(node: Node, run: &mut Run<'_>) -> bool {
        let whole = node.0.cast::<Self>().as_ptr();
        // SAFETY: N1.
        let Poll::Ready(output) = unsafe { &mut (*whole).job }.poll(run) else {
            return false;
        };
        // SAFETY: N3.
        let state = unsafe { &node.header().state };
        if state.load(Ordering::Relaxed) & HANDLE == 0 {
            discard(output);
            return true;
        }
        // SAFETY: N2.
        unsafe {
            let slot = &raw mut (*whole).front.output;
            slot.write(MaybeUninit::new(output));
            if state.fetch_or(OUTPUT, Ordering::AcqRel) & HANDLE == 0 {
                discard(slot.read().assume_init());
            }
        }
        true
    }

    /// # Safety
    /// The caller owns the node (N1), and the job is not used again.
    unsafe fn drop_job(node: Node) {
        // SAFETY: the caller's promise.
        contain(|| unsafe { (&raw mut (*node.0.cast::<Self>().as_ptr()).job).drop_in_place() });
    }
}

#[inline]
fn layout(front: Layout, links: u32) -> Layout {
    let size = front.size() + links as usize * size_of::<Link>();
    Layout::from_size_align(size, front.align()).expect("the links fit in memory once already")
}

/// A pointer to a node. Passing it on passes on its ownership (N1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node(NonNull<Header>);

// SAFETY: jobs and outputs are `Send`, and N1 and N2 give each one user at a time.
unsafe impl Send for Node {}

pub(crate) type Nodes = SmallVec<[Node; 8]>;

impl Node {
    /// # Safety
    /// The caller holds a reference (N3) for `'a`.
    #[inline]
    pub unsafe fn header<'a>(self) -> &'a Header {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// The caller owns the node (N1) while it uses the links.
    #[inline]
    pub unsafe fn links<'a>(self) -> &'a [Link] {
        // SAFETY: the draft wrote this many links behind the front, which is aligned for them.
        unsafe {
            let header = self.header();
            let first = self.0.byte_add(header.vtable.front.size()).cast::<Link>();
            std::slice::from_raw_parts(first.as_ptr(), header.links as usize)
        }
    }

    /// Polls the job. True if it ended.
    ///
    /// # Safety
    /// The caller owns the node, whose job is unfinished and has its accesses.
    #[inline]
    pub unsafe fn poll(self, run: &mut Run<'_>) -> bool {
        // SAFETY: the vtable is that of the node's job.
        unsafe { (self.header().vtable.poll)(self, run) }
    }

    /// # Safety
    /// The caller owns the node, whose job has just ended.
    #[inline]
    pub unsafe fn drop_job(self) {
        // SAFETY: the vtable is that of the node's job.
        unsafe { (self.header().vtable.drop_job)(self) }
    }

    /// Wakes the handle and gives up the owner's reference.
    ///
    /// # Safety
    /// The caller owns the node, whose job is dropped.
    #[inline]
    pub unsafe fn settle(self) {
        // SAFETY: N3, by the owner's reference, which is used last.
        unsafe {
            let header = self.header();
            if header.state.load(Ordering::Acquire) < 2 * REFERENCE {
                return self.free();
            }
            if header.state.fetch_or(SETTLED, Ordering::AcqRel) & AWAITED != 0
                && let Some(waker) = header.replace_waiter(None)
            {
                contain(|| waker.wake());
            }
            self.release();
        }
    }

    /// # Safety
    /// The caller gives up a reference that it holds.
    #[inline]
    unsafe fn release(self) {
        // SAFETY: N3.
        unsafe {
            if self.header().state.fetch_sub(REFERENCE, Ordering::Release) < 2 * REFERENCE {
                fence(Ordering::Acquire);
                // ThreadSanitizer does not see fences.
                #[cfg(sanitized)]
                self.header().state.load(Ordering::Acquire);
                self.free();
            }
        }
    }

    /// # Safety
    /// No other reference is left.
    #[inline]
    unsafe fn free(self) {
        // SAFETY: the caller's promise; the layout is the one that the draft allocated.
        unsafe {
            let header = self.header();
            if !header.waiter.load(Ordering::Relaxed).is_null() {
                discard(header.replace_waiter(None));
            }
            let layout = layout(header.vtable.front, header.links);
            self.0.drop_in_place();
            recycle::free(self.0.cast(), layout);
        }
    }
}

impl Header {
    fn replace_waiter(&self, waker: Option<Waker>) -> Option<Box<Waker>> {
        let new = waker.map_or(std::ptr::null_mut(), |waker| Box::into_raw(Box::new(waker)));
        let old = NonNull::new(self.waiter.swap(new, Ordering::AcqRel))?;
        // SAFETY: the pointer came from a box, and the swap made this thread its only holder.
        Some(unsafe { Box::from_raw(old.as_ptr()) })
    }
}
