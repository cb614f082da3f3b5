//! IREE's embedding API, driven by the flags of `iree-compile`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Mutex, PoisonError};
use std::{ptr, slice};

use super::library::{Library, call, text};
use super::{Argv, Failure, Log, UNUSABLE, c_string, rejected};

type RawHandle = *mut c_void;
type Text = *const c_char;
type OnDiagnostic = unsafe extern "C" fn(c_int, *const u8, usize, RawHandle);
type OnFlag = unsafe extern "C" fn(*const u8, usize, RawHandle);
type OnText = unsafe extern "C" fn(StringRef, RawHandle);

#[repr(C)]
struct StringRef {
    start: *const u8,
    length: usize,
}

const STOP_AFTER: &str = "--compile-to=";
const START_AFTER: &str = "--compile-from=";
const GENERIC: &str = "--mlir-print-op-generic";
const LOCATIONS: &str = "--mlir-print-debuginfo";
/// The flags that belong to `iree-compile`, and not to the library.
const OF_THE_PROGRAM: [&str; 4] = [STOP_AFTER, START_AFTER, GENERIC, LOCATIONS];
const NO_TUNING_SPEC: &str = "--iree-codegen-tuning-spec-path=";
const STANDARD_PIPELINE: c_int = 0;

/// Some flags, the tuning spec among them, are global to the process. So compiles take turns.
static TURN: Mutex<()> = Mutex::new(());

pub fn version(library: &Library, log: Log<'_>) -> Result<(), Failure> {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    initialize(library)?;
    // SAFETY: the types are those of embedding_api.h.
    let revision = unsafe { text(call!(library, "ireeCompilerGetRevision"() -> Text)) };
    log(&format!("IREE compiler version {revision}\n"));
    Ok(())
}

pub fn compile(
    library: &Library,
    input: &str,
    output: &str,
    flags: &[String],
    owns_process: bool,
    log: Log<'_>,
) -> Result<(), Failure> {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    initialize(library)?;
    let options: Vec<&str> = (flags.iter().map(String::as_str))
        .filter(|flag| !OF_THE_PROGRAM.iter().any(|own| flag.starts_with(own)))
        .collect();
    if owns_process {
        // This accepts all that the program does, but works once, and exits on a bad flag.
        let argv = Argv::new(["iree-compile"].into_iter().chain(options.iter().copied()))?;
        // SAFETY: the types are those of embedding_api.h, and the strings are never freed.
        unsafe {
            call!(library, "ireeCompilerSetupGlobalCL"(
                argv.count() => c_int, argv.pointers.as_ptr() => *const Text,
                c"IREE".as_ptr() => Text, false => bool
            ));
        }
        std::mem::forget(argv);
    }
    // SAFETY: the type is that of embedding_api.h.
    let handle = unsafe { call!(library, "ireeCompilerSessionCreate"() -> RawHandle) };
    let session = Session(Object::new(library, handle, "ireeCompilerSessionDestroy")?);
    // The console shows source lines too, but is not ours to write to inside an application.
    let log = (!owns_process).then_some(log);
    let invoke = || session.invoke(input, output, flags, log);
    if owns_process {
        return invoke();
    }
    let before = session.flags()?;
    let outcome = session.set_flags(&options).and_then(|()| invoke());
    for option in options {
        let name = format!("{}=", option.split('=').next().unwrap_or(option));
        if let Some(old) = before.iter().find(|old| old.starts_with(&name)) {
            // A flag that cannot take its own printed value is a list, and lists are per session.
            let _ = session.set_flags(&[old]);
        }
    }
    session.set_flags(&[NO_TUNING_SPEC]).and(outcome)
}

/// The library counts these calls, and is never shut down.
fn initialize(library: &Library) -> Result<(), Failure> {
    // SAFETY: the types are those of embedding_api.h, whose major version is checked first.
    unsafe {
        let version = call!(library, "ireeCompilerGetAPIVersion"() -> c_int);
        let (major, minor) = (version >> 16, version & 0xffff);
        if major != 1 || minor < 4 {
            return Err((UNUSABLE, format!("its API is {major}.{minor}, not 1.4")));
        }
        call!(library, "ireeCompilerGlobalInitialize"());
    }
    Ok(())
}

