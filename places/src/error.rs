//! What a driver call can report.

use std::fmt;

/// The result of a driver call.
pub type Result<T> = std::result::Result<T, Fault>;

/// What the caller may conclude from a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The driver or the device is not there. The message says what was looked for.
    Missing,
    /// An allocation failed. The device goes on.
    OutOfMemory,
    /// The arguments do not suit the kernel or the device. Nothing was enqueued.
    Invalid,
    /// A kernel did not compile or load. The message holds the diagnostics.
    Compile,
    /// A driver does not take back an image from `Device::compile`. The source may still build.
    Refused,
    /// This call or operation failed. The device goes on.
    Failed,
    /// The device is unusable from now on, and its memory is gone.
    Lost,
}

/// A failed driver call or device operation.
#[derive(Clone, Debug)]
pub struct Fault {
    /// What the caller may conclude.
    pub kind: FaultKind,
    /// Names the call and the cause.
    pub message: String,
}

// By hand, because a derive would add a parser of Rust to every user's build.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl Fault {
    /// A fault of this kind.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }
}

/// The fault of a call that is refused.
#[cold]
pub fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Invalid, message)
}
