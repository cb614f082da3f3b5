//! Fork and join inside a job.
//!
//! A worker offers the second half, runs the first, and takes the second back unless it was stolen. The
//! joins within one outermost join form a *tree*. An idle worker steals from any tree. One that waits for
//! a stolen half steals only from its own, so it never runs another job's code.
//!
//! A thread that is no worker can join as a *guest*. For that time it has a list of halves as a worker does.
//!
//! An owner runs whatever nobody steals, so no result depends on the wake-up that follows a push.
//!
//! J2: a tree outlives its halves, and a worker's `tree` does not change while it has one or waits for one.

use std::cell::{Cell, UnsafeCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{self, NonNull};

use crossbeam_utils::CachePadded;

use super::halves::{Half, Halves, Position};
use super::sleep::Sleep;
use crate::host::current::Parent;
use crate::idle::{Awaited, Idling};
use crate::sync::{AtomicPtr, AtomicUsize, Condvar, Counted, Mutex, Ordering, count, local};
use crate::unwind::discard;

/// Runs code, on any thread, in the setting of a running job. It does not panic unless the code does.
pub type Enter<'a> = &'a (dyn Fn(&mut dyn FnMut()) + Sync);

/// Lends the [`Enter`] of the job that this thread runs, once.
pub type Lend = fn(&mut dyn FnMut(Enter<'_>));

local! {
    static JOINER: Cell<*const Joiner<'static>> = Cell::new(ptr::null());
}

struct Tree<'a> {
    parent: Parent,
    enter: Enter<'a>,
    /// How many of its workers are parked. Every join reads it.
    parked: CachePadded<AtomicUsize>,
}

/// What the other workers see of one worker's joins.
#[derive(Default)]
struct Joins {
    halves: Halves,
    /// Null outside a join.
    tree: AtomicPtr<Tree<'static>>,
    is_parked: Mutex<bool>,
    unparked: Condvar,
}

impl Joins {
    fn has_half(&self) -> bool {
        count(Counted::Look);
        !self.halves.is_empty()
    }

    fn tree(&self) -> *mut Tree<'static> {
        self.tree.load(Ordering::Relaxed)
    }

    /// False if it was not parked.
    fn unpark(&self) -> bool {
        let mut is_parked = self.is_parked.lock();
        let was_parked = std::mem::take(&mut *is_parked);
        if was_parked {
            // SAFETY: J2, since it waits until this lock is free.
            (unsafe { &*self.tree() }.parked).fetch_sub(1, Ordering::Relaxed);
            drop(is_parked);
            self.unparked.notify_one();
        }
        was_parked
    }
}

/// The joins of each worker, and then those of the guests.
pub(super) struct AllJoins {
    joins: Box<[CachePadded<Joins>]>,
    /// A guest holds one of these while it uses the joins that go with it.
    guests: Box<[Mutex<()>]>,
}

impl AllJoins {
    pub fn new(workers: usize, guests: usize) -> Self {
        Self {
            joins: (0..workers + guests).map(|_| Default::default()).collect(),
            guests: (0..guests).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn has_half(&self, sleep: &Sleep) -> bool {
        (sleep.awake.from(0)).any(|index| self.joins[index].has_half())
    }

    /// Runs `code` as a guest. If there are too many, its joins run in turn.
    pub fn as_guest(&self, sleep: &Sleep, code: impl FnOnce()) {
        let mut guests = (self.joins.len() - self.guests.len()..).zip(&self.guests);
        let Some((index, _held)) = guests.find_map(|(at, own)| Some((at, own.try_lock()?))) else {
            return without_joins(code);
        };
        struct Leave<'a>(&'a Sleep, usize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.awake.remove(self.1);
            }
        }
        sleep.awake.insert(index);
        let _leave = Leave(sleep, index);
        Joiner::new(self, index, sleep).install(code);
    }
}

/// A half that this worker must run.
pub(super) struct Stolen<'a> {
    half: NonNull<Half>,
    tree: *mut Tree<'static>,
    owner: &'a Joins,
}

impl Stolen<'_> {
    fn call(&self) {
        // SAFETY: J1, and a half is stolen once.
        unsafe { (self.half.as_ref().run)(self.half) };
    }

    fn hand_back(self) {
        // SAFETY: J1. This is the last use of the half, and of the tree.
        (unsafe { self.half.as_ref() }.is_done).store(true, Ordering::Release);
        self.owner.unpark();
    }
}

