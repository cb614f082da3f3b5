//! What a build without the `drivers` feature has in place of the drivers: a refusal.

use crate::error::{Fault, FaultKind};

pub(crate) fn missing() -> Fault {
    let message = "this build has only `cpu` places and Rust kernels: enable the `drivers` feature of taskweft";
    Fault::new(FaultKind::Missing, message)
}
