//! What a rank's lanes share.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::agreement::Agreement;
use super::meter::Meter;
use super::progress::Command;
use crate::api::context::Context;
use crate::base::error::{Error, Result};

/// This rank's side of the cluster.
pub(super) struct Connection {
    pub context: Context,
    pub agreement: Arc<Agreement>,
    pub meter: Arc<Meter>,
    pub commands: Sender<Command>,
}

impl Connection {
    /// Breaks the cluster on an error, which the other ranks could not otherwise know of (M4).
    pub fn or_break<R>(&self, outcome: Result<R>) -> Result<R> {
        outcome.inspect_err(|error| {
            let text = format!("rank {} cannot go on: {error}", self.agreement.rank);
            self.agreement.fail(Error::new(error.kind(), text));
        })
    }
}
