//! Proves the plan reader: for the `cpu` target, carrying out a plan must match IREE's runtime.

use std::ffi::c_void;
use std::{fs, ptr, slice};

use taskweft_places::testing::or_skip;
use taskweft_places::{Element, Launch, RawBuffer};

use super::plan::{Plan, PlanStep, Range};
use super::*;
use crate::compile::{CompileErrorKind, Compiler, Language, Request, Settings};

const STATIC: &str = include_str!("../../tests/compilers/kernels/static.mlir");
const DYNAMIC: &str = include_str!("../../tests/compilers/kernels/dynamic.mlir");

fn compile(source: &str, target: &str) -> Option<Artifact> {
    let request = Request::new(Language::Mlir, source, "kernels", target);
    let outcome = Compiler::new(Settings::default()).compile_with_plan(&request);
    match outcome {
        Err(error) if error.kind != CompileErrorKind::Missing => panic!("{error}"),
        outcome => or_skip(outcome),
    }
}

fn plan(artifact: &Artifact, function: &str) -> std::result::Result<Plan, String> {
    let signature = Signature::find(artifact, function)?;
    let entry = signature.entry.clone();
    plan_reader::read(artifact, &entry, &signature)
}

/// The start of `iree_hal_executable_library_v0_t`.
#[repr(C)]
struct Library {
    header: *const c_void,
    imports: [usize; 2],
    export_count: u32,
    exports: *const unsafe extern "C" fn(*const u64, *const Dispatch, *const Workgroup) -> i32,
}

/// `iree_hal_executable_dispatch_state_v0_t`.
#[repr(C)]
struct Dispatch {
    group_xy: [u32; 2],
    group_z: u16,
    constant_count: u16,
    groups_xy: [u32; 2],
    groups_z: u16,
    concurrency: u8,
    binding_count: u8,
    constants: *const u32,
    bindings: *const *mut u8,
    lengths: *const usize,
}

/// `iree_hal_executable_workgroup_state_v0_t`.
#[repr(C)]
#[derive(Default)]
struct Workgroup {
    id_xy: [u32; 2],
    id_z: u16,
    unused: (u16, u32),
    local_memory: [usize; 2],
}

/// Runs each workgroup of the only export of a CPU binary.
unsafe fn run_grid(binary: &[u8], dispatch: &Dispatch) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, binary).unwrap();
    let environment = [0u64; 32];
    // SAFETY: the types are those of version 6 of IREE's executable_library.h.
    unsafe {
        let library = libloading::Library::new(file.path()).unwrap();
        type Query = unsafe extern "C" fn(u32, *const u64) -> *const Library;
        let query = library.get::<Query>(b"iree_hal_executable_library_query");
        let table = query.unwrap()(6, environment.as_ptr()).as_ref().unwrap();
        assert_eq!(table.export_count, 1);
        let [width, height] = dispatch.groups_xy;
        for id_z in 0..dispatch.groups_z {
            for id in 0..width * height {
                let id_xy = [id % width, id / width];
                let group = Workgroup {
                    id_xy,
                    id_z,
                    ..Default::default()
                };
                assert_eq!((*table.exports)(environment.as_ptr(), dispatch, &group), 0);
            }
        }
    }
}

unsafe fn carry_out(artifact: &Artifact, plan: &Plan, buffers: &[*mut u8], scalars: &[Scalar]) {
    let scalars: Vec<u64> = Scalar::values(scalars).map(signature::bits).collect();
    let numbers = plan.numbers.evaluate(&scalars).unwrap();
    let address = |range: &Range| buffers[range.buffer].wrapping_add(range.offset);
    for step in &plan.steps {
        // SAFETY: a plan stays inside buffers of the sizes that it asks for.
        unsafe {
            match step {
                PlanStep::Copy { from, to } => {
                    ptr::copy_nonoverlapping(address(from), address(to), to.bytes)
                }
                PlanStep::Fill { value, width, to } => {
                    slice::from_raw_parts_mut(address(to), to.bytes).copy_from_slice(
                        &numbers[*value].to_le_bytes()[..*width].repeat(to.bytes / width),
                    )
                }
                PlanStep::Dispatch {
                    kernel,
                    groups,
                    bindings,
                    constants,
                } => {
                    let kernel = &plan.kernels[*kernel];
                    let constants: Vec<u32> =
                        constants.iter().map(|&n| numbers[n] as u32).collect();
                    let addresses: Vec<*mut u8> = bindings.iter().map(address).collect();
                    let lengths: Vec<usize> = bindings.iter().map(|range| range.bytes).collect();
                    let dispatch = Dispatch {
                        group_xy: [kernel.group[0] as u32, kernel.group[1] as u32],
                        group_z: kernel.group[2] as u16,
                        constant_count: constants.len() as u16,
                        groups_xy: [groups[0] as u32, groups[1] as u32],
                        groups_z: groups[2] as u16,
                        concurrency: 1,
                        binding_count: bindings.len() as u8,
                        constants: constants.as_ptr(),
                        bindings: addresses.as_ptr(),
                        lengths: lengths.as_ptr(),
                    };
                    run_grid(plan_reader::binary(artifact, kernel).unwrap(), &dispatch);
                }
            }
        }
    }
}

