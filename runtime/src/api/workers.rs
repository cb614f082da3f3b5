//! What a program may choose and learn about the workers' threads.

use std::sync::Arc;

use taskweft_places::affinity::Cores;
use taskweft_scheduler::WorkerSettings;

use crate::base::error::{Error, ErrorKind, Result, catch};
use crate::base::report::Reports;

type Hook = Box<dyn Fn(usize) + Send + Sync>;

/// The index of the worker that calls this, from zero up to its context's
/// [`workers`](crate::Context::workers). `None` on any other thread.
///
/// ```
/// let ctx = taskweft::Context::builder().workers(1).build()?;
/// assert_eq!(ctx.task(()).run(|()| taskweft::worker_index()).wait()?, Some(0));
/// assert_eq!(taskweft::worker_index(), None);
/// # Ok::<(), taskweft::Error>(())
/// ```
pub fn worker_index() -> Option<usize> {
    taskweft_scheduler::worker_index()
}

#[derive(Default)]
pub(super) struct WorkerOptions {
    pub name: Option<Box<dyn Fn(usize) -> String + Send + Sync>>,
    pub on_start: Option<Hook>,
    pub on_exit: Option<Hook>,
    pub are_pinned: bool,
}

impl WorkerOptions {
    /// What fails on a worker's thread goes to `reports`.
    pub fn into_settings(
        self,
        mut settings: WorkerSettings,
        reports: &Arc<Reports>,
    ) -> Result<WorkerSettings> {
        if let Some(name) = self.name {
            settings.names = (0..settings.names.len()).map(name).collect();
        }
        if let Some(name) = settings.names.iter().find(|name| name.contains('\0')) {
            return Err(Error::invalid(format!(
                "a worker's name cannot have a NUL, as {name:?} does"
            )));
        }
        let cores = self.are_pinned.then(Cores::allowed).transpose();
        let cores = cores.map_err(pinning_error)?;
        let reporting = |hook: Option<Hook>, cores: Option<Cores>| -> Hook {
            let reports = reports.clone();
            Box::new(move |worker| {
                let pinned = (cores.as_ref()).map(|cores| cores.pin(worker).map_err(pinning_error));
                let called = (hook.as_ref()).map(|hook| {
                    catch(|| {
                        hook(worker);
                        Ok(())
                    })
                });
                let errors = pinned.into_iter().chain(called).filter_map(Result::err);
                errors.for_each(|error| reports.add(error));
            })
        };
        Ok(WorkerSettings {
            on_start: reporting(self.on_start, cores),
            on_exit: reporting(self.on_exit, None),
            ..settings
        })
    }
}

fn pinning_error(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("cannot pin the workers to cores: {error}"),
    )
}
