//! Orders an access behind those to other data that overlap its own.

use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::completions::Waiter;
use super::join::Join;
use super::member::{Family, Member, Roll, Standing};
use super::state::{DependencyState, EXCLUSIVE_KEY, READ_KEY};
use crate::host::access::{Mode, RawAccess};
use crate::overlaps::{Progress, Right};
use crate::rect::Rect;
use crate::sync::{Mutex, Ordering, relax};

/// The holder of a ticket lock that is no job. No access has this address.
const NO_JOB: usize = 1;

/// Counts of released accesses to wait for.
type Targets<'a> = SmallVec<[(&'a Member, u64); 8]>;

/// A datum, and the cells of its whole that it has.
pub(super) struct Relative {
    pub slot: NonNull<()>,
    pub rect: Rect,
    pub retain: unsafe fn(NonNull<()>),
}

/// Makes a new datum a view of a whole, which gets a family if it has none.
///
/// # Safety
/// The caller has a handle to both, and the only one to the view, which has had no access.
pub(super) unsafe fn adopt(whole: Relative, view: Relative) {
    // SAFETY: T3, by the caller's handle.
    let state = unsafe { DependencyState::at(whole.slot) };
    let (lock, mut attempt) = (&state.submissions.lock, 0u32);
    while (lock.compare_exchange(0, NO_JOB, Ordering::Acquire, Ordering::Relaxed)).is_err() {
        relax(attempt);
        attempt = attempt.saturating_add(1);
    }
    // SAFETY: T5, by the whole's ticket lock and the view's only handle.
    unsafe {
        let first = state.member().unwrap_or_else(|| {
            let family = Arc::<Family>::default();
            enter(&family, &mut family.roll.lock(), whole)
        });
        enter(&first.family, &mut first.family.roll.lock(), view);
    }
    lock.store(0, Ordering::Release);
}

/// # Safety
/// T3 holds for `'a`, and the caller may change the datum's membership (T5). A datum that has had an access
/// is its family's first.
unsafe fn enter<'a>(family: &Arc<Family>, roll: &mut Roll, datum: Relative) -> &'a Member {
    // SAFETY: the caller's promise.
    let submissions = unsafe { &DependencyState::at(datum.slot).submissions };
    let issued = submissions.issued.get();
    let written = match submissions.epoch_key.get() {
        READ_KEY => submissions.epoch_start.get(),
        _ => issued,
    };
    let range = (datum.rect, roll.next_id);
    roll.next_id += 1;
    roll.members += 1;
    let member = NonNull::from(Box::leak(Box::new(Member {
        family: family.clone(),
        range,
        slot: datum.slot,
        retain: datum.retain,
        standing: Mutex::new(Standing {
            issued,
            written,
            right: Right::None,
            named: Right::None,
        }),
    })));
    if issued > 0 {
        let meet = |_| unreachable!("it is alone");
        let _ = (roll.overlaps).look_up(range, member, Right::Write, |_| false, meet);
    }
    submissions.member.set(Some(member));
    // SAFETY: T5.
    unsafe { member.as_ref() }
}

/// Takes a datum out of its family, if it has one.
///
/// # Safety
/// The caller may change the datum's membership (T5). It is alone there, or has no unreleased access.
unsafe fn leave(state: &DependencyState) {
    let Some(member) = state.submissions.member.replace(None) else {
        return;
    };
    {
        // SAFETY: T5.
        let member = unsafe { member.as_ref() };
        let mut family = member.family.roll.lock();
        family.overlaps.remove(member.range);
        family.members -= 1;
    }
    // SAFETY: `enter` leaked it, and by T5 nothing can find it any more.
    drop(unsafe { Box::from_raw(member.as_ptr()) });
}

/// Drops the datum now, or after its last access.
///
/// # Safety
/// Called once, by the last handle.
#[cold]
pub(super) unsafe fn destroy_when_unused(slot: NonNull<DependencyState>) {
    // SAFETY: T3, by that handle.
    let state = unsafe { slot.as_ref() };
    let issued = state.submissions.issued.get();
    let completions = &state.completions;
    if completions.has_reached(issued) || !completions.wait_for_end(issued) {
        // SAFETY: every access is released, and by T4 none touches the datum again without a share.
        unsafe { destroy(slot.cast()) };
    }
}

/// Gives up the share in a datum that its handles and accesses had.
///
/// # Safety
/// Called once, when it has neither a handle nor an unreleased access.
pub(super) unsafe fn destroy(slot: NonNull<()>) {
    // SAFETY: that share keeps the state alive until the last call, and nobody else can name it (T3, T5).
    unsafe {
        let state = DependencyState::at(slot);
        leave(state);
        (state.submissions.drop_share)(slot);
    }
}

