//! What the mock driver knows of its streams, and the checks that it makes on each operation.
//!
//! It shares no code with the sync map. As on CUDA, only a signal can be waited for or asked about.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use crate::device::{Point, StreamId};

/// What two operations can conflict on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Buffer(usize),
    /// By its address on the host. Tasks keep their order even where they use different replicas.
    Datum(usize),
}

/// One operation.
#[derive(Default)]
pub struct Step {
    /// With whether it writes.
    pub uses: Vec<(Resource, bool)>,
    pub is_short: bool,
    pub fails: bool,
    pub is_fatal: bool,
    pub task: Option<Weak<()>>,
    /// What a download puts where. It does so as late as it may.
    pub delivery: Option<(*mut u64, u64)>,
    pub must_land: bool,
    pub signalled: bool,
    pub waits: Vec<Point>,
    /// The last operation of each stream that it follows or is.
    pub clock: BTreeMap<StreamId, u64>,
}

// SAFETY: D4 governs the memory behind the address.
unsafe impl Send for Step {}

impl Step {
    fn follows(&self, point: Point) -> bool {
        self.clock.get(&point.stream) >= Some(&point.number)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.uses.iter().any(|&(resource, writes)| {
            (other.uses.iter()).any(|theirs| theirs.0 == resource && (writes || theirs.1))
        })
    }
}

#[derive(Default)]
pub struct Timeline {
    pub steps: Vec<Step>,
    /// The last operation whose batch has returned.
    pub submitted: u64,
    ran: u64,
    /// The last that `completed` has passed.
    pub passed: u64,
    pub notify: Option<(u64, Waker)>,
    pub is_submitting: bool,
    pub is_asked: bool,
}

impl Timeline {
    /// How far `completed` would get now, and whether a download that must land stops it.
    pub fn progress(&self) -> (u64, bool) {
        let ran = &self.steps[..self.ran as usize];
        let landing = ran.iter().position(|step| step.must_land);
        let landed = &ran[..landing.unwrap_or(ran.len())];
        let signal = landed.iter().rposition(|step| step.signalled);
        (
            signal.map_or(0, |index| index as u64 + 1),
            landing.is_some(),
        )
    }

    /// The signal that tells of an operation: the next one, or else a late one on the tail.
    pub fn signal_for(&mut self, number: u64) -> u64 {
        let steps = &mut self.steps[number as usize - 1..];
        let next = steps.iter().position(|step| step.signalled);
        let index = next.unwrap_or(steps.len() - 1);
        steps[index].signalled = true;
        assert!(
            (steps[1..=index].iter()).all(|step| step.is_short && step.waits.is_empty()),
            "the signal for operation {number} lies behind a long one or a wait"
        );
        number + index as u64
    }

    /// Passes what it can, and returns the numbers of the failures.
    pub fn pass(&mut self) -> Vec<u64> {
        if self.passed < self.steps.len() as u64 {
            self.signal_for(self.passed + 1);
        }
        let (first, last) = (self.passed + 1, self.progress().0);
        self.passed = last;
        let mut failures = Vec::new();
        for number in first..=last {
            let step = &self.steps[number as usize - 1];
            let is_alive = |task: &Weak<()>| task.strong_count() > 0;
            assert!(step.task.iter().all(is_alive), "D3: its task has ended");
            if let Some((address, value)) = step.delivery {
                // SAFETY: D4, and every datum's host memory is an `AtomicU64`.
                unsafe { AtomicU64::from_ptr(address) }.store(value, Ordering::Relaxed);
            }
            failures.extend(step.fails.then_some(number));
        }
        failures
    }

    pub fn land(&mut self) {
        let ran = &mut self.steps[..self.ran as usize];
        ran.iter_mut().for_each(|step| step.must_land = false);
    }
}

/// The streams of all devices.
#[derive(Default)]
pub struct Timelines(BTreeMap<StreamId, Timeline>);

impl Timelines {
    pub fn of(&mut self, stream: StreamId) -> &mut Timeline {
        self.0.entry(stream).or_default()
    }

    pub fn step(&self, point: Point) -> &Step {
        &self.0[&point.stream].steps[point.number as usize - 1]
    }

    pub fn has(&self, point: Point) -> bool {
        (self.0.get(&point.stream)).is_some_and(|timeline| timeline.submitted >= point.number)
    }

    /// The operations that the host cannot know to be over.
    pub fn unpassed(&self) -> impl Iterator<Item = (Point, &Step)> {
        self.0.iter().flat_map(|(stream, timeline)| {
            let points = (1..).map(|number| stream.at(number));
            points.zip(&timeline.steps).skip(timeline.passed as usize)
        })
    }

    /// Checks that the operation follows all that it conflicts with, by no more waits than it needs.
    pub fn append(&mut self, point: Point, mut step: Step) {
        let count = self.of(point.stream).steps.len() as u64;
        assert_eq!(point.number, count + 1, "operations are out of order");
        let previous = (count > 0).then(|| point.stream.at(count));
        let direct: Vec<Point> = step.waits.iter().copied().chain(previous).collect();
        for (index, &wait) in step.waits.iter().enumerate() {
            let mut others = direct.iter().enumerate().filter(|other| other.0 != index);
            assert!(
                step.conflicts_with(self.step(wait))
                    && !others.any(|(_, &other)| self.step(other).follows(wait)),
                "{point:?} need not wait for {wait:?}"
            );
            self.of(wait.stream).signal_for(wait.number);
        }
        step.clock.insert(point.stream, point.number);
        for (&stream, &number) in direct.iter().flat_map(|&other| &self.step(other).clock) {
            let known = step.clock.entry(stream).or_default();
            *known = number.max(*known);
        }
        for (earlier, other) in self.unpassed() {
            assert!(
                step.follows(earlier) || !step.conflicts_with(other),
                "{point:?} may overlap {earlier:?}"
            );
        }
        self.of(point.stream).steps.push(step);
    }

    /// Runs an operation, with all that it follows.
    pub fn run(&mut self, point: Point) {
        for (stream, number) in self.step(point).clock.clone() {
            let timeline = self.of(stream);
            timeline.ran = timeline.ran.max(number);
        }
    }

    /// Takes the wakers whose operations `completed` would pass.
    pub fn due(&mut self) -> Vec<Waker> {
        let due = self.0.values_mut().filter_map(|timeline| {
            let completed = timeline.progress().0;
            timeline.notify.take_if(|(number, _)| *number <= completed)
        });
        due.map(|(_, waker)| waker).collect()
    }
}
