//! Proves the plans: for the `cpu` target, carrying one out must match IREE's runtime.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr, slice};

use taskweft_places::testing::or_skip;
use taskweft_places::{Command, Dimensions, Element, Pattern, RawBuffer, ReadBack};

use super::*;
use crate::compile::{CompileErrorKind, Compiler, Language, Request, Settings};
use crate::parameters::Archive;
use crate::plan::{Residents, Stage};

const STATIC: &str = include_str!("../../tests/compilers/kernels/static.mlir");
const DYNAMIC: &str = include_str!("../../tests/compilers/kernels/dynamic.mlir");
const RESIDENT: &str = include_str!("../../tests/compilers/kernels/resident.mlir");

fn compile(source: &str, target: &str) -> Option<Artifact> {
    let request = Request::new(Language::Mlir, source, "kernels", target);
    let outcome = Compiler::new(Settings::default()).compile_with_plan(&request);
    match outcome {
        Err(error) if error.kind != CompileErrorKind::Missing => panic!("{error}"),
        outcome => or_skip(outcome),
    }
}

/// The start of `iree_hal_executable_library_v0_t`.
#[repr(C)]
struct Library {
    header: *const c_void,
    imports: [usize; 2],
    export_count: u32,
    exports: *const Export,
}

type Export = unsafe extern "C" fn(*const u64, *const Dispatch, *const Workgroup) -> i32;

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
    bindings: *const *mut c_void,
    lengths: *const usize,
}

/// `iree_hal_executable_workgroup_state_v0_t`.
#[repr(C)]
struct Workgroup {
    id_xy: [u32; 2],
    id_z: u16,
    unused: [u16; 3],
    local_memory: *mut c_void,
    local_bytes: usize,
}

const ENVIRONMENT: [u64; 32] = [0; 32];

/// The only export of a CPU binary. The loader knows a library by its file, so that stays too.
struct HostKernel {
    export: Export,
    _owners: (libloading::Library, tempfile::NamedTempFile),
}

fn load_kernel(binary: &[u8], _entry: &str) -> Result<Arc<dyn Program>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, binary).unwrap();
    // SAFETY: the types are those of version 6 of IREE's executable_library.h.
    unsafe {
        let library = libloading::Library::new(file.path()).unwrap();
        type Query = unsafe extern "C" fn(u32, *const u64) -> *const Library;
        let query = library.get::<Query>(b"iree_hal_executable_library_query");
        let table = query.unwrap()(6, ENVIRONMENT.as_ptr()).as_ref().unwrap();
        assert_eq!(table.export_count, 1);
        Ok(Arc::new(HostKernel {
            export: *table.exports,
            _owners: (library, file),
        }))
    }
}

impl Program for HostKernel {
    unsafe fn expand(&self, launch: Launch<'_>, _: &mut dyn Encoder) -> Result<()> {
        let (dimensions, group) = (launch.dimensions, launch.dimensions.group.unwrap());
        let [x, y, z] = [0, 1, 2].map(|axis| (dimensions.items[axis] / group[axis]) as u32);
        let constants = Scalar::values(launch.scalars).map(|own| signature::bits(own) as u32);
        let constants = Vec::from_iter(constants);
        let addresses = Vec::from_iter(launch.buffers.iter().map(|own| own.buffer.0));
        let lengths = Vec::from_iter(launch.buffers.iter().map(|own| own.bytes));
        let dispatch = Dispatch {
            group_xy: [group[0] as u32, group[1] as u32],
            group_z: group[2] as u16,
            constant_count: constants.len() as u16,
            groups_xy: [x, y],
            groups_z: z as u16,
            concurrency: 1,
            binding_count: addresses.len() as u8,
            constants: constants.as_ptr(),
            bindings: addresses.as_ptr(),
            lengths: lengths.as_ptr(),
        };
        let local = Block::blank(dimensions.shared_bytes);
        for id in 0..x * y * z {
            let group = Workgroup {
                id_xy: [id % x, id / x % y],
                id_z: (id / x / y) as u16,
                unused: [0; 3],
                local_memory: local.argument().buffer.0,
                local_bytes: local.bytes,
            };
            // SAFETY: as above, and the caller's promise.
            let status = unsafe { (self.export)(ENVIRONMENT.as_ptr(), &dispatch, &group) };
            assert_eq!(status, 0);
        }
        Ok(())
    }
}

/// Runs each command at once, on the host's memory.
struct HostEncoder;

