//! Which groups a task is in.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;
use taskweft_scheduler::local;

use crate::core::group::{GroupState, Member};
use crate::core::seat::{self, LastBatch};

/// A task counts in this many groups itself, and shares its counts in further ones.
const NEAREST: usize = 8;

/// A task's share in a membership.
pub(crate) type Seat = seat::Seat<Membership>;

/// The groups that count a task as unfinished: its own, and those of the task that submitted it.
pub(crate) struct Membership {
    /// The first cancels the task and takes its failure.
    groups: SmallVec<[Member; 1]>,
    /// The groups beyond the nearest. Each link has over twice as many as the one before, so there are
    /// few links, and joining takes about the same time at any depth.
    outer: Option<Arc<Self>>,
    context: u64,
}

local! {
    static LAST: RefCell<LastBatch<Membership>> = RefCell::new(LastBatch::new());
}

local! {
    static RUNNING: Cell<*const Membership> = Cell::new(ptr::null());
}

/// Tells memberships apart, for as long as they live.
#[inline]
fn key<'a>(
    context: u64,
    groups: impl Iterator<Item = &'a Arc<GroupState>> + Clone,
    outer: Option<&Arc<Membership>>,
) -> impl Iterator<Item = u64> + Clone {
    let outer = outer.map(|outer| Arc::as_ptr(outer).addr());
    let addresses = groups.map(|group| Arc::as_ptr(group).addr()).chain(outer);
    addresses.map(|address| address as u64).chain([context])
}

impl Membership {
    /// Whether the task that this thread runs is in a group.
    #[inline]
    pub fn is_inherited() -> bool {
        !RUNNING.with(Cell::get).is_null()
    }

    /// Lends that of the task that this thread runs.
    #[inline]
    pub fn with_running<T>(code: impl FnOnce(Option<&Self>) -> T) -> T {
        // SAFETY: `enter` borrows the membership for as long as the pointer is set.
        code(unsafe { RUNNING.with(Cell::get).as_ref() })
    }

    /// Whether the group counts the task that this thread runs.
    pub fn is_running_in(group: &Arc<GroupState>) -> bool {
        Self::with_running(|running| {
            std::iter::successors(running, |link| link.outer.as_deref())
                .flat_map(|link| &link.groups)
                .any(|member| Arc::ptr_eq(member.group(), group))
        })
    }

    /// Joins `own` and the running task's groups. Given the permits of `own` that are `reserved`, its
    /// limit applies, and `None` means that it does not admit the task.
    pub fn join(
        context: u64,
        own: Option<&Arc<GroupState>>,
        reserved: Option<usize>,
    ) -> Option<Seat> {
        Self::with_running(|parent| {
            let parent = parent.filter(|parent| parent.context == context);
            let outer = parent.and_then(|parent| parent.outer.as_ref());
            let inherited = || Self::inherited(parent, own);
            let wanted = key(
                context,
                own.into_iter().chain(inherited().map(Member::group)),
                outer,
            );
            if let Ok(Some(seat)) = LAST.try_with(|last| last.borrow_mut().join(wanted)) {
                return Some(seat);
            }
            let mut this = Self {
                groups: SmallVec::new(),
                outer: outer.cloned(),
                context,
            };
            if let Some(own) = own {
                let admits = |pending: usize| {
                    reserved.is_none_or(|reserved| own.admits(pending.saturating_add(reserved)))
                };
                this.groups.push(Member::new(own, admits)?);
            }
            this.groups.extend(inherited().cloned());
            if this.groups.len() > NEAREST {
                this.share_outer_groups();
            }
            let seat = Seat::new(this);
            let groups = seat.groups.iter().map(Member::group);
            // A limit needs the exact count.
            if groups.clone().all(|group| !group.count.is_limited()) {
                let key = key(context, groups, seat.outer.as_ref());
                let _ = LAST.try_with(|last| last.borrow_mut().offer(&seat, key));
            }
            Some(seat)
        })
    }

