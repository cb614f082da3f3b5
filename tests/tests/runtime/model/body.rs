//! What the steps compute, and the record that they keep of their calls.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use taskweft::BoxError;

use super::arguments::Arguments;
use super::program::{Drivers, Flaw, Kind, Mode, Program, Script, Step};

/// All that a step has read: its data in order, and then its inputs.
pub fn digest(step: usize, values: impl IntoIterator<Item = u64>) -> u64 {
    let mix =
        |hash: u64, value: u64| (hash.rotate_left(7) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    values.into_iter().fold(mix(1, step as u64), mix)
}

pub fn initial(cell: usize) -> u64 {
    digest(cell, [])
}

/// Zero is its identity. Beyond that it is no more associative than a float sum.
pub fn append(total: u64, part: u64) -> u64 {
    match part {
        0 => total,
        _ => total.wrapping_mul(5).wrapping_add(part),
    }
}

/// Steps that may reorder use operations that hide it.
pub fn changed(mode: Mode, old: u64, digest: u64, index: usize) -> u64 {
    let term = digest.rotate_left(index as u32);
    match mode {
        Mode::Read => old,
        Mode::Write => old.wrapping_mul(3).wrapping_add(term),
        Mode::Overwrite => term,
        Mode::Commute | Mode::Sum => old.wrapping_add(term),
        Mode::Max => old.max(term),
        Mode::Ordered => append(old, term),
    }
}

/// The amount of something limited that running bodies hold.
#[derive(Default)]
pub struct Gauge {
    now: AtomicUsize,
    pub peak: AtomicUsize,
}

impl Gauge {
    fn hold(&self, amount: usize, meanwhile: impl FnOnce()) {
        self.peak
            .fetch_max(self.now.fetch_add(amount, SeqCst) + amount, SeqCst);
        meanwhile();
        self.now.fetch_sub(amount, SeqCst);
    }
}

#[derive(Default)]
pub struct Gauges {
    pub class: Gauge,
    pub memory: Gauge,
}

/// One call of a body. Only a loop's has an index other than zero.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub index: usize,
    pub digest: u64,
}

/// The code of one script's steps.
pub struct Bodies {
    program: Arc<Program>,
    number: usize,
    gauges: Arc<Gauges>,
    visits: Mutex<Vec<Vec<Visit>>>,
}

impl Bodies {
    pub fn new(program: &Arc<Program>, number: usize, gauges: &Arc<Gauges>) -> Arc<Self> {
        Arc::new(Self {
            visits: Mutex::new(vec![Vec::new(); program.scripts[number].steps.len()]),
            program: program.clone(),
            number,
            gauges: gauges.clone(),
        })
    }

    pub fn drivers(&self) -> Drivers {
        self.program.settings.drivers
    }

    pub fn script(&self) -> &Script {
        &self.program.scripts[self.number]
    }

    pub fn step(&self, step: usize) -> &Step {
        &self.script().steps[step]
    }

    /// Those of each step.
    pub fn visits(&self) -> Vec<Vec<Visit>> {
        self.visits.lock().unwrap().clone()
    }

    /// Ends a call. A flawed step fails only now, when it has changed its data.
    fn conclude(&self, id: usize, index: usize, digest: u64) -> Result<u64, BoxError> {
        let step = self.step(id);
        self.visits.lock().unwrap()[id].push(Visit { index, digest });
        // One index stands for a whole loop.
        if index != id % self.script().indices(step) {
            return Ok(digest);
        }
        self.gauges.class.hold(step.in_class.into(), || {
            self.gauges.memory.hold(step.memory, || {
                if step.slow {
                    thread::sleep(Duration::from_micros(100));
                }
            });
        });
        match step.flaw {
            Some(Flaw::Errs) => Err("planned".into()),
            // This prints nothing.
            Some(Flaw::Panics) => resume_unwind(Box::new("planned")),
            _ => Ok(digest),
        }
    }

    /// A whole task, given all that it reads and the elements of each datum that it changes.
    pub fn task(
        &self,
        id: usize,
        read: Vec<u64>,
        targets: Vec<Vec<&mut u64>>,
    ) -> Result<u64, BoxError> {
        let digest = digest(id, read);
        let changing = self
            .step(id)
            .uses
            .iter()
            .filter(|used| used.mode != Mode::Read);
        for (used, target) in changing.zip(targets) {
            for (index, element) in target.into_iter().enumerate() {
                *element = changed(used.mode, *element, digest, index);
            }
        }
        self.conclude(id, 0, digest)
    }

    /// One index of a loop, given what it reads. But for a halo, they do what one task with those accesses would.
    pub fn index(
        &self,
        id: usize,
        index: usize,
        source: &[u64],
        own: &mut u64,
        total: Option<&mut [u64]>,
    ) -> Result<u64, BoxError> {
        let (step, digest) = (self.step(id), digest(id, source.iter().copied()));
        *own = changed(step.uses[1].mode, *own, digest, index);
        let elements = total.into_iter().flatten().enumerate();
        for (at, element) in elements.skip(index).step_by(self.script().indices(step)) {
            *element = changed(step.uses[2].mode, *element, digest, at);
        }
        self.conclude(id, index, digest)
    }

    /// Its scalars are the inputs, the step, and a loop's bounds.
    pub fn kernel(&self, inputs: usize, call: &impl Arguments) -> Result<(), BoxError> {
        let id = call.scalar(inputs) as usize;
        let step = self.step(id);
        let len = |buffer: usize| self.script().views[step.uses[buffer].view].cells.len();
        // Scratch memory that a live replica shared would spoil that replica.
        if step.scratch > 0 {
            (call.write(step.uses.len(), step.scratch / size_of::<u64>())).fill(!0);
        }
        if let Kind::Spread(_) = step.kind {
            let row = self.script().views[step.uses[1].view].row_len();
            let [first, count] = [1, 2].map(|bound| call.scalar(bound) as usize * row);
            let window = |index| self.script().window(step, index);
            let held = window(first).start..window(first + count - 1).end;
            let (source, own) = (call.read(0, held.len()), call.write(1, count));
            let mut total = step.uses.get(2).map(|_| call.write(2, len(2)));
            for (own, index) in own.iter_mut().zip(first..) {
                let source = &source[window(index).start - held.start..][..window(index).len()];
                self.index(id, index, source, own, total.as_deref_mut())?;
            }
            return Ok(());
        }
        let (mut read, mut targets) = (Vec::new(), Vec::new());
        for (buffer, used) in step.uses.iter().enumerate() {
            match used.mode {
                Mode::Read => read.extend(call.read(buffer, len(buffer))),
                _ => targets.push(call.write(buffer, len(buffer)).iter_mut().collect()),
            }
        }
        read.extend((0..inputs).map(|input| call.scalar(input)));
        self.task(id, read, targets).map(drop)
    }
}
