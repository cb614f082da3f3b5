//! Misuse that must not compile. The programs are in `tests/compile_fail`.
//!
//! A line that ends in `//~ WORDS` must get an error with those words, and no other line any. Without
//! the marked lines the program must compile.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use taskweft_tests::watchdog;

/// The builds of the library that lie beside this test, newest first.
fn libraries() -> Vec<PathBuf> {
    let test = env::current_exe().unwrap();
    let files = fs::read_dir(test.parent().unwrap()).unwrap().flatten();
    let mut libraries: Vec<_> = files
        .filter(|file| {
            let name = file.file_name().to_string_lossy().into_owned();
            name.starts_with("libtaskweft-") && name.ends_with(".rlib")
        })
        .collect();
    libraries.sort_by_key(|file| file.metadata().and_then(|about| about.modified()).ok());
    libraries.iter().rev().map(fs::DirEntry::path).collect()
}

/// The compiler's errors, one a line.
fn errors(name: &str, source: &str, library: &Path) -> String {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata"])
        .args(["--error-format=short", "-Awarnings", "--crate-name", name])
        .args(["--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .arg(format!("--extern=taskweft={}", library.display()))
        .arg(format!(
            "-Ldependency={}",
            library.parent().unwrap().display()
        ))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    rustc
        .stdin
        .take()
        .unwrap()
        .write_all(source.as_bytes())
        .unwrap();
    let output = rustc.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

fn check(name: &'static str, source: &'static str) {
    watchdog(move || {
        let sound: Vec<_> = source
            .lines()
            .filter(|line| !line.contains("//~"))
            .collect();
        // Builds by another version of Rust may lie there too.
        let (library, complaints) = libraries()
            .into_iter()
            .map(|library| (library.clone(), errors(name, &sound.join("\n"), &library)))
            .find(|(_, complaints)| !complaints.contains("E0514"))
            .expect("a build of the library");
        assert_eq!(complaints, "");

        let errors = errors(name, source, &library);
        let line_of = |error: &str| {
            error
                .strip_prefix("<anon>:")?
                .split(':')
                .next()?
                .parse()
                .ok()
        };
        let mut marked = BTreeSet::new();
        for (number, line) in (1usize..).zip(source.lines()) {
            if let Some((_, words)) = line.split_once("//~ ") {
                let expected =
                    |error: &str| line_of(error) == Some(number) && error.contains(words);
                assert!(
                    errors.lines().any(expected),
                    "line {number}: {line}\n{errors}"
                );
                marked.insert(number);
            }
        }
        assert!(!marked.is_empty());
        assert_eq!(
            errors.lines().filter_map(line_of).collect::<BTreeSet<_>>(),
            marked,
            "{errors}"
        );
        Ok(())
    });
}

macro_rules! programs {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), include_str!(concat!("../../compile_fail/", stringify!($name), ".rs")));
        }
    )*};
}

programs!(
    keeping_references,
    crossing_threads,
    writing_through_reads,
    escaping_scopes,
    wrong_types
);
