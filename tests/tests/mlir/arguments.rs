//! What a call is checked for.

use taskweft::compile::Compiler;
use taskweft::{ErrorKind, Kernel, Task};
use taskweft_tests::watchdog;

use crate::{SCALE, iree_compile, uncached};

#[track_caller]
fn assert_refused(task: Task<()>, parts: &[&str]) {
    let error = task.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)),
        "{error}"
    );
}

#[test]
fn wrong_arguments_are_refused() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let (cpu, scale) = (ctx.place("cpu:0")?, Kernel::new("scale").mlir(SCALE));
        let shaped =
            |shape: &[usize]| ctx.data_with_shape(shape, vec![1.0f32; shape.iter().product()]);
        let (x, y) = (shaped(&[2, 3])?, shaped(&[2, 3])?);
        let result = || y.overwrite().intact_if_skipped();

        assert_refused(
            ctx.task(x.read()).on(&cpu).arg(2f32).launch(&scale),
            &["buffer"],
        );
        let call = || ctx.task((x.read(), result())).on(&cpu);
        assert_refused(call().launch(&scale), &["scalar"]);
        assert_refused(call().arg(2f64).launch(&scale), &["f32"]);
        let integers = ctx.data(vec![1i32; 6]);
        let task = ctx.task((integers.read(), result())).on(&cpu);
        assert_refused(task.arg(2f32).launch(&scale), &["f32"]);
        for shape in [&[3, 2][..], &[5]] {
            let task = ctx.task((shaped(shape)?.read(), result())).on(&cpu);
            assert_refused(task.arg(2f32).launch(&scale), &["2x3"]);
        }
        let task = ctx.task((x.read(), y.read())).on(&cpu);
        assert_refused(task.arg(2f32).launch(&scale), &["writ"]);
        assert_eq!(y.to_vec()?, [1.0; 6]);

        call().arg(2f32).launch(&scale).wait()?;
        assert_eq!(y.to_vec()?, [2.0; 6]);
        Ok(())
    });
}

#[test]
fn invalid_mlir_fails_its_tasks_with_the_line_and_column() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let broken = Kernel::new("scale").mlir(SCALE.replace("%x, %all", "%x, %none"));
        let y = ctx.data(vec![0f32; 6]);
        let error = ctx
            .task(y.write())
            .on(&ctx.place("cpu:0")?)
            .launch(&broken)
            .wait()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile);
        assert!(error.to_string().contains(":4:23"), "{error}");
        assert_eq!(
            y.to_vec().unwrap_err().first_cause().kind(),
            ErrorKind::Compile
        );
        Ok(())
    });
}
