//! Why a command did not verify, and its exit status.

use std::fmt::Display;
use std::io::{self, Write};

use taskweft::ErrorKind;

/// What a subcommand returns.
pub type Outcome<T = ()> = Result<T, Failure>;

/// A message for stderr and an exit status.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// A wrong result or a failed task: status 1.
    pub fn wrong(message: impl Display) -> Self {
        let message = message.to_string();
        Self { status: 1, message }
    }

    /// Bad input or a missing device: status 2.
    pub fn input(message: impl Display) -> Self {
        let message = message.to_string();
        Self { status: 2, message }
    }

    /// Prints the message, and gives the exit status.
    pub fn announce(&self) -> u8 {
        // With stderr closed, the status is all that can be said.
        let _ = writeln!(io::stderr(), "error: {self}");
        self.status
    }
}

impl From<taskweft::Error> for Failure {
    fn from(error: taskweft::Error) -> Self {
        match error.first_cause().kind() {
            ErrorKind::Unavailable | ErrorKind::OutOfMemory => Self::input(error),
            _ => Self::wrong(error),
        }
    }
}

/// Prints a line on stderr that changes nothing about the exit status.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {message}");
}
