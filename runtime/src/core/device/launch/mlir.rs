//! What a task does before it launches an MLIR function: it makes the results' data, and runs the earlier stages.

use std::task::{Poll, ready};

use taskweft_scheduler::JobContext;

use super::{Accesses, DeviceTask, LaunchSpec, accesses_of};
use crate::base::error::{Error, Result};
use crate::core::data::DeviceUse;
use crate::core::device::running::{MlirCall, Running};
use crate::core::device::stages::{StageSite, Stages};
use crate::core::engine::Attempt;
use crate::core::task::{TaskState, clear_poison, may_stop_midway};

impl DeviceTask {
    /// Makes the data for its function's results. Only then can the whole launch be checked.
    #[inline(never)]
    pub(super) fn poll_results(
        &mut self,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        if self.results.as_ref().is_some_and(|own| own.data.is_some()) {
            return Poll::Ready(Ok(()));
        }
        let label = state.label_or(|| self.default_name());
        let call = self.running.as_ref().and_then(Running::mlir);
        let (Some(results), Some(call)) = (&mut self.results, call) else {
            unreachable!("a call's function is loaded before its body is polled");
        };
        let accesses: Accesses<'_> = accesses_of(job).collect();
        let arguments = (&accesses[..], &self.spec.scalars.0[..]);
        let mut site = self
            .spec
            .site(self.submission, &mut self.attempt, state, job);
        // SAFETY: the accesses of a task that is being polled are granted.
        let turn =
            ready!(unsafe { results.poll_made(&call.loaded, arguments, &label, &mut site) })?;
        self.check_signature(state, job)?;
        if let Some((stages, turn)) = self.stages_mut().zip(turn) {
            stages.take_turn(turn);
        }
        Poll::Ready(Ok(()))
    }

    /// For an MLIR function on a CUDA or HIP place. Its launch is the last of these.
    #[inline]
    pub(super) fn launch_stages(&self) -> Option<&Stages> {
        self.running.as_ref()?.mlir()?.stages.as_ref()
    }

    /// Those, or before them the ones that size its results.
    #[inline]
    pub(super) fn stages_mut(&mut self) -> Option<&mut Stages> {
        let own = self.running.as_mut()?.mlir_mut()?.stages.as_mut();
        own.or_else(|| self.results.as_mut()?.stages.as_mut())
    }

    #[inline]
    pub(super) fn has_begun_stages(&self) -> bool {
        let sizing = || self.results.as_ref()?.stages.as_ref();
        (self.launch_stages().or_else(sizing)).is_some_and(Stages::has_begun)
    }

    /// A task that has planned nothing must be skipped, and so wait for what it follows and for the clearing
    /// of its accumulators (E7). With a turn it would count as begun.
    #[cold]
    pub(super) fn fail_unplanned(&mut self, why: Error) -> Error {
        self.stages_mut().into_iter().for_each(Stages::give_up);
        why
    }

    /// Runs a plan's stages up to the last, which it leaves for the task's own launch.
    #[inline(never)]
    pub(super) fn poll_stages(
        call: &mut MlirCall,
        (spec, submission, attempt): (&mut LaunchSpec, u64, &mut Attempt),
        accesses: &[DeviceUse<'_>],
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        let (Some(stages), None) = (&mut call.stages, &call.last_stage) else {
            return Poll::Ready(Ok(()));
        };
        let mut site = StageSite {
            shared: state.shared(),
            place: &spec.places[0],
            accesses,
            scratch: &spec.scratch,
            after: &spec.after,
            priority: state.priority(),
            submission,
            attempt,
            waker: &job.borrowed_waker(),
            check: &|| match may_stop_midway(job) {
                true => state.check_wanted(),
                false => Ok(()),
            },
            // Later this could clear a stage's own failure.
            planned: &|| clear_poison(job),
        };
        // SAFETY: `check_signature` started the run with these, and the accesses are granted.
        let last = ready!(unsafe { stages.poll_last(&mut site) })?;
        (spec.scratch).extend(Some(last.scratch_bytes()).filter(|&bytes| bytes > 0));
        call.last_stage = Some(last);
        Poll::Ready(Ok(()))
    }
}