/// A half with its types.
#[repr(C)]
struct Second<F, R> {
    half: Half,
    code: UnsafeCell<Option<F>>,
    outcome: UnsafeCell<Option<std::thread::Result<R>>>,
}

impl<F: FnOnce() -> R, R> Second<F, R> {
    /// # Safety
    /// The pointer is to all of a `Self`, which the caller has stolen.
    unsafe fn run(half: NonNull<Half>) {
        // SAFETY: J1, and the owner leaves both cells alone until the half is done.
        unsafe {
            let this = half.cast::<Self>().as_ref();
            let code = (*this.code.get()).take();
            *this.outcome.get() = code.map(|code| catch_unwind(AssertUnwindSafe(code)));
        }
    }
}

/// One worker's side of its joins.
pub(super) struct Joiner<'a> {
    own: &'a Joins,
    all: &'a AllJoins,
    index: usize,
    sleep: &'a Sleep,
    youngest: Cell<Position>,
}

/// Runs both, perhaps at once. Outside a job, or on a thread that is neither a worker nor a guest, they run
/// in turn. If the first panics, the second may not run. A panic is resumed here once neither runs any more.
#[inline]
pub fn join<A: Send, B: Send>(
    lend: Lend,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    // SAFETY: `with_joiner` clears the pointer before its borrow ends.
    match unsafe { JOINER.with(Cell::get).as_ref() } {
        Some(joiner) if !joiner.own.tree().is_null() => joiner.fork(first, second),
        joiner => outermost(joiner, lend, first, second),
    }
}

#[inline(never)]
fn outermost<A, B: Send>(
    joiner: Option<&Joiner<'_>>,
    lend: Lend,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let Some((joiner, parent)) = joiner.zip(Parent::running()) else {
        return (first(), second());
    };
    let (mut halves, mut results) = (Some((first, second)), None);
    lend(&mut |enter| {
        let parked = CachePadded::default();
        let tree = Tree {
            parent,
            enter,
            parked,
        };
        let _within = joiner.within(ptr::from_ref(&tree).cast_mut().cast());
        results = (halves.take()).map(|(first, second)| joiner.fork(first, second));
    });
    results.expect("the setting was lent")
}

/// Runs `code` with its joins in turn. A job that runs within another's half must not enter that tree.
#[inline]
pub(crate) fn without_joins(code: impl FnOnce()) {
    with_joiner(ptr::null(), code);
}

#[inline]
fn with_joiner(joiner: *const Joiner<'static>, code: impl FnOnce()) {
    struct Restore(*const Joiner<'static>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            JOINER.with(|own| own.set(self.0));
        }
    }
    let _restore = Restore(JOINER.with(|own| own.replace(joiner)));
    code();
}

/// While it lives, its worker is in a tree.
struct Within<'a>(&'a Joins);

impl Drop for Within<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.tree.store(ptr::null_mut(), Ordering::Relaxed);
    }
}

impl<'a> Joiner<'a> {
    pub fn new(all: &'a AllJoins, index: usize, sleep: &'a Sleep) -> Self {
        Self {
            own: &all.joins[index],
            all,
            index,
            sleep,
            youngest: Cell::default(),
        }
    }

    /// Runs `code` with this as the thread's own.
    pub fn install(&self, code: impl FnOnce()) {
        with_joiner(ptr::from_ref(self).cast(), code);
    }

