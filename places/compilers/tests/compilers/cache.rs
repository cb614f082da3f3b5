//! The disk cache. A script stands in for the compiler where a test needs many compiles.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, SystemTime};

use taskweft_compilers::compile::*;

use crate::support::*;

/// Lowers any source to an empty module, gives the source itself as the code, and counts its runs.
const COPIER: &str = r#"echo >> "$0.runs"
case "$*" in
    --version) echo compiler version 3.14.0 ;;
    *op-generic*) echo '"builtin.module"() ({ ^bb0: }) : () -> ()' > "$3" ;;
    *) cat "${1%/*}/taskweft-source.mlir" > "$3" ;;
esac"#;

fn copier(folder: &Path) -> Settings {
    let path = folder.join("iree-compile");
    if !path.exists() {
        write_script(&path, COPIER);
    }
    Settings {
        iree_compile: Some(path),
        ..cached_in(folder)
    }
}

fn numbered(number: usize) -> Request {
    mlir(&format!("{number:010}").repeat(1000), "cpu")
}

/// Compiles, checks the output, and says whether it was cached.
#[track_caller]
fn hit(compiler: &Compiler, request: &Request) -> bool {
    let artifact = compiler.compile(request).unwrap();
    assert!(artifact.bytes == request.source);
    artifact.cached
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    files(&folder.join("kernels"))
}

#[test]
fn a_warm_start_loads_no_compiler() {
    let requests = [mlir(MATMUL, "cpu"), cuda(FILL), hip(FILL)];
    if let Some(folder) = as_child() {
        let compiler = Compiler::new(Settings {
            in_process: true,
            ..cached_in(&folder)
        });
        for request in &requests {
            assert!(compiler.compile(request).unwrap().cached);
        }
        let loaded = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!loaded.contains("IREE") && !loaded.contains("rtc.so"));
        return;
    }
    if requests.iter().all(|r| installed(r.language).is_some()) {
        let folder = folder();
        let compiler = Compiler::new(cached_in(folder.path()));
        for request in &requests {
            assert_eq!(compiler.cached(request), None);
            let mut cold = compiler.compile(request).unwrap();
            cold.cached = true;
            assert!(compiler.cached(request) == Some(cold));
        }
        assert!(child(folder.path()).status().unwrap().success());
    }
}

#[test]
fn a_warm_start_starts_no_process() {
    let folder = folder();
    let runs = || fs::read(folder.path().join("iree-compile.runs")).unwrap();
    assert!(!hit(&Compiler::new(copier(folder.path())), &numbered(0)));
    let cold = runs();
    assert!(hit(&Compiler::new(copier(folder.path())), &numbered(0)));
    assert_eq!(runs(), cold);
}

#[test]
fn the_key_covers_all_but_the_name() {
    let folder = folder();
    let compiler = Compiler::new(copier(folder.path()));
    let changes: [fn(&mut Request); 8] = [
        |_| {},
        |r| r.source = [&r.source, &b"x"[..]].concat().into(),
        |r| r.target = "gfx942".into(),
        |r| r.options = vec!["-a".into(), "-b".into()],
        |r| r.options = vec!["-a-b".into()],
        |r| r.tuning_spec = Some(String::new()),
        |r| r.tuning_spec = Some("one".into()),
        |r| r.tuning_spec = Some("two".into()),
    ];
    for change in changes {
        let mut request = numbered(0);
        change(&mut request);
        assert!(!hit(&compiler, &request));
        request.name = "renamed".into();
        assert!(hit(&compiler, &request));
    }
    write_script(
        &folder.path().join("iree-compile"),
        &format!("{COPIER} # upgraded"),
    );
    assert!(!hit(&compiler, &numbered(0)));
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let folder = folder();
    let compiler = Compiler::new(copier(folder.path()));
    hit(&compiler, &numbered(0));
    let path = entries(folder.path()).remove(0);
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(5000),
        |bytes| bytes[5000] ^= 1,
        |bytes| bytes.push(0),
    ];
    for damage in damages {
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        assert!(!hit(&compiler, &numbered(0)));
        assert!(hit(&compiler, &numbered(0)));
    }
}

