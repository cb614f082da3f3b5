//! Compiled files.

use std::fs;

use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::mlir::ParameterArchive;
use taskweft::{Kernel, Result, Source};
use taskweft_tests::{alone, double, watchdog};

use crate::{SCALE, assert_says, iree_compile, uncached, write_weight};

/// What `weft compile --output` made of `compiled/sample.mlir` in the release that brought in each version,
/// with `--option --iree-llvmcpu-target-cpu=x86-64` or a `--target`. Never write these anew.
const FOR_CPU: [&[u8]; 1] = [include_bytes!("compiled/cpu-v1.weft")];
const FOR_CUDA: [&[u8]; 1] = [include_bytes!("compiled/sm_80-v1.weft")];
const FOR_HIP: [&[u8]; 1] = [include_bytes!("compiled/gfx90a-v1.weft")];

fn run_with_no_compiler(samples: &[&'static [u8]], place: &str) -> Result<()> {
    let ctx = uncached(Compiler::new().iree_library("/no/compiler"))?;
    let (place, file) = (ctx.place(place)?, tempfile::NamedTempFile::new().unwrap());
    write_weight(file.path(), &[1.0, 2.0, 3.0]);
    let weights = ParameterArchive::open(&file)?;
    for &sample in samples {
        let compiled = Compiled::from_bytes(sample)?;
        assert_eq!(compiled.target(), place.info().target());
        let signature = compiled.signature("pick")?.to_string();
        assert_eq!(signature, "pick(ids: i32[?], scale: f32) -> (f32[?])");
        let pick = Kernel::new("pick").mlir(Source::from(compiled).parameters(&weights));
        place.load(&pick).wait()?;
        // The double cannot run IREE's code for HIP.
        if place.info().target().starts_with("gfx") {
            continue;
        }
        let call = |ids: Vec<i32>| {
            let task = ctx.task(ctx.data(ids).read()).on(&place);
            task.arg(10f32).call(&pick).submit().wait()
        };
        assert_eq!(call(vec![2, 0])?[0].data::<f32>()?.to_vec()?, [30.0, 10.0]);
        assert_says(call(vec![3]), &["tensor.extract"]);
    }
    ctx.close()
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the samples are for x86-64")]
fn every_version_runs_on_the_cpu() {
    watchdog(|| run_with_no_compiler(&FOR_CPU, "cpu:0"));
}

#[test]
fn every_version_runs_on_the_double() {
    alone(
        |command| _ = double::attach(command).env("TASKWEFT_DOUBLE_IDLE_KERNELS", "1"),
        || {
            run_with_no_compiler(&FOR_CUDA, "cuda:0")?;
            run_with_no_compiler(&FOR_HIP, "hip:0")
        },
    );
}

#[test]
fn a_damaged_file_is_refused() {
    let sample = FOR_CPU[0];
    let flipped = |at: usize| {
        let mut bytes = sample.to_vec();
        bytes[at] ^= 2;
        Compiled::from_bytes(bytes)
    };
    assert_says(flipped(1), &["not a file that"]);
    assert_says(flipped(8), &["version 3"]);
    for at in (12..sample.len()).step_by(41) {
        assert_says(flipped(at), &["damaged"]);
        assert_says(Compiled::from_bytes(&sample[..at]), &["cut short"]);
    }
    assert_says(Compiled::from_bytes([sample, &[0]].concat()), &["damaged"]);
    assert_says(Compiled::load("/no/file.weft"), &["/no/file.weft"]);
}

#[test]
fn a_file_is_refused_where_it_does_not_fit() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let (ctx, folder) = (uncached(Compiler::new())?, tempfile::tempdir().unwrap());
        let (cpu, path) = (ctx.place("cpu:0")?, folder.path().join("scale.weft"));
        let saved = |source: Source, target| {
            let compiler = Compiler::new().without_cache();
            (compiler.compile(Language::Mlir, &source, target)?).save(&path)?;
            Compiled::load(&path).map(Source::from)
        };
        let load = |source: Source| cpu.load(&Kernel::new("scale").mlir(source)).wait();
        let foreign = saved(SCALE.into(), "sm_80")?;
        assert_says(load(foreign.clone()), &["scale.weft", "sm_80"]);
        cpu.load(&Kernel::new("scale").mlir(SCALE).mlir(foreign))
            .wait()?;
        let as_text = Source::from_bytes(fs::read(&path).unwrap());
        assert_says(load(as_text), &["Compiled::load"]);

        // No processor has both AMD's SSE4a and Intel's AMX.
        let exotic = Source::new(SCALE)
            .option("--iree-llvmcpu-target-triple=x86_64-linux-gnu")
            .option("--iree-llvmcpu-target-cpu=x86-64")
            .option("--iree-llvmcpu-target-cpu-features=+sse4a,+amx-tile");
        let exotic = saved(exotic, "cpu")?;
        let cause = if cfg!(target_arch = "x86_64") {
            "lacks"
        } else {
            "x86_64"
        };
        assert_says(load(exotic.clone()), &[cause]);
        assert_says(load(exotic.clone().option("-O2")), &["no options"]);
        let as_wgsl = cpu.load(&Kernel::new("scale").wgsl(exotic));
        assert_says(as_wgsl.wait(), &["from MLIR, not WGSL"]);
        Ok(())
    });
}
