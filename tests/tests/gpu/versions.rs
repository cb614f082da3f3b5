//! Drivers and compilers of different ages, and drivers side by side.

use std::env;

use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::{Context, ErrorKind, Kernel, Source};
use taskweft_places::testing::or_skip;
use taskweft_places::{Kind, list};
use taskweft_tests::double;

use crate::child;

const TRAP: &str = r#"extern "C" __global__ void double_trap() {}"#;

on_both! {
    the_driver_s_version_is_told ["CUDA_VERSION=12040 HIP_VERSION=60342134"] |kind| {
        let driver = list(kind).unwrap().remove(0).driver;
        let expected = if kind == Kind::Cuda { ("12.4", Some(12)) } else { ("6.3", Some(6)) };
        assert_eq!((&*driver.version, driver.major), expected);
    }
}

#[test]
fn a_cuda_12_driver_takes_code_from_nvrtc_12_alone() {
    let variables = ["TASKWEFT_NVRTC_LIBRARY", "TASKWEFT_TEST_NVRTC_12"];
    let libraries = variables.map(|name| env::var_os(name).ok_or(format!("{name} is not set")));
    let [Some(new), Some(old)] = libraries.map(or_skip) else {
        return;
    };
    if child::kind().is_none() {
        let test = test_name!(a_cuda_12_driver_takes_code_from_nvrtc_12_alone);
        let mut command = child::command(test, Kind::Cuda, "CUDA_VERSION=12020");
        child::passes(command.env("TASKWEFT_NVRTC_LIBRARY", new));
        return;
    }
    let [new, old] = [new, old].map(|path| Compiler::new().without_cache().nvrtc_library(path));
    let load = |compiler: &Compiler, kernel: Kernel| {
        let ctx = Context::builder().compiler(compiler.clone()).build()?;
        ctx.place("cuda:0")?.load(&kernel).wait()
    };
    let source = || Kernel::new("double_trap").cuda(TRAP);
    let binary = |compiler: &Compiler, target| {
        let image = compiler.compile(Language::Cuda, &Source::new(TRAP), target);
        Kernel::new("trap").cuda_binary(image.unwrap().bytes(), "double_trap")
    };
    load(&old, source()).unwrap();
    let error = load(&new, source()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    let says = |words| error.to_string().contains(words);
    assert!(
        says("this one is 12.2") && says("nvidia-cuda-nvrtc-cu12"),
        "{error}"
    );
    // A compiled file needs no compiler that suits, but a chip that does.
    let saved = |target| {
        let file = tempfile::NamedTempFile::new().unwrap();
        (old.compile(Language::Cuda, &Source::new(TRAP), target))?.save(&file)?;
        load(
            &new,
            Kernel::new("double_trap").cuda(Compiled::load(&file)?),
        )
    };
    saved("sm_80").unwrap();
    let error = saved("sm_90").unwrap_err();
    assert!(error.to_string().contains("compiled for sm_90"), "{error}");
    // A later minor version's cubin loads, but its PTX does not.
    for (kernel, status) in [
        (binary(&new, "sm_80"), "(200)"),
        (binary(&old, "compute_80"), "(222)"),
    ] {
        let error = load(&old, kernel).unwrap_err();
        assert!(error.to_string().contains(status), "{error}");
    }
}

#[test]
fn equal_kernels_compile_once_for_two_devices() {
    let Some(kind) = child::kind() else {
        let test = test_name!(equal_kernels_compile_once_for_two_devices);
        for kind in child::BOTH.into_iter().filter(|_| double::runs_text()) {
            child::passes(&mut child::command(test, kind, ""));
        }
        return;
    };
    let compiler = Compiler::new().without_cache();
    let ctx = Context::builder().compiler(compiler).build().unwrap();
    let places = [0, 1].map(|index| ctx.place(&format!("{}:{index}", kind.prefix())).unwrap());
    for round in 0..2 {
        let loads = [0, 1, 0, 1].map(|index| {
            let source = Source::new(TRAP).entry("double_trap");
            let kernel = Kernel::new(format!("{round} on {index}"));
            places[index].load(&kernel.cuda(source.clone()).hip(source))
        });
        for load in loads {
            load.wait().unwrap();
        }
    }
    assert_eq!(ctx.counters().compiles(), 1);
}

/// The first library to need `libstdc++` decides which one the process has.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn probing_hip_lets_opencl_load_first() {
    if child::kind().is_some() {
        return match child::setting("OPEN") {
            Some(_) => drop(taskweft_places::open(Kind::Hip, 0, None)),
            None => drop(list(Kind::Hip)),
        };
    }
    let has_gpu = ["/dev/kfd", "/dev/dxg"]
        .iter()
        .any(|node| std::fs::exists(node).unwrap());
    for settings in ["", "OPEN=1"].into_iter().take(if has_gpu { 1 } else { 2 }) {
        let test = test_name!(probing_hip_lets_opencl_load_first);
        let mut command = child::command(test, Kind::Hip, settings);
        command
            .env_remove("TASKWEFT_HIP_LIBRARY")
            .env_remove("ROCM_PATH");
        let log = command.env("LD_DEBUG", "files").output().unwrap().stderr;
        let log = String::from_utf8_lossy(&log);
        let [opencl, hip] =
            ["file=libOpenCL", "file=libamdhip64"].map(|name| log.find(name).unwrap());
        assert!(opencl < hip, "{settings}");
    }
}
