//! MLIR on the driver double.

use std::process::Command;

use taskweft::compile::{CompileError, Compiler};
use taskweft::{Context, ErrorKind, Kernel, Result, Source};
use taskweft_tests::{alone, double};

use crate::{iree_compile, uncached};

const PLANS: &str = include_str!("../gpu/plans.mlir");

fn on_the_double(test: fn(&Context) -> Result<()>) {
    let Some(_) = iree_compile() else { return };
    let attach = |command: &mut Command| _ = double::attach(command);
    alone(attach, move || {
        let ctx = uncached(Compiler::new())?;
        test(&ctx)?;
        ctx.close()
    });
}

/// `a * b * c + 9` with `a = 2 I`, and `b` a shift of the rows.
fn two_dispatches(ctx: &Context, source: Source) -> Result<()> {
    let square = |at: fn(usize, usize) -> u32| {
        ctx.matrix(64, 64, (0..4096).map(|i| at(i / 64, i % 64)).collect())
    };
    let a = square(|row, col| 2 * u32::from(row == col))?;
    let b = square(|row, col| u32::from((row + 1) % 64 == col))?;
    let c = ctx.matrix(64, 32, (0..2048u32).collect())?;
    let result = ctx.matrix_from_shape::<u32>(64, 32)?;
    ctx.task((a.read(), b.read(), c.read(), result.overwrite()))
        .on(&ctx.place("cuda:0")?)
        .arg(9i32)
        .launch(&Kernel::new("two").mlir(source))
        .wait()?;
    let expected: Vec<u32> = (0..2048).map(|i| 2 * ((i + 32) % 2048) + 9).collect();
    assert_eq!(result.into_vec()?, expected);
    Ok(())
}

#[test]
fn a_crash_is_an_error_with_a_reproducer_and_the_next_compile_works() {
    on_the_double(|ctx| {
        let error =
            two_dispatches(ctx, Source::new(PLANS).option("--iree-cuda-target=h100")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
        let details = error.downcast_ref::<CompileError>().unwrap();
        assert!(details.crashed(), "{error}");

        let folder = tempfile::tempdir().unwrap();
        let script = details
            .write_reproducer(folder.path().join("crash"))
            .unwrap()
            .unwrap();
        let again = Command::new("sh")
            .arg(script)
            .env("TMPDIR", folder.path())
            .output();
        assert_eq!(
            again.unwrap().status.code(),
            None,
            "it did not die of a signal"
        );

        two_dispatches(ctx, Source::new(PLANS))
    });
}