fn needed(access: RawAccess) -> Right {
    match (access.mode(), access.number()) {
        (Mode::Shared, READ_KEY) => Right::Read,
        _ => Right::Write,
    }
}

/// Counts a job's accesses as issued with no family's lock, if each member has the right already (T7). A whole
/// never does so, since it must notice when its last view has gone.
#[inline]
fn use_rights<'a>(members: impl Iterator<Item = (&'a DependencyState, &'a Member, Right)>) -> bool {
    let mut held = SmallVec::<[_; 8]>::new();
    for (state, member, needed) in members {
        match (!member.is_whole()).then(|| member.standing.try_lock()) {
            Some(Some(standing)) if standing.right >= needed => {
                held.push((state, standing, needed))
            }
            _ => return false,
        }
    }
    for (state, standing, needed) in &mut held {
        standing.issue(state.submissions.issued.get() + 1, *needed);
    }
    true
}

/// Gives a job's data the joins that its accesses need, and counts those accesses as issued in their
/// families. True if two of them overlap, and are not both reads.
///
/// # Safety
/// The caller holds a handle to the datum of every tracked access, and its ticket lock. It takes the next
/// ticket of each before it lets go.
#[inline(never)]
pub(super) unsafe fn order_by_range(accesses: &[RawAccess]) -> bool {
    let tracked = accesses.iter().filter(|access| access.is_tracked());
    let members = tracked.filter_map(|&access| {
        // SAFETY: T3 and T5, by the caller's promise.
        unsafe {
            let state = DependencyState::of(access);
            Some((state, state.member()?, needed(access)))
        }
    });
    if use_rights(members.clone()) {
        return false;
    }
    let mut firsts: SmallVec<[_; 4]> = members.clone().map(|(_, member, _)| member).collect();
    firsts.sort_unstable_by_key(|member| member.family.number);
    firsts.dedup_by_key(|member| member.family.number);
    let mut families: SmallVec<[_; 4]> = firsts
        .iter()
        .map(|first| first.family.roll.lock())
        .collect();

    let (mut clashes, mut barriers) = (false, Vec::new());
    for (_, member, needed) in members.clone() {
        let mut standing = member.standing.lock();
        standing.named = needed;
        let has_right = standing.right >= needed;
        drop(standing);
        if !has_right {
            let family = firsts.partition_point(|first| first.family.number < member.family.number);
            let roll = &mut *families[family];
            // SAFETY: this holds the member's ticket lock and its family's lock.
            clashes |= unsafe {
                look_up(roll, member, needed, true).unwrap_or_else(|hull| {
                    barriers.push(add_barrier(&member.family, roll, hull));
                    look_up(roll, member, needed, false) == Ok(true)
                })
            };
        }
    }
    // Only now, so that no join waits for the job that it is for.
    for (state, member, needed) in members {
        (member.standing.lock()).issue(state.submissions.issued.get() + 1, needed);
    }

    let alone = (firsts.iter().zip(families)).filter(|(_, family)| family.members == 1);
    let alone: SmallVec<[_; 4]> = alone.map(|(member, _)| member.slot).collect();
    for slot in alone {
        // SAFETY: T3 and T5, by the caller's promise. Its ticket lock keeps it alone.
        unsafe { leave(DependencyState::at(slot)) };
    }
    // SAFETY: this stands for a barrier's only handle, and no family is locked any more (T5).
    (barriers.into_iter()).for_each(|barrier| unsafe { destroy_when_unused(barrier) });
    clashes
}

/// Adds a member with no contents, whose only access is a join behind all that overlaps the rectangle.
///
/// # Safety
/// As for [`look_up`].
#[cold]
unsafe fn add_barrier(
    family: &Arc<Family>,
    roll: &mut Roll,
    rect: Rect,
) -> NonNull<DependencyState> {
    /// # Safety
    /// The barrier has a share during the call.
    unsafe fn retain(slot: NonNull<()>) {
        // SAFETY: the pointer came from `Arc::into_raw`, and the caller promises the rest (T5).
        unsafe { Arc::increment_strong_count(slot.cast::<DependencyState>().as_ptr()) };
    }
    /// # Safety
    /// The caller has a share in the barrier.
    unsafe fn drop_share(slot: NonNull<()>) {
        // SAFETY: the caller's promise (T3, T4).
        unsafe { Arc::decrement_strong_count(slot.cast::<DependencyState>().as_ptr()) };
    }
    // No job ever names it, so it needs no scheduler.
    let state = Arc::into_raw(Arc::new(DependencyState::new(0, drop_share))).cast_mut();
    let state = NonNull::new(state).expect("an `Arc` is never null");
    // SAFETY: T5, since nobody else can name it, and the caller's promise.
    unsafe {
        let member = enter(
            family,
            roll,
            Relative {
                slot: state.cast(),
                rect,
                retain,
            },
        );
        let _ = look_up(roll, member, Right::Write, false);
        let issued = state.as_ref().submissions.issued.get();
        member.standing.lock().issue(issued, Right::Write);
    }
    state
}

