//! An artifact in a file of the user's, which runs where no compiler is installed.
//!
//! The file is a header of 64 bytes and an [entry], whose key is the header's digest. The
//! header is `MAGIC`, the format's version as a little-endian `u32`, and zeros. Every later release
//! must load each version, and the tests keep a sample of each.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use taskweft_places::Kind;

use super::{Artifact, Language, Request, entry, processor};
use crate::artifact::{family, part};
use crate::blob::Blob;

/// As in PNG, a transfer that takes the file for text spoils these.
pub(super) const MAGIC: &[u8; 8] = b"\x89WEFT\r\n\x1a";
/// Raise it when a part or an entry point changes its meaning, and keep loading the old one.
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 64;

/// The file's contents.
pub fn encode(artifact: &Artifact) -> Vec<u8> {
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    header.resize(HEADER_BYTES, 0);
    let mut portable = artifact.clone();
    portable.parts.remove(part::WATCHED);
    let mut file = entry::encode(&entry::digest([&header[..]]), &portable);
    file.splice(..0, header);
    file
}

/// The file's header, if it is one that we can read.
fn header(file: &[u8]) -> io::Result<&[u8]> {
    let refuse = |why: &str| Err(io::Error::other(why));
    let Some(rest) = file.strip_prefix(MAGIC) else {
        return refuse("it is not a file that `weft compile --output` or `Compiled::save` wrote");
    };
    match rest.first_chunk().copied().map(u32::from_le_bytes) {
        Some(VERSION) if file.len() >= HEADER_BYTES => Ok(&file[..HEADER_BYTES]),
        Some(VERSION) | None => refuse("it is cut short"),
        Some(other) => refuse(&format!(
            "it has version {other} of the format, and this Taskweft reads only {VERSION}"
        )),
    }
}

/// The artifact in a file's contents, which it shares if they are aligned.
pub fn decode(file: &Blob) -> io::Result<Artifact> {
    let key = entry::digest([header(file)?]);
    let entry = file
        .aligned()?
        .slice(HEADER_BYTES, file.len() - HEADER_BYTES);
    let decode = |entry: Blob| {
        Some(Artifact {
            key: *entry.first_chunk()?,
            ..entry::decode(&key, &entry)?
        })
    };
    (entry.and_then(decode))
        .ok_or_else(|| io::Error::other("it is cut short or damaged: its checksum is wrong"))
}

/// Reads a file and does not map it, since its owner may write over it while the code runs.
pub fn read(path: &Path) -> io::Result<Artifact> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(HEADER_BYTES as u64).read_to_end(&mut start)?;
    header(&start)?;
    let metadata = file.metadata()?;
    // A pipe has no length.
    if !metadata.is_file() {
        file.read_to_end(&mut start)?;
        return decode(&start.into());
    }
    let length = usize::try_from(metadata.len()).map_err(io::Error::other)?;
    let mut whole = start.chain(file);
    decode(&Blob::filled(length, |bytes| whole.read_exact(bytes))?)
}

fn name(language: Language) -> &'static str {
    match language {
        Language::Cuda => "CUDA C",
        Language::Hip => "HIP",
        Language::Mlir => "MLIR",
        Language::OpenCl => "OpenCL C",
        Language::Wgsl => "WGSL",
        Language::C => "C",
    }
}

/// Notes in an artifact what it was made from and for.
pub(super) fn label(artifact: &mut Artifact, language: Language, target: &str) {
    let parts = &mut artifact.parts;
    parts.insert(part::LANGUAGE.into(), name(language).into());
    parts.insert(part::TARGET.into(), target.into());
    if family(target) == Some(Kind::Cpu) {
        (parts.entry(part::PROCESSOR.into())).or_insert_with(|| processor::here().into());
    }
}

/// Why an artifact cannot stand for a request's source, if it cannot.
pub(super) fn check(artifact: &Artifact, request: &Request) -> Result<(), String> {
    let (language, wanted) = (artifact.text(part::LANGUAGE), name(request.language));
    let (target, has_options) = (artifact.target(), !request.options.is_empty());
    if language != wanted {
        Err(format!("it was compiled from {language}, not {wanted}"))
    } else if has_options || request.tuning_spec.is_some() {
        Err("it is compiled already, so it takes no options and no tuning spec".into())
    } else if !runs_on(target, request.language == Language::Mlir, &request.target) {
        Err(format!("it was compiled for {target}"))
    } else if family(target) == Some(Kind::Cpu) {
        processor::check(artifact.text(part::PROCESSOR))
    } else {
        Ok(())
    }
}

/// Whether code for one target runs on another. IREE gives PTX for every `sm_` target.
fn runs_on(target: &str, is_iree: bool, device: &str) -> bool {
    // A suffix, as in `sm_90a`, asks for instructions of that chip alone.
    let capability = |name: &str| {
        let digits = name.trim_start_matches(|c: char| !c.is_ascii_digit());
        let number = digits.trim_end_matches(|c: char| !c.is_ascii_digit());
        Some((
            number.parse::<u32>().ok()?,
            digits[number.len()..].to_owned(),
        ))
    };
    match (family(target), family(device)) {
        (Some(Kind::Cpu), Some(Kind::Cpu)) => true,
        // The driver knows whether the modes after the colon suit.
        (Some(Kind::Hip), Some(Kind::Hip)) => target.split(':').next() == device.split(':').next(),
        (Some(Kind::Cuda), Some(Kind::Cuda)) => match (capability(target), capability(device)) {
            (Some((own, suffix)), Some((chip, _))) => match suffix.as_str() {
                "" if is_iree || target.starts_with("compute_") => own <= chip,
                "" | "f" => own <= chip && own / 10 == chip / 10,
                _ => own == chip,
            },
            _ => false,
        },
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_on_the_chips_that_its_driver_takes_it_for() {
        for (target, is_iree, device, runs) in [
            ("sm_80", false, "sm_86", true),
            ("sm_86", false, "sm_80", false),
            ("sm_80", false, "sm_90", false),
            ("sm_80", true, "sm_120", true),
            ("sm_89", true, "sm_80", false),
            ("compute_80", false, "sm_90", true),
            ("sm_90a", false, "sm_90", true),
            ("compute_90a", false, "sm_100", false),
            ("gfx942", true, "gfx942:xnack-", true),
            ("gfx90a", true, "gfx942", false),
            ("cpu", true, "sm_80", false),
        ] {
            assert_eq!(runs_on(target, is_iree, device), runs, "{target} {device}");
        }
    }
}
