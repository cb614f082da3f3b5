//! Fork and join: each half runs once, between the fork and the join, and no waiter is forgotten.

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Poll;

use super::rig::{Counter, Rig, UNLIMITED, Value, model, wait};
use crate::host::pool::halves::{Half, Halves, Position};
use crate::sync::explore::{explore, race};
use crate::sync::{Condvar, Mutex, thread};

fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    crate::join(|code| code(&|half| half()), a, b)
}

/// Runs a job that must bump each value once.
fn bumps<const N: usize>(rig: &Rig, code: fn(&[Value; N])) {
    wait(rig.job(&[], move |_| {
        let values = [(); N].map(|()| Value::default());
        values.iter().for_each(|value| _ = value.bump());
        code(&values);
        assert_eq!(values.each_ref().map(Value::get), [2; N]);
        Poll::Ready(())
    }));
}

#[repr(C)]
struct Counted {
    half: Half,
    value: Value,
    runs: Counter,
}

// SAFETY: loom reports the races that this would allow.
unsafe impl Sync for Counted {}

impl Counted {
    fn run(&self) {
        assert_eq!((self.value.bump(), self.runs.add()), (1, 1));
    }
}

/// The owner opens one join, and within it two more in turn, beside a thief that tries twice.
#[test]
fn a_half_is_either_stolen_or_taken_back() {
    explore(3, || {
        let counted = |()| Counted {
            half: Half::new(|_| ()),
            value: Value::default(),
            runs: Counter::default(),
        };
        let shared = Arc::new((Halves::default(), [(); 3].map(counted)));
        let own = shared.clone();
        let thief = thread::spawn(move || {
            for _ in 0..2 {
                if let Some((half, ())) = own.0.steal(|| Some(())) {
                    // SAFETY: it is the start of a `Counted` that `own` keeps alive.
                    unsafe { half.cast::<Counted>().as_ref() }.run();
                }
            }
        });
        let (halves, [outer, inner @ ..]) = &*shared;
        let fork = |older: Position, counted: &Counted, first: &dyn Fn(Position)| {
            let half = NonNull::from(counted).cast();
            counted.value.bump();
            // SAFETY: this is the owner, and every half outlives the thief.
            unsafe {
                halves.push(older, half);
                first(Position::of(half));
                if halves.take_back(older) {
                    counted.run();
                }
            }
        };
        fork(Position::default(), outer, &|older| {
            inner.iter().for_each(|own| fork(older, own, &|_| ()))
        });
        thief.join().unwrap();
        assert_eq!(shared.1.each_ref().map(|own| own.runs.get()), [1; 3]);
    });
}

#[test]
fn a_waiter_steals_from_its_thief() {
    model(2, UNLIMITED, 2, |rig| {
        bumps(rig, |[a]| {
            let started = Arc::new((Mutex::new(false), Condvar::default()));
            let first = || {
                let mut is_started = started.0.lock();
                while !*is_started {
                    is_started = started.1.wait(is_started);
                }
            };
            join(first, || {
                *started.0.lock() = true;
                started.1.notify_one();
                join(|| (), || a.bump())
            });
        });
    });
}

/// There is room for one guest. The job's own thread plays a second, and the other worker may steal.
#[test]
fn guests_never_share_a_list_of_halves() {
    model(2, UNLIMITED, 1, |rig| {
        let scheduler = rig.scheduler.clone();
        wait(rig.job(&[], move |job| {
            let (scheduler, parent) = (scheduler.clone(), job.parent());
            let visit = move || {
                let value = Value::default();
                value.bump();
                let fork = || _ = join(|| (), || value.bump());
                // SAFETY: the job joins the other thread before it ends.
                unsafe { parent.enter(|| scheduler.as_guest(fork)) };
                assert_eq!(value.get(), 2);
            };
            race(visit.clone(), visit);
            Poll::Ready(())
        }));
    });
}
