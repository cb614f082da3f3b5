//! What a `cpu` stream's thread does.

use std::sync::Arc;

use super::DeviceState;
use super::executor::Executor;
use super::queue::Queue;
use super::sync::yield_briefly;
use super::timeline::Timeline;
use crate::command::{Command, Encoder};
use crate::device::Report;
use crate::error::Fault;
use crate::panics::contain;

/// An operation is any number of the first two, and then a `Run`.
pub(super) enum Instruction {
    Wait(Arc<Timeline>, u64),
    /// It failed in the submission.
    Fail(Fault),
    Run {
        number: u64,
        /// Its references last only until the timeline passes `number` (D3).
        command: Command<'static>,
        timed: bool,
    },
}

pub(super) struct Worker {
    pub device: Arc<DeviceState>,
    pub timeline: Arc<Timeline>,
    pub delays: fastrand::Rng,
}

impl Worker {
    /// Runs instructions until the queue is closed and drained.
    pub fn serve(mut self, queue: &Queue<Instruction>) {
        let (mut instructions, mut failure) = (Vec::new(), None);
        while queue.take(&mut instructions) {
            for instruction in instructions.drain(..) {
                match instruction {
                    Instruction::Wait(other, number) => {
                        yield_briefly(|| other.completed() >= number);
                        other.wait(number);
                    }
                    Instruction::Fail(fault) => failure = failure.or(Some(fault)),
                    Instruction::Run {
                        number,
                        command,
                        timed,
                    } => {
                        let report = self.run(command, timed);
                        let failed = failure.take().map(Report::Failed);
                        self.timeline.complete(number, failed.or(report));
                    }
                }
            }
        }
    }

    fn run(&mut self, command: Command<'_>, timed: bool) -> Option<Report> {
        let device = &*self.device;
        let jitter = device.health.simulation.jitter;
        if !jitter.is_zero() {
            std::thread::sleep(jitter.mul_f64(self.delays.f64()));
        }
        let now = || device.opened.elapsed().as_secs_f64();
        let start = timed.then(now);
        // SAFETY: the contract of `submit`, and the operation's waits are over.
        let outcome = contain("the kernel", || unsafe { Executor(device).encode(command) });
        match outcome {
            Ok(()) => start.map(|start| Report::Ran(start..now())),
            Err(fault) => Some(Report::Failed(device.health.note(fault))),
        }
    }
}