impl Encoder for HostEncoder {
    unsafe fn encode(&mut self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                Command::Launch(program, launch) => return program.expand(launch, self),
                Command::Copy {
                    from,
                    to,
                    row_bytes,
                    ..
                } => ptr::copy_nonoverlapping(from.buffer.0, to.buffer.0, row_bytes),
                Command::Fill {
                    buffer,
                    bytes,
                    value,
                    ..
                } => match value {
                    Pattern::U8(value) => buffer.0.write_bytes(value, bytes),
                    Pattern::U16(value) => {
                        slice::from_raw_parts_mut(buffer.0.cast::<u16>(), bytes / 2).fill(value)
                    }
                    Pattern::U32(value) => {
                        slice::from_raw_parts_mut(buffer.0.cast::<u32>(), bytes / 4).fill(value)
                    }
                },
                _ => panic!("a plan has no such command"),
            }
        }
        Ok(())
    }

    fn raw_stream(&mut self) -> Result<*mut c_void> {
        Ok(ptr::null_mut())
    }

    unsafe fn read_back(&mut self, from: RawBuffer, bytes: usize, read: ReadBack) -> Result<()> {
        // SAFETY: the caller's promise.
        read(unsafe { slice::from_raw_parts(from.0.cast(), bytes) })
    }
}

