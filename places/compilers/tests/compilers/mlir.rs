//! MLIR functions on a `cpu` place, against plain Rust.

use std::sync::{Arc, LazyLock};
use std::thread;

use taskweft_compilers::compile::{Artifact, Language};
use taskweft_compilers::mlir::{MlirProgram, load};
use taskweft_places::*;

use crate::support;

static STATIC: LazyLock<Artifact> = LazyLock::new(|| compile(include_str!("kernels/static.mlir")));
static DYNAMIC: LazyLock<Artifact> =
    LazyLock::new(|| compile(include_str!("kernels/dynamic.mlir")));

fn compile(source: &str) -> Artifact {
    let compiler = support::installed(Language::Mlir).unwrap();
    let artifact = compiler.compile(&support::mlir(source, "cpu"));
    artifact.unwrap_or_else(|error| panic!("{error}"))
}

struct Function {
    device: Arc<dyn Device>,
    program: MlirProgram,
}

fn function(artifact: &LazyLock<Artifact>, name: &str) -> Option<Function> {
    support::installed(Language::Mlir)?;
    let device = open(Kind::Cpu, 0, None).unwrap();
    let program = load(&device, artifact, name, &Default::default()).unwrap();
    Some(Function { device, program })
}

/// Values with a shape, in memory that starts `skew` elements after a multiple of 64 bytes.
struct Array {
    memory: Vec<f32>,
    start: usize,
    shape: Vec<usize>,
}

impl Array {
    fn skewed(shape: &[usize], seed: usize, skew: usize) -> Self {
        let length: usize = shape.iter().product();
        let mut memory = vec![0.0; length + 32];
        let start = memory.as_ptr().align_offset(64) + skew;
        for (index, value) in memory[start..][..length].iter_mut().enumerate() {
            *value = ((index * 7 + index / 5 + seed) % 5) as f32 - 2.0;
        }
        let shape = shape.into();
        Self {
            memory,
            start,
            shape,
        }
    }

    fn values(&self) -> Vec<f32> {
        let (values, after) = self.memory[self.start..].split_at(self.shape.iter().product());
        assert!(
            after.iter().all(|&value| value == 0.0),
            "written past its end"
        );
        values.to_vec()
    }
}

fn array(shape: &[usize], seed: usize) -> Array {
    Array::skewed(shape, seed, 0)
}

fn described(shape: &[usize]) -> Argument {
    Argument {
        offset: 0,
        buffer: RawBuffer::NULL,
        bytes: shape.iter().product::<usize>() * 4,
        element: Element::F32,
        rust_type: None,
        shape: shape[..].into(),
        reads: true,
        writes: true,
    }
}

impl Function {
    fn call(&self, arrays: &mut [Array], scalars: &[Scalar]) -> Result<()> {
        let mut adopted = Vec::new();
        let adopt = |array: &mut Array| {
            let mut argument = described(&array.shape);
            let address = array.memory[array.start..].as_mut_ptr().cast();
            if argument.bytes > 0 {
                // SAFETY: the array is borrowed until the operation has finished.
                let buffer = unsafe { self.device.adopt_buffer(address, argument.bytes) };
                let buffer = buffer.unwrap();
                argument.buffer = buffer.raw();
                adopted.push(buffer);
            }
            argument
        };
        let stream = self.device.create_stream()?;
        let launch = Launch {
            buffers: &arrays.iter_mut().map(adopt).collect::<Vec<_>>(),
            scalars,
            dimensions: Dimensions {
                items: [0; 3],
                group: None,
                shared_bytes: 0,
            },
        };
        let operation = Operation {
            stream: &stream,
            number: 1,
            waits: &[],
            command: Command::Launch(&self.program, launch),
            signal_before: false,
            signal: true,
            timed: false,
        };
        // SAFETY: nothing else uses the arrays, and all lives until the operation is passed.
        unsafe { self.device.submit(&[operation])? };
        self.device.wait(&stream, 1);
        let mut reports = Vec::new();
        assert_eq!(self.device.completed(&stream, &mut reports).completed, 1);
        match reports.pop() {
            Some((_, Report::Failed(fault))) => Err(fault),
            _ => Ok(()),
        }
    }

    /// The arrays' values before and after a call.
    fn run<const N: usize>(
        &self,
        mut arrays: [Array; N],
        scalars: &[Scalar],
    ) -> [[Vec<f32>; N]; 2] {
        let before = arrays.each_ref().map(Array::values);
        self.call(&mut arrays, scalars).unwrap();
        [before, arrays.each_ref().map(Array::values)]
    }
}

fn product(a: &[f32], b: &[f32], inner: usize) -> Vec<f32> {
    let columns = b.len() / inner;
    let entry = |i: usize| {
        (0..inner)
            .map(|k| a[i / columns * inner + k] * b[k * columns + i % columns])
            .sum()
    };
    (0..a.len() / inner * columns).map(entry).collect()
}

