//! Builds the driver double in `tests/double`, and points processes at it.

use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

use libloading::Library;
use taskweft_places::Kind;

/// The exit status of a process that broke a driver's rule.
pub const VIOLATION: i32 = 86;

/// The double's library, built on first use.
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build(&[]));
    &LIBRARY
}

/// The double without the symbols that CUDA 12.4 and HIP 6 brought.
pub fn old_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build(&["--cfg", "old_drivers"]));
    &LIBRARY
}

/// Makes the double the CUDA and HIP driver of a command.
pub fn attach(command: &mut Command) -> &mut Command {
    command
        .env("TASKWEFT_CUDA_LIBRARY", library())
        .env("TASKWEFT_HIP_LIBRARY", library())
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
    if kind == Kind::Cuda {
        let entries = entries.map(|(name, pointers, values)| {
            let parameters = [
                vec![".param .u64 p"; pointers],
                vec![".param .u32 v"; values],
            ];
            format!(".entry {name}({}) {{}}\n", parameters.concat().join(", "))
        });
        return format!(".version 8.0\n.target sm_80\n{}", entries.concat()).into();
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
/// `total` counts every call.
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

/// Compiles it beside the running test, under a name that changes with its source.
fn build(flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("double");
    let entries = fs::read_dir(&source).expect("the double's folder");
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.expect("an entry").path())
        .collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    flags.hash(&mut hasher);
    for file in files {
        fs::read(file)
            .expect("the double's source")
            .hash(&mut hasher);
    }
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
            .arg("-Copt-level=1")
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