/// Gains a right for a member. True if it meets an access of the same job that it conflicts with. If it
/// `may_ask`, it may ask for a barrier instead.
///
/// # Safety
/// The caller holds the ticket locks of all the job's data, and this is the member's family.
unsafe fn look_up(
    family: &mut Roll,
    member: &Member,
    needed: Right,
    may_ask: bool,
) -> Result<bool, Rect> {
    let is_unfinished = |other: NonNull<Member>| {
        // SAFETY: T5, by the family's lock.
        let (other, state) = unsafe { (other.as_ref(), DependencyState::at(other.as_ref().slot)) };
        let standing = *other.standing.lock();
        let target = standing.target(needed);
        may_ask
            && standing.named == Right::None
            && !state.completions.has_released(target, standing.issued)
    };
    let (mut targets, mut clashes) = (Targets::new(), false);
    let meet = |other: NonNull<Member>| {
        // SAFETY: T5, by the family's lock.
        let (other, state) = unsafe { (other.as_ref(), DependencyState::at(other.as_ref().slot)) };
        let mut standing = other.standing.lock();
        let Standing {
            issued,
            written,
            named,
            ..
        } = *standing;
        let has_released = |count| state.completions.has_released(count, issued);
        let progress = match () {
            () if named != Right::None => Progress::Named,
            () if has_released(issued) => Progress::Idle,
            () if has_released(written) => Progress::Reading,
            () => Progress::Writing,
        };
        standing.right = match progress {
            Progress::Idle => Right::None,
            _ => standing.right.beside(needed),
        };
        let target = standing.target(needed);
        if !has_released(target) {
            targets.push((other, target));
        }
        if progress == Progress::Named && named.max(needed) == Right::Write {
            clashes = true;
            // The job holds this ticket lock too, and must not join an epoch that it waits for (T6).
            state.submissions.epoch_key.set(EXCLUSIVE_KEY);
        }
        progress
    };
    // The pointer that `enter` made, which outlasts this borrow.
    // SAFETY: T3, by the caller's promise.
    let state = unsafe { DependencyState::at(member.slot) };
    let own = state.submissions.member.get().expect("it is a member");
    family
        .overlaps
        .look_up(member.range, own, needed, is_unfinished, meet)?;
    member.standing.lock().right = if clashes { Right::None } else { needed };
    if clashes {
        state.submissions.epoch_key.set(EXCLUSIVE_KEY);
    }
    if !targets.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { add_join(state, member, targets) };
    }
    Ok(clashes)
}

/// Makes the member's later accesses wait for the targets.
///
/// # Safety
/// The caller holds the member's ticket lock and its family's lock, and the targets are of that family.
unsafe fn add_join<'a>(state: &DependencyState, member: &'a Member, mut targets: Targets<'a>) {
    let submissions = &state.submissions;
    let ticket = submissions.issued.replace(submissions.issued.get() + 1);
    submissions.epoch_key.set(EXCLUSIVE_KEY);
    targets.push((member, ticket));
    let access = RawAccess::new(member.slot, Mode::Exclusive, ticket, 0);
    // One more, so that it cannot end before it has been left with them all.
    let (join, mut reached) = (Arc::new(Join::new(access, targets.len() + 1)), 1);
    for (other, target) in targets {
        // SAFETY: T5 keeps the share of the datum's handles there, so this one is not the last. If the
        // waiter is kept, so is the share (T4).
        unsafe {
            let state = DependencyState::at(other.slot);
            (other.retain)(other.slot);
            if (state.completions.wait(target, Waiter::Join(join.clone()))).is_err() {
                (state.submissions.drop_share)(other.slot);
                reached += 1;
            }
        }
    }
    if join.arrive(reached) {
        let is_awaited = state.completions.increment();
        debug_assert!(!is_awaited, "nobody knows of its ticket yet");
    }
}