fn sum(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn squares<const N: usize>() -> [Array; N] {
    std::array::from_fn(|seed| array(&[16, 16], seed))
}

#[test]
fn one_function_runs_on_several_streams_at_once() {
    let Some(chain) = function(&STATIC, "chain") else {
        return;
    };
    let check = |seed: usize| {
        // Flat or shaped, and aligned or not.
        let arrays = [
            array(&[256], seed),
            Array::skewed(&[16, 16], 1, seed % 2),
            Array::skewed(&[256], 2, seed % 3),
        ];
        let [[a, b, _], after] = chain.run(arrays, &[]);
        let ab = product(&a, &b, 16);
        let c = product(&product(&ab, &a, 16), &ab, 16);
        assert_eq!(after, [a, b, c]);
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(check));
        }
    });
}

#[test]
fn an_argument_that_is_only_read_keeps_its_contents() {
    let Some(gemm) = function(&STATIC, "gemm") else {
        return;
    };
    let [[a, c, _], after] = gemm.run(squares(), &[]);
    let d = sum(&product(&a, &a, 16), &c);
    assert_eq!(after, [a, c, d]);
}

#[test]
fn tied_results_replace_their_arguments() {
    let Some(accumulate) = function(&STATIC, "accumulate") else {
        return;
    };
    let [[a, c], after] = accumulate.run(squares(), &[]);
    assert_eq!(after, [a.clone(), sum(&product(&a, &a, 16), &c)]);
    let [[a, b], after] = function(&STATIC, "multiply_into")
        .unwrap()
        .run(squares(), &[]);
    assert_eq!(after, [a.clone(), product(&a, &b, 16)]);
    let [[a, b], after] = function(&STATIC, "swap").unwrap().run(squares(), &[]);
    assert_eq!(after, [b, a]);
}

#[test]
fn scalars_and_several_results() {
    let Some(both) = function(&STATIC, "scale_and_shift") else {
        return;
    };
    let scalars = [Scalar::new(3f32), Scalar::new(0.5f64)];
    let [[x, ..], [_, scaled, shifted]] =
        both.run([0, 1, 2].map(|seed| array(&[1001], seed)), &scalars);
    assert_eq!(scaled, x.iter().map(|x| x * 3.0).collect::<Vec<_>>());
    assert_eq!(shifted, x.iter().map(|x| x + 0.5).collect::<Vec<_>>());
}

#[test]
fn a_convolution() {
    let Some(convolve) = function(&STATIC, "convolve") else {
        return;
    };
    let arrays = [array(&[16, 16], 0), array(&[3, 3], 1), array(&[14, 14], 2)];
    let [[image, filter, _], [.., output]] = convolve.run(arrays, &[]);
    for (i, value) in output.into_iter().enumerate() {
        let tap = |k: usize| filter[k] * image[(i / 14 + k / 3) * 16 + i % 14 + k % 3];
        assert_eq!(value, (0..9).map(tap).sum());
    }
}

