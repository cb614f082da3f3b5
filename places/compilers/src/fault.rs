//! The fault of a call that is refused.

use taskweft_places::{Fault, FaultKind};

pub(crate) fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Invalid, message)
}