/// Fills buffers of these sizes with numbers, and gives their bytes after `run`.
fn outcome(sizes: &[usize], run: impl FnOnce(&[*mut u8])) -> Vec<Vec<u8>> {
    let fill = |(seed, &bytes): (usize, &usize)| {
        let numbers = (0..bytes / 4).map(|i| ((i * i / 3 + seed) % 7) as f32);
        Vec::from_iter(numbers.chain([0.0; ALIGNMENT / 4]))
    };
    let mut memory: Vec<Vec<f32>> = sizes.iter().enumerate().map(fill).collect();
    let align = |numbers: &mut Vec<f32>| {
        let padding = numbers.as_ptr().align_offset(ALIGNMENT);
        numbers.rotate_right(padding);
        numbers[padding..].as_mut_ptr().cast()
    };
    let addresses: Vec<*mut u8> = memory.iter_mut().map(align).collect();
    run(&addresses);
    let read = |(&address, &bytes): (&*mut u8, _)| {
        // SAFETY: each buffer is alive, and has at least its size.
        unsafe { slice::from_raw_parts(address, bytes) }.to_vec()
    };
    addresses.iter().zip(sizes).map(read).collect()
}

fn names(artifact: &Artifact) -> impl Iterator<Item = &str> {
    artifact
        .text(part::SIGNATURES)
        .lines()
        .filter_map(function_name)
}

#[test]
fn a_plan_gives_what_the_runtime_gives() {
    let Some(artifact) = compile(STATIC, "cpu") else {
        return;
    };
    assert!(names(&artifact).count() > 8);
    for name in names(&artifact) {
        let signature = Signature::find(&artifact, name).unwrap();
        let entry = signature.entry.clone();
        let plan = plan(&artifact, name).unwrap_or_else(|reason| panic!("{name}: {reason}"));
        let scalars = (signature.scalars.iter()).map(|type_name| match type_name.as_str() {
            "f32" => Scalar::new(0.3f32),
            _ => Scalar::new(0.7f64),
        });
        let scalars: Vec<Scalar> = scalars.collect();
        let mut sizes: Vec<usize> = signature
            .buffers
            .iter()
            .map(|s| s.tensor.bytes().unwrap())
            .collect();
        let expected = outcome(&sizes, |addresses| {
            let describe = |(&bytes, address): (&usize, &*mut u8)| Argument {
                offset: 0,
                buffer: RawBuffer(address.cast()),
                bytes,
                element: Element::F32,
                rust_type: None,
                shape: [bytes / 4][..].into(),
                reads: true,
                writes: true,
            };
            let buffers: Vec<Argument> = sizes.iter().zip(addresses).map(describe).collect();
            let dimensions = Dimensions {
                items: [1; 3],
                group: None,
                shared_bytes: 0,
            };
            let launch = Launch {
                buffers: &buffers,
                scalars: &scalars,
                dimensions,
            };
            let function = cpu::Function::load(&artifact, &signature, &Default::default());
            // SAFETY: the buffers have the sizes of the signature.
            unsafe { function.unwrap().call(launch, &super::Alone) }.unwrap();
        });
        assert!(expected != outcome(&sizes, |_| {}), "{name} does nothing");
        sizes.push(plan.scratch_bytes);
        // SAFETY: the buffers have the sizes that the plan asks for.
        let got = outcome(&sizes, |buffers| unsafe {
            carry_out(&artifact, &plan, buffers, &scalars)
        });
        assert!(got[..expected.len()] == expected, "{name}: {plan:#?}");
    }
}

#[test]
fn gpu_plans_are_read_or_refused_with_the_reason() {
    for target in ["sm_80", "gfx942"] {
        let Some(mut artifact) = compile(STATIC, target) else {
            return;
        };
        for name in names(&artifact) {
            let plan = plan(&artifact, name).unwrap_or_else(|reason| panic!("{name}: {reason}"));
            for kernel in &plan.kernels {
                let binary = plan_reader::binary(&artifact, kernel).unwrap();
                assert!(String::from_utf8_lossy(binary).contains(&kernel.entry));
            }
            let shape = (plan.steps.len(), plan.scratch_bytes);
            match name {
                "chain" => assert_eq!(shape, (3, 2048)),
                "accumulate" | "convolve" => assert_eq!(shape, (1, 0)),
                _ => {}
            }
        }
        artifact
            .parts
            .insert(part::VERSION.into(), "3.140.0".into());
        assert!(
            plan(&artifact, "chain")
                .unwrap_err()
                .contains("IREE 3.140.0")
        );
    }
    let artifact = compile(DYNAMIC, "sm_80").unwrap();
    assert!(
        plan(&artifact, "add")
            .unwrap_err()
            .contains("dynamic shape")
    );
    let reason = plan(&artifact, "square_if").unwrap_err();
    assert!(reason.contains("control flow"), "{reason}");
}