#[repr(align(64))]
#[derive(Clone, Copy)]
struct Line(#[allow(dead_code)] [u8; 64]);

/// Aligned memory.
struct Block {
    lines: UnsafeCell<Vec<Line>>,
    bytes: usize,
}

// SAFETY: each test has its own, and one thread.
unsafe impl Sync for Block {}

impl Block {
    /// Its floats are no numbers, so that using it unwritten shows.
    fn blank(bytes: usize) -> Self {
        let lines = vec![Line([0xff; 64]); bytes.div_ceil(64)].into();
        Self { lines, bytes }
    }

    fn holding(contents: &[u8]) -> Self {
        let block = Self::blank(contents.len());
        let start = block.argument().buffer.0;
        // SAFETY: it is that long.
        unsafe { start.copy_from(contents.as_ptr().cast(), contents.len()) };
        block
    }

    fn argument(&self) -> Argument {
        Argument {
            // SAFETY: no other reference to the vector outlasts a call.
            buffer: RawBuffer(unsafe { (*self.lines.get()).as_mut_ptr() }.cast()),
            reads: true,
            ..Argument::scratch(self.bytes)
        }
    }

    fn to_vec(&self) -> Vec<u8> {
        // SAFETY: it is that long.
        unsafe { slice::from_raw_parts(self.argument().buffer.0.cast(), self.bytes) }.to_vec()
    }
}

fn launch<'a>(buffers: &'a [Argument], scalars: &'a [Scalar]) -> Launch<'a> {
    let dimensions = Dimensions {
        items: [1; 3],
        group: None,
        shared_bytes: 0,
    };
    Launch {
        buffers,
        scalars,
        dimensions,
    }
}

/// Does what the runtime does with a run, and gives its stages.
fn carry_out(run: &mut Run, call: &[Argument]) -> Result<Vec<Stage>> {
    let mut stages = Vec::new();
    while !stages.last().is_some_and(Stage::is_last) {
        let stage = run.next_stage()?;
        let mut buffers = Vec::new();
        for own in stage.memories() {
            let memory = &own.memory;
            let new = || (memory.contents()).map_or(Block::blank(memory.bytes()), Block::holding);
            let is_new = memory.record.get().is_none() && memory.contents().is_none();
            assert!(own.needs || is_new, "contents would be lost");
            let block = memory.record.get_or_init(|| Box::new(new()));
            buffers.push(block.downcast_ref::<Block>().unwrap().argument());
        }
        let scratch = Block::blank(stage.scratch_bytes());
        buffers.extend(call.iter().cloned().chain([scratch.argument()]));
        // SAFETY: these are the buffers that the stage asks for.
        unsafe { stage.expand(launch(&buffers, &[]), &mut HostEncoder)? };
        stages.push(stage);
    }
    run.finish();
    Ok(stages)
}

/// A function as IREE's runtime runs it, and as a plan.
struct Pair {
    name: String,
    signature: Signature,
    runtime: cpu::Function,
    planned: gpu::Function,
}

/// The bytes of each buffer after a call.
type Outcome = std::result::Result<Vec<Vec<u8>>, String>;

impl Pair {
    fn load(artifact: &Artifact, name: &str, parameters: &Parameters, all: &mut Residents) -> Self {
        let signature = Signature::find(artifact, name).unwrap();
        let module = gpu::parse(artifact).unwrap();
        let outline = gpu::Outline::read(artifact, &module, &signature);
        let outline = outline.unwrap_or_else(|reason| panic!("{name}: {reason}"));
        let weights = outline.weights(parameters).unwrap();
        let planned = outline.load(weights, &load_kernel).unwrap();
        if let Some(mut run) = all.initialise(&planned.plan) {
            carry_out(&mut run, &[]).unwrap();
            all.initialised(&planned.plan, &run);
        }
        Self {
            name: name.into(),
            runtime: cpu::Function::load(artifact, &signature, parameters).unwrap(),
            signature,
            planned,
        }
    }

    /// Calls both, with buffers of these shapes and first contents. Gives the plan's stages too.
    fn call(&self, inputs: &[(Vec<usize>, Vec<u8>)], scalars: &[Scalar]) -> (Outcome, Vec<Stage>) {
        let mut stages = Vec::new();
        let [expected, got]: [Outcome; 2] = [false, true].map(|is_planned| {
            let blocks = Vec::from_iter(inputs.iter().map(|(_, bytes)| Block::holding(bytes)));
            let describe = |(block, (shape, _)): (&Block, &(Vec<usize>, _))| Argument {
                shape: shape[..].into(),
                element: Element::U8,
                ..block.argument()
            };
            let buffers = Vec::from_iter(blocks.iter().zip(inputs).map(describe));
            let outcome = match is_planned {
                true => carry_out(&mut self.planned.start(&buffers, scalars), &buffers)
                    .map(|own| stages = own),
                // SAFETY: the buffers have the sizes of the signature.
                false => unsafe { self.runtime.call(launch(&buffers, scalars), &Alone) },
            };
            outcome.map_err(|fault| fault.message)?;
            Ok(blocks.iter().map(Block::to_vec).collect())
        });
        match (&expected, &got) {
            // The runtime says more about where it was.
            (Err(expected), Err(got)) => {
                let (_, cause) = got.split_once(" failed: ").unwrap();
                assert!(expected.contains(cause), "{expected}, but {got}");
            }
            _ => assert!(
                expected == got,
                "{}: {:.999} for {:.999}",
                self.name,
                format!("{got:?}"),
                format!("{expected:?}")
            ),
        }
        (got, stages)
    }

    /// Buffers of small numbers, where each dynamic extent is `extent`.
    fn inputs(&self, extent: usize) -> Vec<(Vec<usize>, Vec<u8>)> {
        let input = |(seed, slot): (usize, &signature::Slot)| {
            let shape = Vec::from_iter(slot.tensor.shape.iter().map(|own| own.unwrap_or(extent)));
            let numbers = (0..shape.iter().product()).map(|i: usize| (i * i / 3 + seed + 5) % 7);
            let bytes = |number: usize| match &*slot.tensor.element {
                "f32" => (number as f32).to_le_bytes().to_vec(),
                "f64" | "i64" | "si64" | "complex<f32>" => (number as u64).to_le_bytes().to_vec(),
                "f16" | "bf16" => vec![number as u8; 2],
                _ => vec![number as u8],
            };
            let bytes = numbers.flat_map(bytes).collect();
            (shape, bytes)
        };
        self.signature
            .buffers
            .iter()
            .enumerate()
            .map(input)
            .collect()
    }

    fn scalars(&self, count: u8) -> Vec<Scalar> {
        let scalar = |type_name: &String| match type_name.as_str() {
            "f32" => Scalar::new(0.3f32),
            "f64" => Scalar::new(0.7f64),
            "i1" => Scalar::new(count % 2),
            _ => Scalar::new(u64::from(count)),
        };
        self.signature.scalars.iter().map(scalar).collect()
    }
}

/// Those that can be called.
fn names(artifact: &Artifact) -> Vec<String> {
    let names = functions(artifact).into_iter();
    names.filter(|name| name != "untyped").collect()
}

fn open(path: &Path) -> Parameters {
    let mut parameters = Parameters::default();
    parameters.add(None, Archive::open(path).unwrap());
    parameters
}

/// For `RESIDENT`.
fn parameters(folder: &Path) -> Parameters {
    let header = r#"{"w": {"dtype": "F32", "shape": [40], "data_offsets": [0, 160]},
        "bias": {"dtype": "F32", "shape": [4], "data_offsets": [160, 176]}}"#;
    let numbers = Vec::from_iter((0..44).flat_map(|i| (i as f32).to_le_bytes()));
    let length = (header.len() as u64).to_le_bytes();
    let path = folder.join("weights.safetensors");
    fs::write(&path, [&length[..], header.as_bytes(), &numbers].concat()).unwrap();
    open(&path)
}

