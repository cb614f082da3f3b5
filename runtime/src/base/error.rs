//! The one error type.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use taskweft_places::{Fault, FaultKind};
use taskweft_scheduler::discard;

use crate::base::label::Label;

/// The result of a task or of a call into the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that a task's body may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// `Ok(value)` with its error type named, for a body that uses `?`.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let parsed = ctx.task(()).try_run(|()| taskweft::ok("7".parse::<u32>()? + 1));
/// assert_eq!(parsed.wait()?, 8);
/// # Ok::<(), taskweft::Error>(())
/// ```
pub fn ok<T>(value: T) -> Result<T, BoxError> {
    Ok(value)
}

/// What went wrong, to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The task's body or kernel panicked.
    Panicked,
    /// The task's body or kernel returned an error. See [`Error::downcast_ref`].
    Failed,
    /// The task needed what a failed task should have made. See [`Error::first_cause`].
    Skipped,
    /// The task's group was cancelled, or its deadline passed, before the task started or while it could still stop.
    Cancelled,
    /// A wait ran out of time. The work goes on.
    TimedOut,
    /// The context is closed.
    Closed,
    /// An argument or a combination of accesses is not allowed.
    Invalid,
    /// Code inside a task tried to block on unfinished work.
    WaitInTask,
    /// A driver, device, compiler, feature or thread is not to be had.
    Unavailable,
    /// Host or device memory, or a place's budget, is too small.
    OutOfMemory,
    /// A kernel did not compile or load.
    Compile,
    /// A driver call failed. The device goes on.
    Device,
    /// The device is unusable, and the data that was valid only there is lost.
    DeviceLost,
    /// A task awaited work that cannot end before the task itself has.
    Deadlock,
}

/// A failure, with the task that it happened to and its first cause. Clones are cheap.
///
/// ```
/// use taskweft::{Context, ErrorKind};
///
/// let ctx = Context::new()?;
/// let count = ctx.value(0u32);
/// ctx.task(count.write()).name("parse").try_run(|n| "x".parse().map(|v| *n = v));
/// let error = ctx.task(count.read()).run(|n| *n).wait().unwrap_err();
///
/// assert_eq!(error.kind(), ErrorKind::Skipped);
/// assert_eq!(error.first_cause().task_name(), Some("parse"));
/// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// Tells an error of the runtime's from a user's panic that carries one.
struct Raised(Error);

/// Whose failure an error is.
#[derive(Clone)]
enum Origin {
    /// No task's yet: that of a copy, a device or a call. It counts against the first task that needs
    /// what failed.
    Runtime,
    /// This task's. Those that need its results are skipped.
    Task(Label),
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    origin: Origin,
    /// Follows the task's name, if there is one.
    message: Cow<'static, str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// Never has a cause itself, so chains of skipped tasks keep no history.
    cause: Option<Error>,
    count: usize,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the task that this happened to, if it was given one.
    pub fn task_name(&self) -> Option<&str> {
        self.task()?.name.as_deref()
    }

    /// The source line that submitted that task.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        Some(self.task()?.location.0)
    }

    /// For a skipped task, the failure that started it all. Otherwise this error.
    pub fn first_cause(&self) -> &Self {
        self.0.cause.as_ref().unwrap_or(self)
    }

    /// The error that the first cause's body returned, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.first_cause().0.source.as_deref()?.downcast_ref()
    }

    /// How many failures this stands for. It exceeds one only in the report of a wait for many tasks.
    pub fn count(&self) -> usize {
        self.0.count
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Details {
            kind,
            origin: Origin::Runtime,
            message: message.into(),
            source: None,
            cause: None,
            count: 1,
        }))
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the context is closed")
    }

    /// Unwinds, silently, to the [`catch`] around a task's code, which gives this error.
    pub(crate) fn raise(self) -> ! {
        std::panic::resume_unwind(Box::new(Raised(self)))
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        if let Some(Raised(error)) = payload.downcast_ref() {
            return error.clone();
        }
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let error = Self::new(
            ErrorKind::Panicked,
            text.unwrap_or("(no message)").to_owned(),
        );
        discard(payload);
        error
    }

    /// Formats the user's error at once, so call it where a panic is caught.
    pub(crate) fn failed(source: BoxError) -> Self {
        Self::wrapping(ErrorKind::Failed, source)
    }

    pub(crate) fn wrapping(kind: ErrorKind, source: BoxError) -> Self {
        Self::new(kind, source.to_string()).edit(|details| details.source = Some(source.into()))
    }

    pub(crate) fn skipped(cause: &Self) -> Self {
        Self::new(ErrorKind::Skipped, "")
            .edit(|details| details.cause = Some(cause.first_cause().clone()))
    }

    pub(crate) fn from_fault(fault: Fault, what: impl fmt::Display) -> Self {
        let kind = match fault.kind {
            FaultKind::Missing => ErrorKind::Unavailable,
            FaultKind::OutOfMemory => ErrorKind::OutOfMemory,
            FaultKind::Invalid => ErrorKind::Invalid,
            FaultKind::Compile | FaultKind::Refused => ErrorKind::Compile,
            FaultKind::Failed => ErrorKind::Device,
            FaultKind::Lost => ErrorKind::DeviceLost,
        };
        Self::new(kind, format!("{what}: {fault}"))
    }

    fn task(&self) -> Option<&Label> {
        match &self.0.origin {
            Origin::Runtime => None,
            Origin::Task(label) => Some(label),
        }
    }

    /// Whether the first cause is a task's own failure, and not that of a copy, a device or a call.
    pub(crate) fn originates_in_task(&self) -> bool {
        self.first_cause().task().is_some()
    }

    /// Attributes the error to a task, unless it names one already.
    pub(crate) fn of(self, label: &Label) -> Self {
        if self.task().is_some() {
            self
        } else {
            self.edit(|details| details.origin = Origin::Task(label.clone()))
        }
    }

    pub(crate) fn counted(self, count: usize) -> Self {
        self.edit(|details| details.count = count)
    }

    /// A copy that holds no user value, and so may be dropped under a lock.
    pub(crate) fn text_only(&self) -> Self {
        self.clone().edit(|details| {
            details.source = None;
            details.cause = details.cause.as_ref().map(Self::text_only);
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// Runs user code, and turns its panic into an error.
#[inline]
pub(crate) fn catch<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code))
        .unwrap_or_else(|payload| Err(Error::panicked(payload)))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            kind,
            message,
            cause,
            count,
            ..
        } = &*self.0;
        if let Some(task) = self.task() {
            let verb = match kind {
                ErrorKind::Panicked => "panicked",
                ErrorKind::Skipped => "was skipped",
                ErrorKind::Cancelled => "was cancelled",
                ErrorKind::Invalid | ErrorKind::Closed => "was refused",
                _ => "failed",
            };
            write!(f, "{task} {verb}: ")?;
        }
        f.write_str(message)?;
        if let Some(cause) = cause {
            write!(f, "{cause}")?;
        }
        if *count > 1 {
            write!(f, " (the first of {count} failures)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    /// The text already holds that of the user's error, so the chain goes on from there.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.first_cause().0.source.as_ref()?.source()
    }
}

// An error is immutable, whatever the user's error inside it is.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}