#[test]
fn the_least_recently_used_go_at_the_limit() {
    let folder = folder();
    let compiler = Compiler::new(Settings {
        cache_limit: 35_000,
        ..copier(folder.path())
    });
    hit(&compiler, &numbered(0));
    let foreign = folder.path().join("kernels/notes.txt");
    fs::write(&foreign, "not ours").unwrap();
    for number in 1..6 {
        hit(&compiler, &numbered(number));
        assert!(hit(&compiler, &numbered(0)));
    }
    assert!(!hit(&compiler, &mlir(&"x".repeat(40_000), "cpu")));
    let kept: Vec<usize> = (0..6)
        .filter(|&n| compiler.cached(&numbered(n)).is_some())
        .collect();
    assert_eq!(kept, [0, 4, 5]);
    assert!(foreign.exists() && entries(folder.path()).len() == 4);
}

#[test]
fn an_unwritable_cache_only_warns() {
    let folder = folder();
    let compiler = Compiler::new(Settings {
        cache_folder: Some(folder.path().join("iree-compile/below-a-file")),
        ..copier(folder.path())
    });
    assert!(!hit(&compiler, &numbered(0)));
    assert!(compiler.compile(&numbered(0)).unwrap().warnings[0].contains("not cached"));
}

#[test]
fn processes_share_a_cache_that_keeps_evicting() {
    if let Some(folder) = as_child() {
        let compiler = Compiler::new(Settings {
            cache_limit: 35_000,
            ..copier(&folder)
        });
        for round in 0..24 {
            hit(&compiler, &numbered(round / 2 % 5));
        }
        return;
    }
    let folder = folder();
    copier(folder.path());
    for mut child in [(); 4].map(|()| child(folder.path()).spawn().unwrap()) {
        assert!(child.wait().unwrap().success());
    }
    assert!((1..=3).contains(&entries(folder.path()).len()));
}

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_no_entry() {
    // The sources and outputs fit under the limit on file size, and the slightly larger entry does not.
    const SIZE: usize = 2 << 20;
    let request = mlir(&"x".repeat(SIZE), "cpu");
    if let Some(folder) = as_child() {
        for (resource, size) in [(libc::RLIMIT_FSIZE, SIZE), (libc::RLIMIT_CORE, 0)] {
            let limit = libc::rlimit {
                rlim_cur: size as _,
                rlim_max: size as _,
            };
            // SAFETY: the limit outlives the call.
            assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
        }
        hit(&Compiler::new(copier(&folder)), &request);
        return;
    }
    let folder = folder();
    let compiler = Compiler::new(copier(folder.path()));
    assert_eq!(
        child(folder.path()).status().unwrap().signal(),
        Some(libc::SIGXFSZ)
    );
    let partial = entries(folder.path()).remove(0);
    assert_eq!(fs::metadata(&partial).unwrap().len(), SIZE as u64);
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    File::open(&partial)
        .unwrap()
        .set_modified(an_hour_ago)
        .unwrap();
    assert!(!hit(&compiler, &request));
    assert!(compiler.cached(&request).is_some() && !partial.exists());
}

#[test]
fn threads_that_ask_at_once_share_one_compile() {
    let folder = folder();
    let (settings, start) = (copier(folder.path()), Barrier::new(8));
    let hits = thread::scope(|scope| {
        let ask = || {
            start.wait();
            hit(&Compiler::new(settings.clone()), &numbered(0))
        };
        [(); 8]
            .map(|()| scope.spawn(ask))
            .map(|own| own.join().unwrap())
    });
    assert_eq!(hits.iter().filter(|&&cached| !cached).count(), 1);
}

#[test]
fn a_file_that_changes_during_its_compile_is_not_cached() {
    let folder = folder();
    let input = folder.path().join("iree-compile.input");
    write_script(
        &folder.path().join("iree-compile"),
        &format!(r#"echo new > "$0.input"; {COPIER}"#),
    );
    let compiler = Compiler::new(copier(folder.path()));
    let request = with_option(numbered(0), &format!("--library={}", input.display()));
    fs::write(&input, "old").unwrap();
    assert!(compiler.compile(&request).unwrap().warnings[0].contains("changed during"));
    fs::write(&input, "old").unwrap();
    assert_eq!(compiler.cached(&request), None);
}
