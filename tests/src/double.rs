//! Builds the driver double in `tests/double`, and points processes at it.

use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, ptr, slice};

use libloading::Library;
use taskweft::Kernel;
use taskweft_places::Kind;
use taskweft_places::testing::{EMULATOR, skip};

use crate::watchdog::SKIP;

/// The exit status of a process that broke a driver's rule.
pub const VIOLATION: i32 = 86;

/// The double's library, built on first use.
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build(&["-Copt-level=1"]));
    &LIBRARY
}

/// The double without the symbols that CUDA 12 and HIP 6 brought.
pub fn old_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build(&["--cfg", "old_drivers"]));
    &LIBRARY
}

/// Each compiler's variable, and the one that names the real compiler behind the double.
const COMPILERS: [(&str, &str); 2] = [
    ("TASKWEFT_NVRTC_LIBRARY", "TASKWEFT_DOUBLE_NVRTC"),
    ("TASKWEFT_HIPRTC_LIBRARY", "TASKWEFT_DOUBLE_HIPRTC"),
];

/// Makes the double the CUDA and HIP driver of a command. Unless it [`runs_text`], the command has no
/// compiler for them. Under ThreadSanitizer or an emulator, [`alone`](crate::alone) then skips the test.
pub fn attach(command: &mut Command) -> &mut Command {
    if cfg!(sanitized = "thread") {
        return command.env(SKIP, "ThreadSanitizer cannot see the driver double's locks");
    }
    if env::var_os(EMULATOR).is_some() {
        return command.env(
            SKIP,
            "an emulated system has no Rust compiler for the driver double",
        );
    }
    for (variable, real) in COMPILERS {
        match env::var_os(variable).filter(|_| LACK.is_none()) {
            Some(path) => command.env(real, path).env(variable, library()),
            None => command.env(variable, "/no/compiler/for/the/double"),
        };
    }
    command
        .env("TASKWEFT_CUDA_LIBRARY", library())
        .env("TASKWEFT_HIP_LIBRARY", library())
}

/// What the double lacks to run a kernel's text.
static LACK: LazyLock<Option<String>> = LazyLock::new(|| {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Some("Linux on x86-64".into());
    }
    for (variable, _) in COMPILERS {
        if !env::var_os(variable).is_some_and(|path| Path::new(&path).is_file()) {
            return Some(format!("{variable} to name that compiler"));
        }
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let has_gcc = env::split_paths(&folders).any(|folder| folder.join("g++").is_file());
    (!has_gcc).then(|| "g++".into())
});

/// Whether the double can run CUDA C and HIP. If not, the test is noted as skipped.
#[track_caller]
pub fn runs_text() -> bool {
    if let Some(lack) = &*LACK {
        skip(format!("to run kernels, the driver double needs {lack}"));
    }
    LACK.is_none()
}

/// The double that this process was started with.
pub fn attached() -> &'static Library {
    static ATTACHED: LazyLock<Library> = LazyLock::new(|| {
        let path = env::var_os("TASKWEFT_CUDA_LIBRARY").expect("the double is attached");
        // SAFETY: the double has no initialisers, and a static is never unloaded.
        unsafe { Library::new(path) }.expect("the double loads")
    });
    &ATTACHED
}

/// A module that the double accepts, with the entries of `tests/double/kernels.rs`.
pub fn image(kind: Kind) -> Vec<u8> {
    // Each with its pointers and its 32-bit values.
    let entries = [
        ("double_axpy", 2, 2),
        ("double_shape", 1, 0),
        ("double_gate", 1, 0),
        ("double_trap", 0, 0),
        ("double_add_1", 1, 1),
        ("double_add_3", 3, 1),
        ("double_add_16", 16, 1),
        ("no_host_kernel", 0, 0),
    ];
    image_of(kind, &entries)
}