    #[inline]
    fn within(&self, tree: *mut Tree<'static>) -> Within<'a> {
        self.own.tree.store(tree, Ordering::Relaxed);
        Within(self.own)
    }

    /// The worker is in a tree.
    #[inline]
    fn fork<A, B: Send, F: FnOnce() -> B + Send>(
        &self,
        first: impl FnOnce() -> A,
        code: F,
    ) -> (A, B) {
        let second = Second {
            half: Half::new(Second::<F, B>::run),
            code: UnsafeCell::new(Some(code)),
            outcome: UnsafeCell::new(None),
        };
        let half = NonNull::from(&second).cast();
        let older = self.youngest.replace(Position::of(half));
        // SAFETY: this is the owner. J1 holds, since nothing unwinds until the half is back or done.
        unsafe { self.own.halves.push(older, half) };
        self.offer();
        let first = catch_unwind(AssertUnwindSafe(first));
        self.youngest.set(older);
        // SAFETY: the joins within the first half have taken theirs off the list.
        if !unsafe { self.own.halves.take_back(older) } {
            self.wait_for(&second.half);
        }
        let (code, stolen) = (second.code.into_inner(), second.outcome.into_inner());
        let first = match first {
            Ok(first) => first,
            Err(panic) => {
                discard((code, stolen));
                resume_unwind(panic)
            }
        };
        let second = code.map(|code| catch_unwind(AssertUnwindSafe(code)));
        match second.or(stolen).expect("the thief ran it") {
            Ok(second) => (first, second),
            Err(panic) => {
                // Dropped while unwinding, a result that panics too would abort.
                discard(first);
                resume_unwind(panic)
            }
        }
    }

    /// Follows a push. While every worker is busy, it only reads two quiet lines.
    #[inline]
    fn offer(&self) {
        // SAFETY: J2.
        let parked = (unsafe { &*self.own.tree() }.parked).load(Ordering::Relaxed);
        if parked == 0 || !self.unpark_one() {
            self.sleep.notify_idle();
        }
    }

    #[cold]
    fn unpark_one(&self) -> bool {
        self.peers_in_tree().any(Joins::unpark)
    }

    /// Those that are awake, from any number on.
    fn peers(&self, first: usize) -> impl Iterator<Item = &'a Joins> + use<'a> {
        let (all, own) = (&self.all.joins, self.index);
        let others = (self.sleep.awake.from(first % all.len())).filter(move |&index| index != own);
        others.map(|index| &*all[index])
    }

    /// A hint.
    fn peers_in_tree(&self) -> impl Iterator<Item = &'a Joins> + use<'a> {
        let tree = self.own.tree();
        self.peers(self.index)
            .filter(move |peer| peer.tree() == tree)
    }

    /// A half of this worker's tree, or of any if it is in none. It looks from any number on.
    pub fn steal(&self, first: usize) -> Option<Stolen<'a>> {
        let own = self.own.tree();
        let suiting = |peer: &Joins| Some(peer.tree()).filter(|&its| own.is_null() || its == own);
        let likely = |peer: &&Joins| peer.has_half() && suiting(peer).is_some();
        self.peers(first).filter(likely).find_map(|owner| {
            let (half, tree) = owner.halves.steal(|| suiting(owner))?;
            Some(Stolen { half, tree, owner })
        })
    }

    /// For a worker that is in no tree.
    pub fn run(&self, stolen: Stolen<'_>) {
        {
            let _within = self.within(stolen.tree);
            // SAFETY: J2, and the job is within its outermost join until the half is handed back.
            unsafe {
                let Tree { parent, enter, .. } = &*stolen.tree;
                parent.enter(|| enter(&mut || stolen.call()));
            }
        }
        stolen.hand_back();
    }

    #[cold]
    fn wait_for(&self, half: &Half) {
        let is_done = || half.is_done.load(Ordering::Acquire);
        let mut idling = Idling::begin(Awaited::Result);
        while !is_done() {
            if let Some(stolen) = self.steal(self.index) {
                stolen.call();
                stolen.hand_back();
            } else if idling.pause() {
                continue;
            } else {
                self.park(is_done);
            }
            idling = Idling::begin(Awaited::Result);
        }
        // It may have been woken for a half that it now leaves.
        if self.peers_in_tree().any(Joins::has_half) {
            self.offer();
        }
    }

    /// The thief takes this lock after it has marked the half, so one of the two sees the other.
    fn park(&self, is_done: impl Fn() -> bool) {
        let mut is_parked = self.own.is_parked.lock();
        // SAFETY: J2.
        let parked = &unsafe { &*self.own.tree() }.parked;
        parked.fetch_add(1, Ordering::SeqCst);
        *is_parked = !is_done() && !self.peers_in_tree().any(Joins::has_half);
        if !*is_parked {
            parked.fetch_sub(1, Ordering::Relaxed);
        }
        while *is_parked {
            is_parked = self.own.unparked.wait(is_parked);
        }
    }
}
