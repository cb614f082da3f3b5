//! WGSL for a `wgpu` device, which takes the checked module itself: no compiler of ours, and no cache.

use taskweft_places::{Device, Fault, Kind};

use super::job::{explain, in_memory};
use super::wgsl::{order, source_of, verdict};
use super::{CompileError, Request, StandIn};
use crate::wgsl::WgslProgram;

/// Checks the request's entry point and loads it. The inner error is the device's.
pub fn load_shader(
    request: &Request,
    device: &dyn Device,
) -> Result<Result<WgslProgram, Fault>, CompileError> {
    let source = match &request.stand_in {
        // wgpu compiles for itself, so it takes the source that the artifact holds.
        Some(StandIn::Compiled(artifact)) => Ok(source_of(artifact, request)),
        _ => in_memory(request),
    };
    let loaded = source.and_then(|source| verdict(order(&source, Kind::Wgpu).load(device)));
    loaded.map_err(|error| explain(request, error))
}
