//! A compiler that crashes, hangs or eats memory ends one compile, and leaves nothing behind, on every system.
//!
//! This program is also that compiler, and the application that calls it. Its file's name gives its role, so it
//! has no test harness.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, hint, thread};

use taskweft_compilers::compile::CompileErrorKind::{Crashed, OutOfMemory, TimedOut};
use taskweft_compilers::compile::{Compiler, Language, Request, Settings};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const ADDRESS: &str = "TASKWEFT_TEST_ADDRESS";

fn main() {
    let program = env::current_exe().unwrap();
    let arguments = Vec::from_iter(env::args().skip(1));
    match program.file_stem().unwrap().to_str().unwrap() {
        "application" => application(&arguments[0]),
        "offspring" => hang(),
        role @ ("crashes" | "hangs" | "eats") => compiler(role),
        _ if arguments.first().is_some_and(|word| selects_others(word)) => {}
        _ => {
            ["crashes", "hangs", "eats"].into_iter().for_each(fails);
            nothing_outlives_a_killed_application();
            println!("a compiler that crashes, hangs, eats memory or is orphaned: ok");
        }
    }
}

fn selects_others(word: &str) -> bool {
    ["--list", "--ignored"].contains(&word) || !(word.starts_with('-') || "stand_in".contains(word))
}

fn beside(program: &Path, role: &str) -> PathBuf {
    (program.with_file_name(role)).with_extension(env::consts::EXE_EXTENSION)
}

fn relative(role: &str) -> PathBuf {
    beside(&env::current_exe().unwrap(), role)
}

/// The test sees this process end when the connection does.
fn hang() {
    let _alive = TcpStream::connect(env::var(ADDRESS).unwrap()).unwrap();
    thread::sleep(4 * PATIENCE);
}

fn compiler(role: &str) {
    fs::write(env::temp_dir().join("litter"), "").unwrap();
    eprintln!("working");
    match role {
        // SAFETY: none, since it is meant to crash. No system maps the first page.
        "crashes" => unsafe { std::ptr::dangling_mut::<u8>().write_volatile(1) },
        "eats" => {
            let _eaten = hint::black_box(vec![1u8; 400 << 20]);
            thread::sleep(4 * PATIENCE);
        }
        _ => {
            let mut offspring = Command::new(relative("offspring")).spawn().unwrap();
            // Its folder cannot be removed while this goes on.
            thread::spawn(|| {
                for name in (0..200).cycle() {
                    let _ = fs::write(env::temp_dir().join(name.to_string()), "");
                }
            });
            hang();
            offspring.wait().unwrap();
        }
    }
}

fn application(case: &str) {
    let (role, time_limit, kind, cause) = match case {
        "crashes" => (case, PATIENCE, Crashed, "crashed"),
        "eats" => (case, PATIENCE, OutOfMemory, "200 MiB"),
        "hangs" => (case, Duration::from_secs(5), TimedOut, "5s"),
        _ => ("hangs", 4 * PATIENCE, TimedOut, ""),
    };
    let compiler = Compiler::new(Settings {
        cache_folder: None,
        iree_compile: Some(relative(role)),
        memory_limit: Some(200 << 20),
        time_limit,
        ..Settings::default()
    });
    let request = Request::new(Language::Mlir, "module {}", "empty", "sm_80");
    let error = compiler.compile(&request).map(drop).unwrap_err();
    assert_eq!(error.kind, kind, "{error}");
    assert!(error.message.contains(cause), "{error}");
    assert!(error.diagnostics.contains("working"), "{error}");
}

struct Trial {
    application: Child,
    listener: TcpListener,
    /// The application's temporary folder.
    temporary: TempDir,
    _programs: TempDir,
}

impl Trial {
    fn start(case: &str) -> Self {
        let folder = || TempDir::with_prefix("it's & 100%i данные ").unwrap();
        let (programs, temporary) = (folder(), folder());
        let copy = |role| beside(&programs.path().join("any"), role);
        for role in ["application", "offspring", "crashes", "hangs", "eats"] {
            fs::copy(env::current_exe().unwrap(), copy(role)).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = Command::new(copy("application"));
        command.env(ADDRESS, listener.local_addr().unwrap().to_string());
        command.envs(["TMPDIR", "TMP"].map(|name| (name, temporary.path())));
        Self {
            application: command.arg(case).spawn().unwrap(),
            listener,
            temporary,
            _programs: programs,
        }
    }

    /// The connections of the compiler and of its own child.
    fn hanging(&self) -> [TcpStream; 2] {
        [(); 2].map(|()| eventually(|| self.listener.accept().ok()).0)
    }

    fn files(&self) -> usize {
        fs::read_dir(self.temporary.path()).unwrap().count()
    }
}

#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(start.elapsed() < PATIENCE, "it never held"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn assert_ends(mut process: TcpStream) {
    process.set_nonblocking(true).unwrap();
    let is_open = |error: std::io::Error| error.kind() == std::io::ErrorKind::WouldBlock;
    eventually(|| (!process.read(&mut [0]).is_err_and(is_open)).then_some(()));
}

fn fails(case: &str) {
    let mut trial = Trial::start(case);
    let hanging = (case == "hangs").then(|| trial.hanging());
    assert!(trial.application.wait().unwrap().success(), "{case}");
    assert_eq!(trial.files(), 0, "{case}");
    hanging.into_iter().flatten().for_each(assert_ends);
}

fn nothing_outlives_a_killed_application() {
    let mut trial = Trial::start("is killed");
    let hanging = trial.hanging();
    assert_eq!(trial.files(), 1);
    trial.application.kill().unwrap();
    trial.application.wait().unwrap();
    hanging.into_iter().for_each(assert_ends);
    eventually(|| (trial.files() == 0).then_some(()));
}
