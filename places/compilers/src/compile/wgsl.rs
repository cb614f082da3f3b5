//! The steps that WGSL adds to a compile: its translation before, and for `cpu` the C compiler and the load.

use std::env;

#[cfg(feature = "wgsl")]
use taskweft_places::Kind;
use taskweft_places::{Fault, FaultKind, HostKernel};

use super::cache::create_private_folder;
use super::sandbox::Sandbox;
use super::{Artifact, CompileError, Request, Settings};
use crate::wgsl::host;
use crate::wgsl::signature::Signature;
#[cfg(feature = "wgsl")]
use crate::wgsl::translate::{Order, Verdict};

/// The request for the target's own language, and the signature of its first entry point.
#[cfg(feature = "wgsl")]
pub(super) fn translate(request: &Request) -> Result<(Request, Option<Signature>), CompileError> {
    use super::{CompileErrorKind, Language};
    use crate::artifact::family;

    let Request { name, target, .. } = request;
    let (kind, language) = match family(target) {
        Some(kind @ Kind::Cpu) => (kind, Language::C),
        Some(kind @ Kind::Cuda) => (kind, Language::Cuda),
        Some(kind @ Kind::Hip) => (kind, Language::Hip),
        _ if target == "opencl" => (Kind::OpenCl, Language::OpenCl),
        _ => {
            let message =
                format!("WGSL needs a target such as cpu, sm_80 or gfx942, not {target:?}");
            return Err(CompileError::new(CompileErrorKind::Unsupported, message));
        }
    };
    let (text, signatures) = verdict(order(request, kind).run())?;
    let translated = Request {
        // A warning would be about our text, which the user cannot mend.
        options: vec!["-w".into()],
        tuning_spec: request.tuning_spec.clone(),
        ..Request::new(language, text, name, target)
    };
    Ok((translated, signatures.into_iter().next()))
}

#[cfg(feature = "wgsl")]
pub(super) fn order(request: &Request, kind: Kind) -> Order<'_> {
    Order {
        source: request.text(),
        name: &request.name,
        entry: request.entry.as_deref(),
        options: &request.options,
        kind,
    }
}

#[cfg(feature = "wgsl")]
pub(super) fn verdict<T>(outcome: Verdict<T>) -> Result<T, CompileError> {
    let outcome = outcome.map_err(|error| CompileError::system("translate the WGSL", error))?;
    outcome.map_err(|diagnostics| CompileError {
        diagnostics,
        ..CompileError::new(super::CompileErrorKind::Rejected, "the WGSL has errors")
    })
}

#[cfg(not(feature = "wgsl"))]
pub(super) fn translate(request: &Request) -> Result<(Request, Option<Signature>), CompileError> {
    Err(super::find::missing(
        request.language,
        None,
        "is not in this build",
    ))
}

pub(super) fn compile_for_host(
    sandbox: &mut Sandbox,
    request: &Request,
    target: &[String],
) -> Result<Artifact, CompileError> {
    let source = sandbox.write(request.language.source_file(), request.text())?;
    let (bytes, log) = sandbox.compile(&source, &[target, &request.options].concat())?;
    Ok(Artifact {
        bytes: bytes.into(),
        warnings: vec![log],
        ..Artifact::default()
    })
}

/// # Safety
/// As for [`host::kernel`].
pub(super) unsafe fn host_kernel(library: &[u8], settings: &Settings) -> Result<HostKernel, Fault> {
    // SAFETY: the caller's promise.
    let load = |folder| unsafe { host::kernel(library, folder) };
    // Either folder may be read-only, or mounted so that code in it cannot run.
    let temporary = env::temp_dir();
    let loaded = load(&temporary).or_else(|error| {
        let cache = settings.cache_folder.as_deref().ok_or(error)?;
        create_private_folder(cache)?;
        load(cache)
    });
    loaded.map_err(|error| {
        let message = format!("cannot load its code from TMPDIR or the cache folder: {error}");
        Fault::new(FaultKind::Missing, message)
    })
}
