//! Loads a driver's library, and turns its status codes into faults.

use std::ffi::{CStr, OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, mem, ptr};

use libloading::Library;

use super::abi::*;
use super::lock;
use crate::device::Kind;
use crate::error::{Fault, FaultKind, Result};

/// The two families that this back end serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    Cuda,
    Hip,
}

impl Vendor {
    pub fn kind(self) -> Kind {
        match self {
            Self::Cuda => Kind::Cuda,
            Self::Hip => Kind::Hip,
        }
    }

    fn variable(self) -> &'static str {
        match self {
            Self::Cuda => "TASKWEFT_CUDA_LIBRARY",
            Self::Hip => "TASKWEFT_HIP_LIBRARY",
        }
    }

    /// Whether the user has named its library.
    pub fn is_named(self) -> bool {
        env::var_os(self.variable()).is_some_and(|value| !value.is_empty())
    }

    /// Whether its library comes with a C++ library of its own, as in a conda environment.
    pub fn brings_cpp_library(self) -> bool {
        let mut files = self.candidates().into_iter().map(PathBuf::from);
        files.any(|file| {
            file.is_absolute()
                && !file.starts_with("/usr/lib")
                && !file.starts_with("/usr/lib64")
                && file.exists()
                && file.with_file_name("libstdc++.so.6").exists()
        })
    }

    /// The libraries to try, in order.
    fn candidates(self) -> Vec<OsString> {
        let setting = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let Some(path) = setting(self.variable()) {
            return vec![path];
        }
        let names: &[&str] = match (self, cfg!(windows)) {
            // The unversioned `libcuda.so` is often the toolkit's stub.
            (Self::Cuda, false) => &["libcuda.so.1"],
            (Self::Cuda, true) => &["nvcuda.dll"],
            (Self::Hip, false) => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"],
            (Self::Hip, true) => &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"],
        };
        let mut candidates: Vec<OsString> = names.iter().map(OsString::from).collect();
        if self == Self::Hip && !cfg!(windows) {
            let root = setting("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into());
            let folder = Path::new(&root).join("lib");
            candidates.extend(names.iter().map(|name| folder.join(name).into()));
        }
        candidates
    }
}

/// One entry of the table. It has no function if this vendor or version lacks it.
#[derive(Debug)]
pub(super) struct Call<F> {
    pub symbol: &'static str,
    pub function: Option<F>,
}

macro_rules! define_table {
    ($($need:ident $name:ident($($parameter:ty),*) -> $result:ty
        { $(cuda $cuda:ident)? $(hip $hip:ident)? })*) => {
        #[derive(Debug)]
        pub(super) struct Table {
            $(pub $name: Call<unsafe extern "C" fn($($parameter),*) -> $result>,)*
        }

        impl Table {
            /// Fails with the first required symbol that the library lacks.
            fn resolve(library: &Library, vendor: Vendor) -> std::result::Result<Self, &'static str> {
                Ok(Self { $($name: {
                    let symbol = match vendor {
                        Vendor::Cuda => concat!($(stringify!($cuda))?),
                        Vendor::Hip => concat!($(stringify!($hip))?),
                    };
                    // SAFETY: the list gives the symbol's type, and is checked against the headers.
                    unsafe { find(library, symbol, stringify!($need) == "required") }?
                },)* })
            }
        }
    };
}
crate::gpu_calls!(define_table);

/// # Safety
/// `F` is the type of the function named `symbol`.
unsafe fn find<F: Copy>(
    library: &Library,
    symbol: &'static str,
    required: bool,
) -> std::result::Result<Call<F>, &'static str> {
    let mut function = None;
    if !symbol.is_empty() {
        // SAFETY: the caller vouches for the type.
        let found = unsafe { library.get::<Option<F>>(symbol.as_bytes()) };
        function = found.ok().and_then(|found| *found);
        if required && function.is_none() {
            return Err(symbol);
        }
    }
    Ok(Call { symbol, function })
}

/// Makes a call of the table, giving `Result<(), Failure>`. It needs an `unsafe` block.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let driver: &$crate::gpu::driver::Driver = $driver;
        let entry = &driver.table.$name;
        let status = match entry.function {
            Some(function) => {
                let _call = $crate::exit::Call::start();
                function($($argument),*)
            }
            None => $crate::gpu::abi::NOT_SUPPORTED,
        };
        driver.check(entry.symbol, status)
    }};
}
pub(super) use call;

