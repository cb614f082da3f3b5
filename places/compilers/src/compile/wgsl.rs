//! The steps that WGSL adds to a compile: its translation before, and for `cpu` the C compiler and the load.

use std::env;
use std::sync::Arc;

#[cfg(feature = "wgsl")]
use taskweft_places::Kind;
use taskweft_places::{Fault, FaultKind, HostKernel};

use super::sandbox::Sandbox;
use super::{Artifact, CompileError, Request, Settings, StandIn};
use crate::artifact::part;
use crate::os::create_private_folder;
use crate::wgsl::host;
use crate::wgsl::signature::Signature;
#[cfg(feature = "wgsl")]
use crate::wgsl::translate::{Order, Verdict};

/// What a job keeps of the WGSL that it is a translation of.
pub(super) struct Origin {
    request: Request,
    /// The entry point to load, and its position among those of the translation.
    pub entry: Option<(usize, Arc<Signature>)>,
}

impl Origin {
    /// Notes in the translation's artifact all that [`lower`] needs to load it.
    pub fn label(&self, artifact: &mut Artifact, translation: &Request) {
        let Request { source, entry, .. } = &self.request;
        let options = self.request.options.iter().flat_map(|own| [own, "\0"]);
        let parts = [
            (part::WGSL_SOURCE, source.clone()),
            (part::WGSL_OPTIONS, options.collect::<String>().into()),
            (part::WGSL_TRANSLATION, translation.text_digest()[..].into()),
        ];
        let entry = entry.as_deref().map(|own| (part::WGSL_ENTRY, own.into()));
        let parts = parts.into_iter().chain(entry);
        (artifact.parts).extend(parts.map(|(name, bytes)| (name.into(), bytes)));
    }
}

/// The request for the WGSL that an artifact was compiled from.
pub(super) fn source_of(artifact: &Artifact, request: &Request) -> Request {
    let options = artifact.text(part::WGSL_OPTIONS).split_terminator('\0');
    Request {
        source: artifact.text(part::WGSL_SOURCE).into(),
        stand_in: None,
        options: options.map(String::from).collect(),
        ..request.clone()
    }
}

/// The request for the target's own language.
///
/// Compiled WGSL is translated again, for its signatures. Its code serves only if the translation is
/// the same, since how a launch calls that code may differ between releases. Otherwise it is compiled anew.
pub(super) fn lower(request: &Request) -> Result<(Request, Origin), CompileError> {
    let mut source = request.clone();
    if let Some(StandIn::Compiled(artifact)) = &request.stand_in {
        source = source_of(artifact, request);
        let compiled = Request {
            entry: Some(artifact.text(part::WGSL_ENTRY).to_owned()).filter(|own| !own.is_empty()),
            ..source.clone()
        };
        if let Ok((mut translation, signatures)) = translate(&compiled)
            && (artifact.parts.get(part::WGSL_TRANSLATION))
                .is_some_and(|digest| **digest == translation.text_digest())
            && let Some(entry) = select(signatures, request)
        {
            translation.stand_in = request.stand_in.clone();
            let (request, entry) = (compiled, Some(entry));
            return Ok((translation, Origin { request, entry }));
        }
    }
    let (translation, signatures) = translate(&source)?;
    let (entry, request) = (select(signatures, &source), source);
    Ok((translation, Origin { request, entry }))
}

fn select(signatures: Vec<Signature>, request: &Request) -> Option<(usize, Arc<Signature>)> {
    let is_it = |own: &Signature| request.entry.as_ref().is_none_or(|name| *name == own.entry);
    let (nth, signature) = (signatures.into_iter().enumerate()).find(|(_, own)| is_it(own))?;
    Some((nth, Arc::new(signature)))
}

#[cfg(feature = "wgsl")]
fn translate(request: &Request) -> Result<(Request, Vec<Signature>), CompileError> {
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
    Ok((translated, signatures))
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
fn translate(request: &Request) -> Result<(Request, Vec<Signature>), CompileError> {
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
pub(super) unsafe fn host_kernel(
    library: &[u8],
    nth: usize,
    settings: &Settings,
) -> Result<HostKernel, Fault> {
    // SAFETY: the caller's promise.
    let load = |folder| unsafe { host::kernel(library, nth, folder) };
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
