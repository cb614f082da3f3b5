//! The steps of a compile by NVRTC or hiprtc.

use std::io;
use std::path::{Path, PathBuf};

use super::aliases::{Aliases, path_characters};
use super::headers::{Headers, Supplied};
use super::helper::{GIVEN_HEADER, SOURCE_FOLDER, UNPACK_HEADERS};
use super::inputs::{Inputs, Marked};
use super::sandbox::Sandbox;
use super::{Artifact, CompileError, CompileErrorKind, Language, Request};
use crate::artifact::part;
use crate::os::nvrtc_takes;

pub(super) fn compile(
    sandbox: &mut Sandbox,
    request: &Request,
    target: &[String],
    headers: &Headers,
    inputs: &Inputs,
) -> Result<Artifact, CompileError> {
    let source = sandbox.write(request.language.source_file(), request.text())?;
    let (mut flags, mut aliases) = (target.to_vec(), Aliases::default());
    let is_cuda = request.language == Language::Cuda;
    let mut name = |folder: &Path| {
        let mut name = aliases
            .name(folder, path_characters(request.language))
            .map_err(unnamed)?;
        // NVRTC trims its options.
        name.extend(name.ends_with(char::is_whitespace).then_some('/'));
        Ok::<_, CompileError>(name)
    };
    if inputs.includes {
        if let Some(folder) = &request.folder {
            let flag = if is_cuda { SOURCE_FOLDER } else { "-iquote" };
            flags.push(format!("{flag}{}", name(folder)?));
        }
        for folder in &request.include_folders {
            flags.push(format!("-I{}", name(folder)?));
        }
    }
    flags.extend_from_slice(&request.options);

    let mut unpacked: Vec<PathBuf> = Vec::new();
    if inputs.includes {
        let (early, late) = if is_cuda {
            ("-I", "-I")
        } else {
            ("-isystem", "-idirafter")
        };
        flags.push(format!(
            "{early}{}",
            supply(sandbox, "standard", &headers.first)?
        ));
        if is_cuda && inputs.needs_vendor {
            flags.push(unpack(sandbox));
            unpacked.extend(["nvrtc", "nvrtc/cccl"].map(|folder| sandbox.path(folder).into()));
        }
        for folder in unpacked.iter().chain(&headers.vendor) {
            flags.push(format!("{early}{}", name(folder)?));
        }
        flags.push(format!(
            "{late}{}",
            supply(sandbox, "fallback", &headers.last)?
        ));
    }

    if is_cuda && !inputs.marked.is_empty() {
        // The headers inside NVRTC may include files of their own by the same names.
        if !unpacked.is_empty() {
            let empty = sandbox.write("empty.cu", b"")?;
            sandbox.compile(&empty, &[unpack(sandbox)])?;
        }
        let marked = Inputs::with(request, headers, &unpacked).marked;
        flags.extend(unmark(sandbox, &mut aliases, &marked)?);
    }

    let (bytes, log) = sandbox.compile(&source, &flags).map_err(|mut error| {
        error.diagnostics = aliases.restore(&error.diagnostics);
        if is_cuda && error.kind == CompileErrorKind::Rejected {
            let has =
                |name| (unpacked.iter().chain(&headers.vendor)).any(|own| own.join(name).exists());
            let has_headers = ["cuda_fp16.h", "nv/target", "crt"].into_iter().all(has);
            let note = note(&error.diagnostics, inputs, has_headers);
            error.diagnostics.extend(note);
        }
        error
    })?;
    let mut artifact = Artifact {
        bytes: bytes.into(),
        warnings: vec![aliases.restore(&log)],
        ..Artifact::default()
    };
    if unpacked.iter().any(|folder| folder.exists()) {
        let record = inputs.watch(request, headers, &unpacked);
        artifact.parts.insert(part::WATCHED.into(), record.into());
    }
    Ok(artifact)
}

fn unpack(sandbox: &Sandbox) -> String {
    format!("{UNPACK_HEADERS}{}", sandbox.path("nvrtc"))
}

fn unnamed(error: io::Error) -> CompileError {
    CompileError::system("name an include folder", error)
}

/// NVRTC takes a byte order mark for code, so it is given such headers without it. Each goes by its
/// whole path, which finds the files beside it, and its other names include that.
fn unmark(
    sandbox: &mut Sandbox,
    aliases: &mut Aliases,
    all: &[Marked],
) -> Result<Vec<String>, CompileError> {
    let mut flags = Vec::new();
    let mut give = |name: &[u8], text: &[u8]| {
        let file = sandbox.write(
            &format!("given/{}", flags.len()),
            &[name, text].join(&b'\n'),
        )?;
        flags.push(format!("{GIVEN_HEADER}{file}"));
        Ok::<_, CompileError>(())
    };
    for marked in all {
        let Some(text) = &marked.text else { continue };
        let can_be_quoted = |c: char| nvrtc_takes(c) && !c.is_control() && !"\"\\".contains(c);
        let folder = aliases.name(&marked.folder, can_be_quoted);
        let path = Path::new(&folder.map_err(unnamed)?).join(&marked.file);
        let path = path.as_os_str().as_encoded_bytes();
        give(path, text)?;
        for name in marked.names.iter().filter(|&name| name != path) {
            give(name, &[b"#include \"", path, b"\"\n"].concat())?;
        }
    }
    Ok(flags)
}

/// Writes headers to a folder of this name, and gives its path.
fn supply(sandbox: &mut Sandbox, folder: &str, all: &[Supplied]) -> Result<String, CompileError> {
    for (name, text) in all {
        sandbox.write(&format!("{folder}/{name}"), text.as_bytes())?;
    }
    Ok(sandbox.path(folder))
}

/// The cause of an error of NVRTC's, where its own words hide it.
fn note(diagnostics: &str, inputs: &Inputs, has_headers: bool) -> Option<String> {
    let is_blamed = |marked: &&Marked| {
        let name = marked.file.display();
        diagnostics.contains(&format!("{name}(1): error: unrecognized token"))
    };
    if let Some(marked) = inputs.marked.iter().find(is_blamed) {
        let cause = match marked.text {
            Some(_) => {
                "starts with a byte order mark, which NVRTC cannot read where a name may mean \
                        several files: save it without"
            }
            None => "is in UTF-16, which no compiler reads: save it as UTF-8",
        };
        Some(format!(
            "\n{} {cause}",
            marked.folder.join(&marked.file).display()
        ))
    } else {
        (!has_headers && diagnostics.contains("open source file")).then(|| {
            "\nThis NVRTC lacks some of NVIDIA's headers. For CUDA 12, `pip install \
             nvidia-cuda-runtime-cu12 nvidia-cuda-cccl-cu12 nvidia-cuda-nvcc-cu12` beside it, and for \
             CUDA 13, upgrade it"
                .into()
        })
    }
}
