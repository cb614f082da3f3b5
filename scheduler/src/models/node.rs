//! A node's state word: its handle, its output and its wakers.

use std::task::{Poll, Waker};

use super::rig::{Counter, Gate, Rig, UNLIMITED, Value, model, output, wait};
use crate::host::Handle;
use crate::sync::explore::{race, spawn};

/// A job that writes its output once the gate opens, and the count of that output's drops.
fn producer(rig: &Rig) -> (Gate, Handle<Value>, Counter) {
    let (gate, value) = (Gate::default(), Value::default());
    let (inner, drops, mut value) = (gate.clone(), value.drops.clone(), Some(value));
    let job = rig.job(&[], move |job| {
        inner.poll(job).map(|()| {
            let value = value.take().unwrap();
            value.bump();
            value
        })
    });
    (gate, job, drops)
}

#[test]
fn waiting_against_completion() {
    model(0, UNLIMITED, 4, |rig| {
        let (gate, mut job, drops) = producer(rig);
        let ((), number) = race(
            move || gate.open(),
            // The second poll replaces the first one's waker.
            || match job.poll(Waker::noop()) {
                Poll::Ready(value) => value.unwrap().get(),
                Poll::Pending => wait(job).get(),
            },
        );
        assert_eq!((number, drops.get()), (1, 1));
    });
}

#[test]
fn detaching_against_completion() {
    model(0, UNLIMITED, 4, |rig| {
        let (gate, job, drops) = producer(rig);
        race(move || gate.open(), || drop(job));
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn suspending_against_a_wake() {
    model(0, UNLIMITED, 4, |rig| {
        let (gate, polls) = (Gate::default(), Value::default());
        let inner = gate.clone();
        let ((), job) = race(
            move || gate.open(),
            || {
                rig.job(&[], move |job| {
                    let opened = inner.poll(job);
                    // After the gate's lock, so only the state word orders it before the next poll.
                    let earlier = polls.bump();
                    opened.map(|()| earlier)
                })
            },
        );
        assert!(output(job) <= 1);
    });
}

#[test]
fn two_wakes_resume_a_job_once() {
    model(0, UNLIMITED, 4, |rig| {
        let (sender, wakers) = std::sync::mpsc::channel();
        let polls = Value::default();
        let drops = polls.drops.clone();
        rig.job(&[], move |job| {
            if polls.bump() > 0 {
                return Poll::Ready(());
            }
            sender.send([job.waker(), job.waker()]).unwrap();
            Poll::Pending
        });
        let threads = wakers.recv().unwrap().map(|waker| spawn(|| waker.wake()));
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(drops.get(), 1);
    });
}