/// A kernel for CUDA and HIP that has the double call `body` with its arguments: so many addresses, and then
/// so many values of 64 bits. The body is never dropped.
pub fn callback<F: Fn(&[u64]) + Sync + 'static>(pointers: usize, values: usize, body: F) -> Kernel {
    extern "C" fn call<F: Fn(&[u64])>(context: usize, words: *const u64) {
        // SAFETY: it is the box below, and the double passes a word for each parameter.
        unsafe {
            let (body, count) = &*ptr::with_exposed_provenance::<(F, usize)>(context);
            body(slice::from_raw_parts(words, *count));
        }
    }
    let context = Box::into_raw(Box::new((body, pointers + values))).expose_provenance();
    // A leak checker must be able to reach it.
    static KEPT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    KEPT.lock().expect("nothing panics under it").push(context);
    let function = call::<F> as *const () as usize;
    let entry = format!("double_callback_{pointers}_{values}_{function}_{context}");
    let image = |kind| image_of(kind, &[(&entry, pointers + values, 0)]);
    (Kernel::new("callback").cuda_binary(image(Kind::Cuda), &entry))
        .hip_binary(image(Kind::Hip), &entry)
}

fn image_of(kind: Kind, entries: &[(&str, usize, usize)]) -> Vec<u8> {
    if kind == Kind::Cuda {
        let entries = String::from_iter(entries.iter().map(|&(name, wide, narrow)| {
            let parameters = [vec![".param .u64 p"; wide], vec![".param .u32 v"; narrow]];
            format!(".entry {name}({}) {{}}\n", parameters.concat().join(", "))
        }));
        return format!(".version 8.0\n.target sm_80\n{entries}").into();
    }
    let mut elf = vec![0; 64];
    elf[..4].copy_from_slice(b"\x7fELF");
    for (name, ..) in entries {
        elf.extend(format!("{name}.kd\0").bytes());
    }
    let end = elf.len().to_le_bytes();
    elf[18] = 224;
    elf[40..][..end.len()].copy_from_slice(&end);
    elf
}

/// How often this process has made a call, by its name in `tests/double/exports.rs`. The name
/// `total` counts every call, and `own` those of this thread.
pub fn count(call: &str) -> u64 {
    type Count = unsafe extern "C" fn(*const c_char) -> u64;
    let call = CString::new(call).expect("a name without NUL");
    // SAFETY: that is the function's type, and it takes a C string.
    unsafe {
        attached()
            .get::<Count>(b"taskweft_double_count")
            .expect("the double")(call.as_ptr())
    }
}

/// Moves the clock of the double's devices forward.
pub fn skip_time(seconds: u64) {
    type Skip = extern "C" fn(u64);
    // SAFETY: that is the function's type.
    let skip = unsafe { attached().get::<Skip>(b"taskweft_double_skip_time") };
    skip.expect("the double")(seconds);
}

fn hash_files(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = fs::read_dir(path) else {
        return fs::read(path).expect("the double's source").hash(hasher);
    };
    let mut paths: Vec<PathBuf> = entries
        .map(|entry| entry.expect("an entry").path())
        .collect();
    paths.sort();
    paths.iter().for_each(|path| hash_files(path, hasher));
}

/// Compiles it beside the running test, under a name that changes with its source.
fn build(flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("double");
    let mut hasher = DefaultHasher::new();
    flags.hash(&mut hasher);
    hash_files(&source, &mut hasher);
    let name = format!(
        "driver-double-{:016x}{}",
        hasher.finish(),
        env::consts::DLL_SUFFIX
    );
    let library = env::current_exe()
        .expect("the test's path")
        .with_file_name(name);
    if !library.exists() {
        // Other processes may be building it too, so it appears whole or not at all.
        let folder = library.with_extension(process::id().to_string());
        fs::create_dir_all(&folder).expect("a build folder");
        let status = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
            .args([
                "--edition=2024",
                "--crate-type=cdylib",
                "--crate-name=driver_double",
            ])
            .args(flags)
            .arg(source.join("lib.rs"))
            .arg("-o")
            .arg(folder.join("built"))
            .status();
        assert!(
            status.expect("rustc runs").success(),
            "the double did not compile"
        );
        fs::rename(folder.join("built"), &library).expect("the library moves into place");
        fs::remove_dir_all(folder).expect("the build folder goes");
    }
    library
}
