//! Compiles happen once, and in the background.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use taskweft::compile::{Compiler, Language};
use taskweft::{Context, Data, Kernel, Result, Task};
use taskweft_tests::{eventually, linger, watchdog};
use tempfile::TempDir;

use crate::{SCALE, iree_compile, uncached};

const SCRIPT: &str = r#"#!/bin/sh
here=$(dirname "$0")
echo call >>"$here/calls"
while [ -d "$here" ] && [ ! -e "$here/open" ]; do sleep 0.02; done
[ "$1" = --version ] && [ -e "$here/version" ] && exec cat "$here/version"
exec "$here/real" "$@"
"#;

/// The real compiler behind a script, which counts its calls and holds them until it is opened.
/// A file named `version` replaces its banner.
struct HeldCompiler(TempDir);

impl HeldCompiler {
    fn new(real: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(real, folder.path().join("real")).unwrap();
        fs::write(folder.path().join("text"), SCRIPT).unwrap();
        // A file that this process wrote could still be open in a child, and then could not be run.
        let mut install = Command::new("install");
        assert!(
            install
                .args(["text", "held"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        Self(folder)
    }

    fn context(&self) -> Result<Context> {
        uncached(Compiler::new().iree_compile(self.0.path().join("held")))
    }

    fn open(&self) {
        fs::write(self.0.path().join("open"), "").unwrap();
    }

    fn calls(&self) -> usize {
        fs::read_to_string(self.0.path().join("calls")).map_or(0, |calls| calls.lines().count())
    }
}

fn scale(ctx: &Context, kernel: &Kernel, factor: f32) -> Result<(Task<()>, Data<[f32]>)> {
    let (x, y) = (ctx.data(vec![1f32; 6]), ctx.data_from_shape(&[6])?);
    let task = ctx.task((x.read(), y.overwrite())).on(&ctx.place("cpu:0")?);
    Ok((task.arg(factor).launch(kernel), y))
}

#[test]
fn a_task_waits_for_its_kernel_in_the_graph() {
    let Some(real) = iree_compile() else { return };
    watchdog(move || {
        let compiler = HeldCompiler::new(&real);
        let ctx = compiler.context()?;
        let (task, y) = scale(&ctx, &Kernel::new("scale").mlir(SCALE), 3.0)?;
        let sum = ctx.task(y.read()).run(|y| y.iter().sum::<f32>());
        eventually(|| compiler.calls() > 0);

        // The one worker and the place are both free meanwhile.
        ctx.task(()).run(|()| ()).wait()?;
        scale(&ctx, &Kernel::new("other").rust(|_| Ok(())), 0.0)?
            .0
            .wait()?;
        let early = task.is_finished() || sum.is_finished();
        compiler.open();
        assert!(!early);
        assert_eq!(sum.wait()?, 18.0);
        task.wait()
    });
}

#[test]
fn many_threads_cause_one_compile() {
    let Some(real) = iree_compile() else { return };
    let calls_for = move |threads: usize| -> Result<usize> {
        let compiler = HeldCompiler::new(&real);
        let (ctx, shared) = (compiler.context()?, Kernel::new("scale").mlir(SCALE));
        // Half of them make a kernel of their own from the same source.
        let submit = |n: usize| match n % 2 {
            0 => scale(&ctx, &shared, n as f32),
            _ => scale(&ctx, &Kernel::new("scale").mlir(SCALE), n as f32),
        };
        let results: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..threads)
                .map(|n| scope.spawn(move || submit(n)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        linger();
        compiler.open();
        for (n, result) in results.into_iter().enumerate() {
            assert_eq!(result?.1.to_vec()?, [n as f32; 6]);
        }
        scale(&ctx, &shared, 1.0)?.0.wait()?;
        Ok(compiler.calls())
    };
    watchdog(move || {
        // One compile may call the program more than once.
        let one = calls_for(1)?;
        assert!(one > 0);
        assert_eq!(calls_for(8)?, one);
        Ok(())
    });
}

#[test]
fn an_untested_version_is_reported_on_every_target() -> Result<()> {
    let Some(real) = iree_compile() else {
        return Ok(());
    };
    let held = HeldCompiler::new(&real);
    held.open();
    let compiler = Compiler::new()
        .without_cache()
        .iree_compile(held.0.path().join("held"));
    let warnings = |target| -> Result<String> {
        Ok(compiler
            .compile(Language::Mlir, &SCALE.into(), target)?
            .warnings()
            .concat())
    };
    assert_eq!(warnings("cpu")?, "");
    fs::write(
        held.0.path().join("version"),
        "IREE compiler version 3.140.0",
    )
    .unwrap();
    for target in ["cpu", "sm_80", "gfx942"] {
        assert!(warnings(target)?.contains("IREE 3.140.0 is untested"));
    }
    Ok(())
}
