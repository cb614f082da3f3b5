//! Builds a node in place: first its links, then its tickets, then its job.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use super::{HANDLE, Handle, Header, Job, Node, REFERENCE, Whole, layout, recycle};
use crate::host::track::take_tickets;
use crate::host::{Link, Options, Permit, Scheduler};
use crate::sync::{AtomicPtr, AtomicUsize, Cell};

/// A node that is collecting its links.
pub struct Draft<J: Job> {
    memory: NonNull<Whole<J>>,
    capacity: u32,
    filled: u32,
}

/// A job that has its place in the order. Later jobs wait for it, so it must be started.
#[must_use]
pub struct Ticketed<'a, J: Job> {
    scheduler: &'a Scheduler,
    permit: ManuallyDrop<Permit<'a>>,
    memory: NonNull<Whole<J>>,
    links: &'a [Link],
    irregular: bool,
    turns: bool,
    _job: PhantomData<J>,
}

impl<J: Job> Draft<J> {
    /// Room for exactly this many links.
    #[inline]
    pub fn new(links: usize) -> Self {
        let capacity = u32::try_from(links)
            .ok()
            .filter(|&links| links < u32::MAX - 1);
        let capacity = capacity.expect("a task has fewer than four billion accesses");
        let memory = recycle::allocate(layout(Whole::<J>::VTABLE.front, capacity)).cast();
        Self {
            memory,
            capacity,
            filled: 0,
        }
    }

    #[inline]
    fn first_link(&self) -> *mut Link {
        // SAFETY: the links follow the front within the allocation.
        unsafe { self.memory.add(1).cast().as_ptr() }
    }

    /// Adds the next link.
    #[inline]
    pub fn push(&mut self, link: Link) {
        assert!(self.filled < self.capacity, "more links than were counted");
        // SAFETY: within the capacity.
        unsafe { self.first_link().add(self.filled as usize).write(link) };
        self.filled += 1;
    }

    /// Takes the job's place in the order.
    ///
    /// # Safety
    /// The permit is this scheduler's, and the caller holds a handle to every linked datum. It keeps
    /// those of untracked links until the job ends.
    #[inline]
    pub unsafe fn ticket<'a>(
        self,
        scheduler: &'a Scheduler,
        permit: Permit<'a>,
    ) -> Ticketed<'a, J> {
        assert!(
            self.filled == self.capacity,
            "fewer links than were counted"
        );
        let draft = ManuallyDrop::new(self);
        // SAFETY: all links are written, and nobody else knows this memory yet.
        let links =
            unsafe { std::slice::from_raw_parts_mut(draft.first_link(), draft.filled as usize) };
        // SAFETY: the caller's handles.
        let findings = unsafe { take_tickets(scheduler.id(), links) };
        Ticketed {
            scheduler,
            permit: ManuallyDrop::new(permit),
            memory: draft.memory,
            links,
            irregular: findings.irregular,
            turns: findings.turns,
            _job: PhantomData,
        }
    }
}

impl<J: Job> Drop for Draft<J> {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout, and nothing in it needs a drop.
        unsafe {
            recycle::free(
                self.memory.cast(),
                layout(Whole::<J>::VTABLE.front, self.capacity),
            )
        };
    }
}

impl<J: Job> Ticketed<'_, J> {
    /// The links, with their tickets.
    #[inline]
    pub fn links(&self) -> &[Link] {
        self.links
    }

    /// Whether a link is foreign, or was merged with another that it could not have overlapped. The
    /// first of merged links is exclusive, and the others are untracked.
    #[inline]
    pub fn is_irregular(&self) -> bool {
        self.irregular
    }

    /// Hands the job to the scheduler.
    ///
    /// # Safety
    /// What the job borrows outlives it, and what its output borrows outlives the output.
    #[inline]
    pub unsafe fn start(self, job: J, options: Options) -> Handle<J::Output> {
        let header = Header {
            vtable: Whole::<J>::VTABLE,
            cohort: ManuallyDrop::into_inner(self.permit).spend(),
            state: AtomicUsize::new(HANDLE | (2 * REFERENCE)),
            waiter: AtomicPtr::new(ptr::null_mut()),
            links: self.links.len() as u32,
            cursor: Cell::new(0),
            priority: options.priority,
            inline: options.inline,
            turns: self.turns,
        };
        let whole = self.memory.as_ptr();
        let node = Node(self.memory.cast());
        // SAFETY: the memory is this draft's. Once written it is a node that this thread owns (N1),
        // with one reference for the owner and one for the handle.
        unsafe {
            (&raw mut (*whole).front.header).write(header);
            (&raw mut (*whole).job).write(job);
            self.scheduler.launch(node, options);
            Handle::new(node)
        }
    }
}
