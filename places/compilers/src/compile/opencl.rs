//! The steps of an OpenCL compile, which a device's driver does inside this process.

use std::sync::Arc;

use taskweft_places::{Code, Device, DeviceInfo, Fault, FaultKind, Program};

use super::aliases::{Aliases, path_characters};
use super::inputs::Inputs;
use super::{Artifact, Choice, CompileError, CompileErrorKind, Language, Request, find};

pub(super) fn choice(device: &DeviceInfo) -> Result<Choice, CompileError> {
    let missing = || find::missing(Language::OpenCl, Some(device), "has no compiler");
    let version = device.driver.compiler.as_deref().ok_or_else(missing)?;
    Ok(Choice {
        name: "OpenCL C",
        version: Some(version.trim_start_matches("OpenCL C ").into()),
        path: None,
        mismatch: None,
    })
}

/// Devices for which this is equal take each other's images.
pub(super) fn identity(device: &DeviceInfo) -> String {
    format!("{:?} {:?}", device.description, device.driver)
}

pub(super) fn compile(
    device: &dyn Device,
    request: &Request,
    inputs: &Inputs,
) -> Result<Artifact, CompileError> {
    match with_options(request, inputs, |all| device.compile(request.text(), all)) {
        Ok(bytes) => Ok(Artifact {
            bytes: bytes.into(),
            ..Artifact::default()
        }),
        Err(Fault { kind, message }) => Err(CompileError {
            diagnostics: message,
            ..CompileError::new(CompileErrorKind::Driver(kind), "the driver failed")
        }),
    }
}

pub(super) fn load(
    device: &dyn Device,
    request: &Request,
    inputs: &Inputs,
    entry: &str,
) -> Result<Arc<dyn Program>, Fault> {
    with_options(request, inputs, |options| {
        device.load(Code::OpenCl {
            source: request.text(),
            entry,
            options,
        })
    })
}

fn with_options<T>(
    request: &Request,
    inputs: &Inputs,
    build: impl FnOnce(&[String]) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let (mut aliases, mut options) = (Aliases::default(), Vec::new());
    if inputs.includes {
        let is_plain = path_characters(Language::OpenCl);
        for folder in request.folder.iter().chain(&request.include_folders) {
            let name = aliases.name(folder, is_plain).map_err(|error| {
                let message = format!("cannot name an include folder: {error}");
                Fault::new(FaultKind::Missing, message)
            })?;
            options.push(format!("-I {name}"));
        }
        // Some drivers have a cache of their own that sees the options, but not the headers.
        let digest = inputs.digest.iter().map(|byte| format!("{byte:02x}"));
        options.push(format!("-DTASKWEFT_HEADERS_{}", digest.collect::<String>()));
    }
    options.extend_from_slice(&request.options);
    build(&options).map_err(|fault| Fault::new(fault.kind, aliases.restore(&fault.message)))
}