#[test]
fn dynamic_shapes_and_control_flow() {
    let Some(double) = function(&DYNAMIC, "double_repeatedly") else {
        return;
    };
    for (length, times) in [(1000, 5u64), (3, 1), (7, 0), (0, 2)] {
        let scalars = [Scalar::new(times)];
        let [[x, _], after] = double.run([array(&[length], 0), array(&[length], 1)], &scalars);
        let y = x.iter().map(|x| x * (1 << times) as f32).collect();
        assert_eq!(after, [x, y]);
    }
    let in_place = function(&DYNAMIC, "double_in_place").unwrap();
    for times in [0u64, 3] {
        let scalars = [Scalar::new(times)];
        let [[x], [y]] = in_place.run([array(&[100], 0)], &scalars);
        assert_eq!(
            y,
            x.iter()
                .map(|x| x * (1 << times) as f32)
                .collect::<Vec<_>>()
        );
    }
    let arrays = [array(&[5, 7], 0), array(&[7, 3], 1), array(&[5, 3], 2)];
    let [[a, b, c], [.., d]] = function(&DYNAMIC, "gemm").unwrap().run(arrays, &[]);
    assert_eq!(d, sum(&product(&a, &b, 7), &c));
    let arrays = [array(&[9], 0), array(&[9], 0), array(&[1], 0)];
    let [[a, b, _], [.., dot]] = function(&DYNAMIC, "dot").unwrap().run(arrays, &[]);
    assert_eq!(dot, product(&a, &b, 9));
    let square_if = function(&DYNAMIC, "square_if").unwrap();
    for condition in [0, 1] {
        let [[x, _], [_, y]] = square_if.run(
            [array(&[4], 0), array(&[4], 1)],
            &[Scalar::new::<u8>(condition)],
        );
        assert_eq!(
            y,
            x.iter()
                .map(|x| x.powi(1 + i32::from(condition)))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn extents_that_disagree_fail_the_call_alone() {
    type Shapes = [&'static [usize]; 3];
    let cases: [(&str, Shapes, Shapes, &str); 6] = [
        (
            "gemm",
            [&[5, 9000], &[7, 3], &[5, 3]],
            [&[5, 7], &[7, 3], &[5, 3]],
            "linalg.matmul: axis 0 of operand 1",
        ),
        ("add", [&[9000], &[4], &[9000]], [&[4]; 3], "arith.addf"),
        (
            "add",
            [&[9000], &[9000], &[4]],
            [&[4]; 3],
            "less than expected minimum",
        ),
        (
            "add",
            [&[4], &[4], &[5]],
            [&[4]; 3],
            "result 0 and buffer 2",
        ),
        (
            "dot",
            [&[9000], &[4], &[]],
            [&[4], &[4], &[]],
            "linalg.generic",
        ),
        (
            "smooth",
            [&[10], &[3], &[9]],
            [&[10], &[3], &[8]],
            "too short",
        ),
    ];
    for (name, bad, good, text) in cases {
        let Some(function) = function(&DYNAMIC, name) else {
            return;
        };
        let mut arrays = bad.map(|shape| array(shape, 0));
        let fault = function.call(&mut arrays, &[]).unwrap_err();
        assert!(fault.message.contains(text), "no {text:?} in {fault}");
        arrays.iter().for_each(|array| drop(array.values()));
        function.run(good.map(|shape| array(shape, 0)), &[]);
    }
}

#[test]
fn a_call_is_checked_against_the_signature() {
    let Some(function) = function(&STATIC, "scale_and_shift") else {
        return;
    };
    type Change = fn(&mut Vec<Argument>, &mut Vec<Scalar>);
    let cases: [(Change, &str); 10] = [
        (|b, _| b.truncate(2), "takes 3 buffers"),
        (|_, s| s.clear(), "2 scalars [f32, f64]"),
        (|b, _| b[0].element = Element::I32, "its elements are i32"),
        (|b, _| b[1] = described(&[1000]), "its shape is [1000]"),
        (|b, _| b[1] = described(&[7, 143]), "its shape is [7, 143]"),
        (|b, _| b[2].bytes = 4, "it has 4 bytes"),
        (
            |b, _| b[0].reads = false,
            "argument 1, a tensor<1001xf32>, but the task may not read",
        ),
        (
            |b, _| b[2].writes = false,
            "result 1, a tensor<1001xf32>, but the task may not write",
        ),
        (|_, s| s.swap(0, 1), "scalar 0 is f32, but got f64"),
        (
            |_, s| *s = Scalar::words(&[0f32; 4]).chain([s[1]]).collect(),
            "scalar 0 is f32, but got [f32; 4]",
        ),
    ];
    for (change, text) in cases {
        let mut buffers = vec![described(&[1001]); 3];
        (buffers[0].writes, buffers[1].reads) = (false, false);
        let mut scalars = vec![Scalar::new(0f32), Scalar::new(0f64)];
        function.program.check(&buffers, &scalars).unwrap();
        change(&mut buffers, &mut scalars);
        let fault = function.program.check(&buffers, &scalars).unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
        assert!(fault.message.contains(text), "no {text:?} in {fault}");
    }
    assert!(function.call(&mut squares::<3>(), &[]).is_err());
}

#[test]
fn loading_says_why_not() {
    let Some(Function { device, .. }) = function(&DYNAMIC, "odd name") else {
        return;
    };
    let reason = |artifact, name| {
        load(&device, artifact, name, &Default::default())
            .unwrap_err()
            .message
    };
    assert!(reason(&STATIC, "product").contains(r#"public functions are ["chain", "gemm""#));
    assert!(reason(&DYNAMIC, "untyped").contains("cannot pass the type !hal.buffer"));
    let compiler = support::installed(Language::Mlir).unwrap();
    let for_gpu = compiler
        .compile(&support::mlir(support::MATMUL, "sm_80"))
        .unwrap();
    assert!(reason(&for_gpu, "matmul").contains("compiled for sm_80"));
}

#[test]
fn aligned_memory_is_not_copied() {
    const BYTES: usize = 16 << 20;
    if support::installed(Language::Mlir).is_none() {
        return;
    }
    if support::as_child().is_none() {
        let mut child = support::child(&std::env::temp_dir());
        return assert!(child.status().unwrap().success());
    }
    let peak = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    };
    let add = function(&DYNAMIC, "add").unwrap();
    for skew in [0, 1] {
        let mut arrays = [0, 1, 2].map(|seed| Array::skewed(&[BYTES / 4], seed, skew));
        let before = peak();
        add.call(&mut arrays, &[]).unwrap();
        assert_eq!(peak() - before > BYTES / 2, skew == 1);
    }
}
