//! Lets the closures that contribute to an ordered reduction run beside each other.

use std::task::{Poll, Waker, ready};

use taskweft_scheduler::RawAccess;
use taskweft_scheduler::sync::MutexGuard;

use crate::core::access::{Access, Declare, Lender, Numbered, Side, Sink, refusal};
use crate::core::shared::Shared;

/// Holds a task back, as an input does, until its numbers are within their windows (O2).
pub(super) struct Window(Vec<Numbered>);

impl Window {
    /// Numbers a task's ordered reductions, unless it has none or will be refused. The task must get
    /// its tickets before the guard is dropped (O1).
    pub fn enter<'a>(
        shared: &'a Shared,
        accesses: &mut impl Declare,
    ) -> Option<(Self, MutexGuard<'a, ()>)> {
        let (mut any, mut foreign) = (false, false);
        accesses.visit_ordinals(&mut |ordinal| {
            any = true;
            foreign |= ordinal.datum.shared.id() != shared.id();
        });
        if !any || foreign {
            return None;
        }
        let mut raw_accesses = Vec::new();
        accesses.declare(&mut Sink {
            push: |access| raw_accesses.push(access),
            on_device: false,
            in_order: true,
        });
        // SAFETY: T3, by the accesses' handles.
        if unsafe { refusal(&raw_accesses) }.is_some() {
            return None;
        }
        let (guard, mut numbers) = (shared.numbering.lock(), Vec::new());
        accesses.visit_ordinals(&mut |ordinal| numbers.push(ordinal.take_number()));
        Some((Self(numbers), guard))
    }
}

impl Declare for Window {
    type Kept = Self;

    const ACTIVE: bool = true;
    const INPUTS: bool = true;

    fn count(&self, _: Side) -> usize {
        0
    }

    fn declare(&self, _: &mut Sink<impl FnMut(RawAccess)>) {}

    fn keep(self) -> Self {
        self
    }

    fn poll_inputs(kept: &mut Self, waker: &Waker) -> Poll<()> {
        while let Some(number) = kept.0.last() {
            ready!(number.poll_window(waker));
            kept.0.pop();
        }
        Poll::Ready(())
    }
}

impl Access for Window {
    type Ref<'a> = ();

    unsafe fn lend<'a>(_: &'a mut Self, _: &mut Lender<'a>) {}
}
