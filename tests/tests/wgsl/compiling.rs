//! The C compiler of `cpu` places, and the cache.

use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::{Context, ErrorKind, Kernel, Source};
use taskweft_places::testing::has_c_compiler;
use taskweft_tests::{alone, watchdog};

use crate::support::assert_says;

/// Each entry point uses some of the bindings.
const TWO: &str = "
@group(0) @binding(0) var<storage, read_write> x: array<vec3u>;
@group(0) @binding(1) var<storage> y: u32;
@group(0) @binding(1) var<uniform> n: u32;
@compute @workgroup_size(2) fn fill(@builtin(global_invocation_id) id: vec3u) { x[id.x] = id + 7; }
@compute @workgroup_size(1) fn add() { x[0].x += y; }";

#[test]
fn without_a_c_compiler_the_error_says_so_and_rust_is_used() {
    alone(
        |command| _ = command.env("PATH", "").env_remove("TASKWEFT_CC"),
        || {
            let ctx = Context::new()?;
            let (cpu, kernel) = (ctx.place("cpu:0")?, Kernel::new("fill").wgsl(TWO));
            let x = ctx.data(vec![[0u32; 4]]);
            let task = ctx.task(x.write()).on(&cpu).launch(&kernel);
            let error = task.wait().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_says(
                &error,
                &["C compiler", "TASKWEFT_CC", "Rust implementation"],
            );

            let kernel = kernel.rust(|call| {
                call.write::<[u32; 4]>(0)?.fill([1; 4]);
                Ok(())
            });
            ctx.task(x.overwrite()).on(&cpu).launch(&kernel);
            assert_eq!(x.to_vec()?, [[1; 4]]);
            Ok(())
        },
    );
}

#[test]
fn a_module_compiles_whole_or_by_entry_and_is_cached() {
    if !has_c_compiler() {
        return;
    }
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let compiler = Compiler::new().cache_folder(folder.path());
        let compile = |source: Source| compiler.compile(Language::Wgsl, &source, "cpu");
        assert!(!compile(TWO.into())?.was_cached());

        let ctx = Context::builder().compiler(compiler.clone()).build()?;
        let (cpu, fill) = (ctx.place("cpu:0")?, Kernel::new("fill").wgsl(TWO));
        let (x, y) = (ctx.data(vec![[0u32; 4]; 3]), ctx.value(1u32));
        // What the entry point does not use may be given or left out.
        ctx.task(x.write()).on(&cpu).launch(&fill);
        ctx.task((x.write(), y.read())).on(&cpu).launch(&fill);
        ctx.task(x.write()).on(&cpu).arg(1u32).launch(&fill);
        assert_eq!(x.to_vec()?, [[7, 7, 7, 0], [8, 7, 7, 0], [9, 7, 7, 0]]);
        assert!(compile(Source::new(TWO).entry("fill"))?.was_cached());

        let packed = ctx.data(vec![0u32; 12]);
        let task = ctx.task(packed.write()).on(&cpu).launch(&fill);
        assert_says(&task.wait().unwrap_err(), &["4 bytes, not elements of 16"]);
        let task = ctx.task((x.write(), y.read())).on(&cpu).arg(1u32);
        assert_says(
            &task.launch(&fill).wait().unwrap_err(),
            &["no `var<uniform>` at binding 2"],
        );
        Ok(())
    });
}

#[test]
fn a_compiled_file_gives_each_entry_point_with_no_compiler() {
    if !has_c_compiler() {
        return;
    }
    let compile = |command: &mut std::process::Command| {
        let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("two.weft");
        let compiled =
            (Compiler::new().without_cache()).compile(Language::Wgsl, &TWO.into(), "cpu");
        compiled.unwrap().save(&path).unwrap();
        command.env("COMPILED", path).env("TASKWEFT_CC", "/no/cc");
    };
    alone(compile, || {
        let compiled = Compiled::load(std::env::var_os("COMPILED").unwrap())?;
        let kernel = |name| Kernel::new(name).wgsl(compiled.clone());
        let ctx = Context::new()?;
        let (cpu, x, y) = (
            ctx.place("cpu:0")?,
            ctx.data(vec![[0u32; 4]]),
            ctx.value(2u32),
        );
        ctx.task(x.write()).on(&cpu).launch(&kernel("fill"));
        ctx.task((x.write(), y.read()))
            .on(&cpu)
            .launch(&kernel("add"));
        assert_eq!(x.to_vec()?, [[9, 7, 7, 0]]);
        assert_says(
            &cpu.load(&kernel("absent")).wait().unwrap_err(),
            &["absent", "fill"],
        );
        Ok(())
    });
}

#[test]
fn compiled_code_that_does_not_serve_is_made_anew_from_its_source() {
    if !has_c_compiler() {
        return;
    }
    watchdog(|| {
        let compiler = Compiler::new().without_cache();
        let other = compiler.compile(Language::Wgsl, &Source::new(TWO).entry("add"), "cpu")?;
        let ctx = Context::builder().compiler(compiler).build()?;
        let (fill, x) = (Kernel::new("fill").wgsl(other), ctx.data(vec![[0u32; 4]]));
        ctx.task(x.write()).on(&ctx.place("cpu:0")?).launch(&fill);
        assert_eq!(x.to_vec()?, [[7, 7, 7, 0]]);
        assert_eq!(ctx.counters().compiles(), 1);
        Ok(())
    });
}
