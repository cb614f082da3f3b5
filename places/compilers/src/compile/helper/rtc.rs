//! NVRTC and hiprtc, whose interfaces differ only in their names.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use super::library::{Library, call, text};
use super::{Argv, Failure, GIVEN_HEADER, Log, SOURCE_FOLDER, UNPACK_HEADERS, c_string, rejected};

type RawHandle = *mut c_void;
type Strings = *const *const c_char;

pub fn compile(
    library: &Library,
    tool: &str,
    input: &str,
    output: &str,
    flags: &[String],
    log: Log<'_>,
) -> Result<(), Failure> {
    let source = c_string(fs::read(input).map_err(rejected)?)?;
    let mut name = PathBuf::from(Path::new(input).file_name().unwrap_or_default());
    let (mut passed, mut names, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    for flag in flags {
        if let Some(folder) = flag.strip_prefix(SOURCE_FOLDER) {
            name = Path::new(folder).join(name);
        } else if let Some(folder) = flag.strip_prefix(UNPACK_HEADERS) {
            unpack_headers(library, folder, log)?;
        } else if let Some(file) = flag.strip_prefix(GIVEN_HEADER) {
            let header = fs::read(file).map_err(rejected)?;
            let mut parts = header.splitn(2, |&byte| byte == b'\n').map(Vec::from);
            names.push(parts.next().unwrap_or_default());
            texts.push(parts.next().unwrap_or_default());
        } else {
            passed.push(flag.as_str());
        }
    }
    let name = c_string(name.into_os_string().into_encoded_bytes())?;
    let (argv, names, texts) = (Argv::new(passed)?, Argv::new(names)?, Argv::new(texts)?);
    let [create, compile, destroy, describe] = [
        "CreateProgram",
        "CompileProgram",
        "DestroyProgram",
        "GetErrorString",
    ]
    .map(|name| format!("{tool}{name}"));

    let mut program: RawHandle = ptr::null_mut();
    // SAFETY: the types are those of nvrtc.h and hiprtc.h, and the strings outlive the program.
    unsafe {
        let mut status = call!(library, create(
            &mut program => *mut RawHandle, source.as_ptr() => *const c_char,
            name.as_ptr() => *const c_char, names.count() => c_int,
            texts.pointers.as_ptr() => Strings, names.pointers.as_ptr() => Strings
        ) -> c_int);
        let mut image = Ok(Vec::new());
        if status == 0 {
            status = call!(library, compile(
                program => RawHandle, argv.count() => c_int, argv.pointers.as_ptr() => Strings
            ) -> c_int);
            let messages = fetch(library, program, &format!("{tool}GetProgramLog"));
            log(String::from_utf8_lossy(&messages.unwrap_or_default()).trim_end_matches('\0'));
            if status == 0 {
                image = code(library, program, tool);
            }
            call!(library, destroy(&mut program => *mut RawHandle) -> c_int);
        }
        if status != 0 {
            let name = text(call!(library, describe(status => c_int) -> *const c_char));
            return Err(rejected(format!("\n{name}")));
        }
        fs::write(output, image?).map_err(rejected)
    }
}

/// A failure is only logged, since the source may do without them.
fn unpack_headers(library: &Library, folder: &str, log: Log<'_>) -> Result<(), Failure> {
    let install = "nvrtcInstallBundledHeaders";
    if library.find(install).is_err() {
        return Ok(());
    }
    let (folder, mut reason) = (c_string(folder)?, ptr::null());
    // SAFETY: the types are those of nvrtc.h, and the reason stays null or becomes a C string.
    unsafe {
        let status = call!(library, install(
            folder.as_ptr() => *const c_char, 0 => c_uint, &mut reason => *mut *const c_char
        ) -> c_int);
        if status != 0 {
            log(&format!(
                "NVRTC cannot unpack its headers: {}\n",
                text(reason)
            ));
        }
    }
    Ok(())
}

/// # Safety
/// `program` is a live program of this library.
unsafe fn code(library: &Library, program: RawHandle, tool: &str) -> Result<Vec<u8>, Failure> {
    // SAFETY: the caller's promise.
    let get = |getter: &str| unsafe { fetch(library, program, getter) };
    if tool == "hiprtc" {
        return get("hiprtcGetCode");
    }
    // A virtual architecture has no cubin.
    let cubin = get("nvrtcGetCUBIN")?;
    if cubin.is_empty() {
        return get("nvrtcGetPTX");
    }
    Ok(cubin)
}

/// Reads through a pair of functions, `getter` and `getterSize`.
///
/// # Safety
/// `program` is a live program of this library.
unsafe fn fetch(library: &Library, program: RawHandle, getter: &str) -> Result<Vec<u8>, Failure> {
    let measure = format!("{getter}Size");
    let mut size: usize = 0;
    // SAFETY: all such pairs have these types. The buffer has a spare byte for a closing NUL.
    unsafe {
        let mut status =
            call!(library, measure(program => RawHandle, &mut size => *mut usize) -> c_int);
        let mut bytes = vec![0u8; size + 1];
        if status == 0 && size > 0 {
            status = call!(library, getter(program => RawHandle, bytes.as_mut_ptr() => *mut u8) -> c_int);
        }
        if status != 0 {
            return Err(rejected(format!("{getter} failed with status {status}")));
        }
        bytes.truncate(size);
        Ok(bytes)
    }
}