#[test]
fn a_plan_gives_what_the_runtime_gives() {
    let folder = tempfile::tempdir().unwrap();
    let parameters = parameters(folder.path());
    for source in [STATIC, DYNAMIC, RESIDENT] {
        let Some(artifact) = compile(source, "cpu") else {
            return;
        };
        let residents = &mut Residents::default();
        assert!(names(&artifact).len() > 5);
        for name in names(&artifact) {
            let name = name.as_str();
            let pair = Pair::load(&artifact, name, &parameters, residents);
            let mut has_effect = false;
            for (extent, count) in [(0, 0), (1, 1), (3, 2), (37, 3), (100, 4)] {
                let mut inputs = pair.inputs(extent);
                if name == "smooth" {
                    inputs[0] = pair.inputs(extent + 2).swap_remove(0);
                }
                let (outcome, stages) = pair.call(&inputs, &pair.scalars(count));
                let Ok(outputs) = outcome else { continue };
                has_effect |= !outputs.iter().eq(inputs.iter().map(|(_, bytes)| bytes));
                match name {
                    "chain" => assert!(stages.len() == 1 && stages[0].scratch_bytes() == 2048),
                    // 5, 2.5, 1.25 and 0.625 are read.
                    "halve" => assert_eq!(stages.len(), 5),
                    _ => {}
                }
            }
            assert!(has_effect, "{name} does nothing");
        }
        if source == RESIDENT {
            let pair = Pair::load(&artifact, "look_up", &parameters, residents);
            for id in [40, -1, i64::MAX] {
                let ids = (vec![1], id.to_le_bytes().to_vec());
                let (outcome, _) = pair.call(&[ids, (vec![1], vec![0; 4])], &[]);
                assert!(outcome.is_err(), "{id}");
            }
        } else if source == DYNAMIC {
            let pair = Pair::load(&artifact, "double_repeatedly", &parameters, residents);
            let (_, stages) = pair.call(&pair.inputs(4), &[Scalar::new(30_000u64)]);
            assert!(stages.len() > 1, "a long loop is cut");
            assert!(stages.iter().all(|stage| stage.scratch_bytes() <= 2048));
        }
    }
}

#[test]
fn gpu_plans_are_read_or_refused_with_the_reason() {
    const EXTERNAL: &str = "func.func private @other.count() -> i32
        func.func @ask() -> i32 {
          %count = call @other.count() : () -> i32
          return %count : i32
        }";
    let source = format!("{EXTERNAL}\n{DYNAMIC}\n{RESIDENT}");
    for (target, kind) in [("sm_80", Kind::Cuda), ("gfx942", Kind::Hip)] {
        let Some(mut artifact) = compile(&source, target) else {
            return;
        };
        let refused = refusals(&artifact, kind);
        assert!(refused.iter().all(|own| artifact.warnings.contains(own)));
        let [ask, untyped] = &refused[..] else {
            panic!("{refused:#?}");
        };
        assert!(
            ask.contains("@ask: it calls @other.count, which is external"),
            "{ask}"
        );
        assert!(
            untyped.contains("@untyped: a call cannot pass"),
            "{untyped}"
        );

        // IREE leaves no binary whose name is no file's, and another does not stand in for it.
        let mut binaries = 0;
        artifact.parts.retain(|name, _| {
            binaries += usize::from(name.starts_with(part::BINARY));
            !name.starts_with(part::BINARY) || binaries == 1
        });
        let refused = refusals(&artifact, kind);
        assert!(refused.iter().any(|own| own.contains("left no binary")));

        (artifact.parts).insert(part::VERSION.into(), "3.140.0".into());
        assert!(refusals(&artifact, kind)[0].contains("IREE 3.140.0"));
    }
}

#[test]
#[ignore = "TASKWEFT_TEST_MINILM must name a folder with model.mlir and model.irpa"]
fn minilm_as_a_plan_gives_what_the_runtime_gives() {
    let folder = PathBuf::from(env::var_os("TASKWEFT_TEST_MINILM").unwrap());
    let source = fs::read_to_string(folder.join("model.mlir")).unwrap();
    let (artifact, parameters) = (
        compile(&source, "cpu").unwrap(),
        open(&folder.join("model.irpa")),
    );
    let pair = Pair::load(
        &artifact,
        "torch_jit",
        &parameters,
        &mut Residents::default(),
    );
    let call = |batch: usize, tokens: usize, id: fn(usize) -> i64| {
        let input = |number: fn(usize) -> i64| {
            let bytes = (0..batch * tokens).flat_map(|i| number(i).to_le_bytes());
            (vec![batch, tokens], Vec::from_iter(bytes))
        };
        let result = (vec![batch, tokens, 384], vec![0; batch * tokens * 384 * 4]);
        pair.call(&[input(id), input(|_| 1), input(|_| 0), result], &[])
    };
    for (batch, tokens) in [(1, 1), (1, 16), (3, 7), (1, 128), (1, 256)] {
        let (outcome, stages) = call(batch, tokens, |i| (i * 7919 % 30_000) as i64);
        let result = outcome.unwrap().pop().unwrap();
        let (numbers, _) = result.as_chunks::<4>();
        let numbers = Vec::from_iter(numbers.iter().map(|bytes| f32::from_le_bytes(*bytes)));
        assert!(numbers.iter().all(|own| own.is_finite()) && numbers[0] != numbers[1]);
        assert_eq!(stages.len(), 1);
    }
    assert!(call(1, 4, |_| 1 << 40).0.is_err());
}
