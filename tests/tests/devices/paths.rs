//! The library's settings and files, in a folder with spaces, other scripts and a backslash.

use std::path::{Path, PathBuf};
use std::{env, fs};

use taskweft::compile::Compiler;
use taskweft::device::CostModel;
use taskweft::{Context, Kernel, Result, Source};
use taskweft_places::testing::{has_c_compiler, or_skip};
use taskweft_tests::alone;

/// Runs a test with such a temporary folder, which it is given.
fn in_odd_folder(test: fn(PathBuf) -> Result<()>) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join(r"my данные, 資料\new");
    fs::create_dir_all(&folder).unwrap();
    let variables = ["TMPDIR", "TMP"].map(|name| (name, &folder));
    alone(
        |command| _ = command.envs(variables),
        move || test(env::temp_dir()),
    );
}

fn context(folder: &Path) -> Result<Context> {
    (Context::builder().compiler(Compiler::new().cache_folder(folder.join("cache")))).build()
}

#[test]
fn a_cost_model_is_saved_and_loaded() {
    in_odd_folder(|folder| {
        let path = folder.join("costs");
        Context::new()?.cost_model().save(&path)?;
        CostModel::load(&path).map(drop)
    });
}

#[test]
fn wgsl_is_read_compiled_and_loaded() {
    if has_c_compiler() {
        in_odd_folder(|folder| {
            let text = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
                        @compute @workgroup_size(1) fn set_it() { x[0] = 3; }";
            fs::write(folder.join("k.wgsl"), text).unwrap();
            let kernel = Kernel::new("set_it").wgsl(Source::from_file(folder.join("k.wgsl"))?);
            let ctx = context(&folder)?;
            let x = ctx.data(vec![0u32]);
            ctx.task(x.write()).on(&ctx.place("cpu:0")?).launch(&kernel);
            assert_eq!(x.to_vec()?, [3]);
            Ok(())
        });
    }
}

#[test]
fn opencl_finds_its_includes() {
    if or_skip(Context::new().unwrap().place("opencl:0")).is_some() {
        in_odd_folder(|folder| {
            fs::create_dir(folder.join("headers")).unwrap();
            fs::write(folder.join("headers/far.h"), "#define FAR 2").unwrap();
            fs::write(folder.join("own.h"), "#define OWN 1").unwrap();
            let text = "#include \"own.h\"\n#include <far.h>\nkernel void set(global uint *x) { *x = OWN + FAR; }";
            fs::write(folder.join("k.cl"), text).unwrap();
            let source =
                Source::from_file(folder.join("k.cl"))?.include_folder(folder.join("headers"));
            let (ctx, kernel) = (context(&folder)?, Kernel::new("set").opencl(source));
            let (x, place) = (ctx.data(vec![0u32]), ctx.place("opencl:0")?);
            // SAFETY: the kernel takes one buffer, and writes its one element.
            unsafe { ctx.task(x.write()).on(&place).launch_unchecked(&kernel) };
            assert_eq!(x.to_vec()?, [3]);
            Ok(())
        });
    }
}

#[test]
#[cfg(unix)]
fn a_driver_is_loaded() {
    use taskweft_tests::double;

    let folder = tempfile::TempDir::with_prefix(r"my данные, 資料\new").unwrap();
    let path = folder.path().join("driver");
    let configure = |command: &mut std::process::Command| {
        fs::copy(double::library(), &path).unwrap();
        double::attach(command)
            .envs(["TASKWEFT_CUDA_LIBRARY", "TASKWEFT_HIP_LIBRARY"].map(|name| (name, &path)));
    };
    alone(configure, || {
        let ctx = Context::new()?;
        ctx.place("cuda:0").and(ctx.place("hip:0")).map(drop)
    });
}