/// Something that the library made, and destroys on drop.
struct Object<'a> {
    library: &'a Library,
    handle: RawHandle,
    destroy: *mut c_void,
}

impl<'a> Object<'a> {
    fn new(library: &'a Library, handle: RawHandle, destroy: &str) -> Result<Self, Failure> {
        Ok(Self {
            library,
            handle,
            destroy: library.find(destroy)?,
        })
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: every destructor of the API takes the handle alone.
            unsafe {
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(RawHandle)>(self.destroy)(
                    self.handle,
                );
            }
        }
    }
}

struct Session<'a>(Object<'a>);

impl Session<'_> {
    /// # Safety
    /// `error` is null, or an error of this library that nobody else destroys.
    unsafe fn check(&self, error: RawHandle) -> Result<(), Failure> {
        if error.is_null() {
            return Ok(());
        }
        let library = self.0.library;
        let _owner = Object::new(library, error, "ireeCompilerErrorDestroy")?;
        // SAFETY: the caller's promise, and the types of embedding_api.h.
        Err(rejected(unsafe {
            text(call!(library, "ireeCompilerErrorGetMessage"(error => RawHandle) -> Text))
        }))
    }

    fn flags(&self) -> Result<Vec<String>, Failure> {
        unsafe extern "C" fn push(flag: *const u8, length: usize, list: RawHandle) {
            // SAFETY: IREE passes a string with its length, and the list from below.
            let (flag, list) = unsafe {
                let list = &mut *list.cast::<Vec<String>>();
                (slice::from_raw_parts(flag, length), list)
            };
            list.push(String::from_utf8_lossy(flag).into());
        }
        let mut flags: Vec<String> = Vec::new();
        // SAFETY: the types are those of embedding_api.h, and the list outlives the call.
        unsafe {
            call!(self.0.library, "ireeCompilerSessionGetFlags"(
                self.0.handle => RawHandle, false => bool, push => OnFlag,
                (&raw mut flags).cast() => RawHandle
            ));
        }
        Ok(flags)
    }

    fn set_flags(&self, flags: &[&str]) -> Result<(), Failure> {
        let argv = Argv::new(flags.iter().copied())?;
        // SAFETY: the types are those of embedding_api.h, and the strings outlive the call.
        unsafe {
            self.check(call!(self.0.library, "ireeCompilerSessionSetFlags"(
                self.0.handle => RawHandle, argv.count() => c_int, argv.pointers.as_ptr() => *const Text
            ) -> RawHandle))
        }
    }

    fn invoke(
        &self,
        input: &str,
        output: &str,
        flags: &[String],
        log: Option<Log<'_>>,
    ) -> Result<(), Failure> {
        let (library, session) = (self.0.library, self.0.handle);
        let value_of = |name: &str| flags.iter().find_map(|flag| flag.strip_prefix(name));
        let (input, output) = (c_string(input)?, c_string(output)?);
        let mut source = Object::new(library, ptr::null_mut(), "ireeCompilerSourceDestroy")?;
        let mut file = Object::new(library, ptr::null_mut(), "ireeCompilerOutputDestroy")?;
        // SAFETY: the types are those of embedding_api.h. The invocation is dropped before the source,
        // the output and the log that it refers to.
        unsafe {
            self.check(call!(library, "ireeCompilerSourceOpenFile"(
                session => RawHandle, input.as_ptr() => Text, &mut source.handle => *mut RawHandle
            ) -> RawHandle))?;
            self.check(call!(library, "ireeCompilerOutputOpenFile"(
                output.as_ptr() => Text, &mut file.handle => *mut RawHandle
            ) -> RawHandle))?;
            let run =
                call!(library, "ireeCompilerInvocationCreate"(session => RawHandle) -> RawHandle);
            let _owner = Object::new(library, run, "ireeCompilerInvocationDestroy")?;
            match &log {
                Some(log) => call!(library, "ireeCompilerInvocationEnableCallbackDiagnostics"(
                    run => RawHandle, 0 => c_int, on_diagnostic => OnDiagnostic,
                    ptr::from_ref(log).cast_mut().cast() => RawHandle
                )),
                None => {
                    call!(library, "ireeCompilerInvocationEnableConsoleDiagnostics"(run => RawHandle))
                }
            }
            for (setter, value) in [
                (
                    "ireeCompilerInvocationSetCompileToPhase",
                    value_of(STOP_AFTER),
                ),
                (
                    "ireeCompilerInvocationSetCompileFromPhase",
                    value_of(START_AFTER),
                ),
            ] {
                if let Some(value) = value.map(c_string).transpose()? {
                    call!(library, setter(run => RawHandle, value.as_ptr() => Text));
                }
            }
            let compiled = call!(library, "ireeCompilerInvocationParseSource"(
                run => RawHandle, source.handle => RawHandle
            ) -> bool)
                && call!(library, "ireeCompilerInvocationPipeline"(
                    run => RawHandle, STANDARD_PIPELINE => c_int
                ) -> bool);
            if !compiled {
                return Err(rejected(""));
            }
            if value_of(STOP_AFTER).is_some() {
                self.print(
                    run,
                    file.handle,
                    value_of(GENERIC).is_some(),
                    value_of(LOCATIONS).is_some(),
                )?;
            } else {
                self.check(call!(library, "ireeCompilerInvocationOutputVMBytecode"(
                    run => RawHandle, file.handle => RawHandle
                ) -> RawHandle))?;
            }
            call!(library, "ireeCompilerOutputKeep"(file.handle => RawHandle));
        }
        Ok(())
    }

    /// Prints an invocation's module. IREE's own call for that takes its flags from the whole process.
    ///
    /// # Safety
    /// `run` is an invocation that has a module, and `file` is an output.
    unsafe fn print(
        &self,
        run: RawHandle,
        file: RawHandle,
        generic: bool,
        locations: bool,
    ) -> Result<(), Failure> {
        struct Printer<'a>(&'a Session<'a>, RawHandle, Result<(), Failure>);

        unsafe extern "C" fn write(text: StringRef, printer: RawHandle) {
            // SAFETY: MLIR passes the printer from below.
            let Printer(session, file, outcome) = unsafe { &mut *printer.cast::<Printer<'_>>() };
            // SAFETY: the types are those of embedding_api.h, and MLIR passes a string with its length.
            let write = || unsafe {
                session.check(call!(session.0.library, "ireeCompilerOutputWrite"(
                    *file => RawHandle, text.start => *const u8, text.length => usize
                ) -> RawHandle))
            };
            if outcome.is_ok() {
                *outcome = write();
            }
        }

        let library = self.0.library;
        let mut printer = Printer(self, file, Ok(()));
        // SAFETY: the types are those of mlir-c/IR.h, whose handles are structs of one pointer. The
        // module is ours once it is taken, and the printer outlives the call.
        unsafe {
            let module = call!(library, "ireeCompilerInvocationExportStealModule"(run => RawHandle) -> RawHandle);
            let _module = Object::new(library, module, "mlirOperationDestroy")?;
            let flags = call!(library, "mlirOpPrintingFlagsCreate"() -> RawHandle);
            let _flags = Object::new(library, flags, "mlirOpPrintingFlagsDestroy")?;
            if generic {
                call!(library, "mlirOpPrintingFlagsPrintGenericOpForm"(flags => RawHandle));
            }
            call!(library, "mlirOpPrintingFlagsEnableDebugInfo"(flags => RawHandle, locations => bool, false => bool));
            call!(library, "mlirOperationPrintWithFlags"(
                module => RawHandle, flags => RawHandle, write => OnText, (&raw mut printer).cast() => RawHandle
            ));
        }
        printer.2
    }
}

unsafe extern "C" fn on_diagnostic(
    _severity: c_int,
    text: *const u8,
    length: usize,
    log: RawHandle,
) {
    // SAFETY: IREE passes a string with its length, and the log that `invoke` registered.
    let (text, log) = unsafe { (slice::from_raw_parts(text, length), *log.cast::<Log<'_>>()) };
    log(&format!("{}\n", String::from_utf8_lossy(text).trim_end()));
}