    /// The parent's nearest groups that its child counts in too, beside `own`.
    #[inline]
    fn inherited<'a>(
        parent: Option<&'a Self>,
        own: Option<&Arc<GroupState>>,
    ) -> impl Iterator<Item = &'a Member> + Clone {
        let groups = parent
            .map_or(&[][..], |parent| &parent.groups)
            .iter()
            .enumerate();
        let matters = move |&(index, member): &(usize, &Member)| match own {
            Some(own) if Arc::ptr_eq(own, member.group()) => false,
            None if index == 0 => true,
            // A chain of tasks that each make a group must not carry all the earlier ones along.
            _ => member.is_awaited(),
        };
        groups.filter(matters).map(|(_, member)| member)
    }

    #[cold]
    fn share_outer_groups(&mut self) {
        let mut groups: SmallVec<[Member; 1]> = self.groups.drain(1..).collect();
        let mut outer = self.outer.take();
        while let Some(link) = outer.take_if(|link| link.groups.len() <= 2 * groups.len()) {
            let awaited = link.groups.iter().filter(|member| member.is_awaited());
            groups.extend(awaited.cloned());
            outer.clone_from(&link.outer);
        }
        groups.sort_unstable_by_key(|member| Arc::as_ptr(member.group()));
        groups.dedup_by_key(|member| Arc::as_ptr(member.group()));
        self.outer = Some(Arc::new(Self {
            groups,
            outer,
            context: self.context,
        }));
    }

    #[inline]
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.groups.first().map(Member::group)
    }

    /// Runs a task's code, so that the tasks that it submits join these groups.
    #[inline]
    pub fn enter<T>(this: Option<&Self>, code: impl FnOnce() -> T) -> T {
        struct Restore(*const Membership);
        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.with(|running| running.set(self.0));
            }
        }
        let _restore = this.map(|own| Restore(RUNNING.with(|running| running.replace(own))));
        code()
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::collections::VecDeque;
    use std::ops::Deref;
    use std::sync::Weak;

    use super::*;
    use crate::base::report::{Forward, Reports};
    use crate::base::threads::Threads;
    use crate::base::timer::Timer;
    use crate::core::group::GroupOwner;

    fn groups(count: usize) -> Vec<GroupOwner> {
        let (timer, reports) = (
            Timer::new(Threads::new(None)),
            Reports::new(Forward::Nowhere),
        );
        let group = |_| GroupOwner::new(usize::MAX, None, &timer, &reports);
        (0..count).map(group).collect()
    }

    fn child(parent: Option<&Membership>, group: &Arc<GroupState>) -> Option<Seat> {
        Membership::enter(parent, || Membership::join(0, Some(group), None))
    }

    fn counted(groups: &[GroupOwner]) -> usize {
        groups.iter().map(|group| group.count.pending()).sum()
    }

    #[test]
    fn a_task_takes_few_counts_however_deep_its_groups_nest() {
        let (groups, mut tasks) = (groups(20_000), Vec::new());
        for group in &groups {
            tasks.extend(child(tasks.last().map(Deref::deref), group));
        }
        assert!(counted(&groups) < 40 * groups.len(), "{}", counted(&groups));
        let innermost = tasks.pop();
        drop(tasks);
        assert!(groups.chunks(1).all(|group| counted(group) == 1));
        drop(innermost);
        assert_eq!(counted(&groups), 0);
    }

    #[test]
    fn a_chain_of_tasks_keeps_no_history_of_its_groups() {
        let (ring, mut last) = (groups(20), None);
        for group in ring.iter().cycle().take(10_000) {
            last = child(last.as_deref(), group);
        }
        assert!(counted(&ring) < 100);

        let (mut owned, mut all) = (VecDeque::new(), Vec::new());
        for group in groups(10_000) {
            last = child(last.as_deref(), &group);
            all.push(Arc::downgrade(&group));
            owned.push_back(group);
            owned.drain(..owned.len().saturating_sub(20));
        }
        let alive = || all.iter().filter(|group| group.strong_count() > 0).count();
        assert!(alive() < 200, "{}", alive());
        let counts = all
            .iter()
            .filter_map(Weak::upgrade)
            .map(|group| group.count.pending());
        assert!(counts.sum::<usize>() < 200);
        drop(owned);
        assert!(alive() > 0);
        drop(last);
        assert_eq!(alive(), 0);
    }

    #[test]
    fn tasks_in_a_row_count_in_batches_until_the_last_has_ended() {
        let groups = groups(2);
        let parent = child(None, &groups[0]);
        let mut tasks =
            Vec::from_iter((0..3200).flat_map(|_| child(parent.as_deref(), &groups[1])));
        drop(parent);
        assert!(
            (200..210).contains(&counted(&groups)),
            "{}",
            counted(&groups)
        );
        let last = tasks.pop();
        drop(tasks);
        assert_eq!(counted(&groups), 2);
        // The same own group with another parent is another membership.
        let lone = child(None, &groups[1]);
        drop(last);
        assert_eq!([counted(&groups[..1]), counted(&groups[1..])], [0, 1]);
        drop(lone);
        assert_eq!(counted(&groups), 0);
    }

    #[test]
    fn a_task_of_another_context_shares_no_batch() {
        let groups = groups(1);
        let join = |context| Membership::join(context, Some(&groups[0]), None).unwrap();
        let seats = [0, 1, 1, 0, 0, 1].map(join);
        assert_eq!(seats.map(|seat| seat.context), [0, 1, 1, 0, 0, 1]);
    }

    #[test]
    fn a_task_that_joins_an_abandoned_group_keeps_it() {
        let group = Arc::clone(&groups(1)[0]);
        let (task, weak) = (child(None, &group), Arc::downgrade(&group));
        drop(group);
        assert_eq!(weak.strong_count(), 1);
        drop(task);
        assert_eq!(weak.strong_count(), 0);
    }
}