/// A call that did not succeed. It costs nothing until it becomes a [`Fault`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure<'a> {
    driver: &'a Driver,
    symbol: &'static str,
    pub status: Status,
}

impl From<Failure<'_>> for Fault {
    fn from(failure: Failure<'_>) -> Self {
        let Failure {
            driver,
            symbol,
            status,
        } = failure;
        let kind = match status {
            OUT_OF_MEMORY => FaultKind::OutOfMemory,
            INVALID_VALUE | INVALID_CONFIGURATION | OUT_OF_RESOURCES => FaultKind::Invalid,
            DEINITIALIZED
            | UNCORRECTABLE_MEMORY
            | UNCORRECTABLE_LINK
            | CONTAINED
            | ILLEGAL_ADDRESS
            | TIMEOUT
            | CONTEXT_DESTROYED
            | ASSERT
            | STACK_ERROR
            | ILLEGAL_INSTRUCTION
            | MISALIGNED_ADDRESS
            | INVALID_ADDRESS_SPACE
            | INVALID_PROGRAM_COUNTER
            | LAUNCH_FAILED
            | TENSOR_MEMORY_LEAK
            | CLIENT_TERMINATED
            | EXTERNAL_DEVICE => FaultKind::Lost,
            _ => FaultKind::Failed,
        };
        let name = driver.error_name(status);
        Fault::new(kind, format!("{symbol} gave {name} ({status})"))
    }
}

/// A loaded and initialised driver.
#[derive(Debug)]
pub(super) struct Driver {
    pub vendor: Vendor,
    pub library: OsString,
    pub table: Table,
}

impl Driver {
    /// The first candidate that loads and starts.
    pub fn load(vendor: Vendor) -> Result<&'static Self> {
        let mut reasons = Vec::new();
        for library in vendor.candidates() {
            match Self::start(vendor, &library) {
                Ok(driver) => return Ok(driver),
                Err(reason) => reasons.push(format!("{} ({reason})", library.display())),
            }
        }
        let message = format!(
            "no usable {} driver: looked for {}; {} names another library",
            vendor.kind().prefix(),
            reasons.join(", "),
            vendor.variable()
        );
        Err(Fault::new(FaultKind::Missing, message))
    }

    fn start(vendor: Vendor, path: &OsStr) -> std::result::Result<&'static Self, String> {
        static LOADED: Mutex<Vec<&'static Driver>> = Mutex::new(Vec::new());

        let mut loaded = lock(&LOADED);
        let same = |driver: &&Self| driver.vendor == vendor && driver.library == path;
        let driver = match loaded.iter().copied().find(same) {
            Some(driver) => driver,
            None => {
                let driver: &Self = Box::leak(Box::new(Self::open(vendor, path)?));
                loaded.push(driver);
                driver
            }
        };
        drop(loaded);
        // SAFETY: it takes no pointer, and may be called any number of times.
        unsafe { call!(driver, init(0)) }.map_err(|failure| Fault::from(failure).message)?;
        Ok(driver)
    }

    fn open(vendor: Vendor, path: &OsStr) -> std::result::Result<Self, String> {
        // SAFETY: this runs the library's initialisers. It is the vendor's, or the user named it.
        let library = unsafe { Library::new(path) }.map_err(|error| {
            let text = error.to_string();
            let repeated = format!("{}: ", path.display());
            text.strip_prefix(&repeated).unwrap_or(&text).to_owned()
        })?;
        let table = Table::resolve(&library, vendor);
        // Drivers start threads and register exit handlers, so unloading one is never safe.
        mem::forget(library);
        Ok(Self {
            vendor,
            library: path.to_owned(),
            table: table.map_err(|symbol| format!("it has no {symbol}"))?,
        })
    }

    pub fn check(
        &self,
        symbol: &'static str,
        status: Status,
    ) -> std::result::Result<(), Failure<'_>> {
        match status {
            SUCCESS => Ok(()),
            _ => Err(Failure {
                driver: self,
                symbol,
                status,
            }),
        }
    }

    fn error_name(&self, status: Status) -> String {
        let mut name = ptr::null();
        // SAFETY: both calls take any code, and give null or a static string.
        unsafe {
            match self.table.hip_error_name.function {
                Some(error_name) => name = error_name(status),
                None => drop(call!(self, cuda_error_name(status, &mut name))),
            }
            if name.is_null() {
                return "an unknown error".to_owned();
            }
            CStr::from_ptr(name).to_string_lossy().into_owned()
        }
    }
}

/// The text that a driver wrote at the start of a buffer.
pub(super) fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().to_owned()
}
