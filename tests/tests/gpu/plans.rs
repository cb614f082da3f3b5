//! MLIR functions, compiled by IREE and launched dispatch by dispatch.

use std::sync::mpsc;

use taskweft::compile::Compiler;
use taskweft::{Context, ErrorKind, Kernel, Place};
use taskweft_compilers::compile::{self, CompileErrorKind, Language, Request, Settings};
use taskweft_compilers::mlir::load;
use taskweft_places::testing::skip;
use taskweft_places::*;

use crate::rig::*;

fn kernel(name: &'static str) -> Kernel {
    Kernel::new(name).mlir(include_str!("plans.mlir"))
}

fn product(a: &[u32], b: &[u32], start: u32) -> Vec<u32> {
    let rows = a.chunks(64).flat_map(|row| {
        let columns = b.len() / 64;
        let entry = move |j: usize| {
            row.iter()
                .zip(b.chunks(columns))
                .map(|(a, b)| a * b[j])
                .sum::<u32>()
        };
        (0..columns).map(move |j| start + entry(j))
    });
    rows.collect()
}

fn two_dispatches(ctx: &Context, place: &Place) -> taskweft::Result<()> {
    let inputs = [(4096, 5), (4096, 7), (2048, 11)]
        .map(|(words, period)| (0..words).map(|i| i % period).collect::<Vec<u32>>());
    let [a, b, c] = inputs.clone().map(|words| ctx.data(words));
    let result = ctx.data(vec![0u32; 2048]);
    let accesses = (a.read(), b.read(), c.read(), result.overwrite());
    ctx.task(accesses)
        .on(place)
        .arg(9i32)
        .launch(&kernel("two"))
        .wait()?;
    let [a, b, c] = inputs;
    assert_eq!(result.to_vec()?, product(&product(&a, &b, 0), &c, 9));
    Ok(())
}

fn fills_and_a_copy(ctx: &Context, place: &Place) -> taskweft::Result<()> {
    let (x, result) = (ctx.data(vec![1u32, 2, 3]), ctx.data(vec![0u32; 5000]));
    ctx.task((x.read(), result.overwrite()))
        .on(place)
        .launch(&kernel("pad"));
    let mut expected = vec![70000; 5000];
    expected[2..5].copy_from_slice(&[1, 2, 3]);
    assert_eq!(result.to_vec()?, expected);

    let (result, fill) = (ctx.data(vec![0u32; 77]), kernel("fill"));
    for value in [0x8001_02ffu32, 0x0707_0707] {
        let task = ctx.task(result.overwrite()).on(place).arg(value);
        assert_eq!(
            calls(["fill", "copy"], || task.launch(&fill).wait().unwrap()),
            [1, 0]
        );
        assert_eq!(result.to_vec()?, [value; 77]);
    }
    Ok(())
}

/// Reads each word of its buffer back, and fails on one that is not zero.
struct Zeros(mpsc::Sender<u8>);

impl Program for Zeros {
    unsafe fn expand(&self, launch: Launch<'_>, encoder: &mut dyn Encoder) -> Result<()> {
        let words = &launch.buffers[0];
        (0..words.bytes).step_by(4).try_for_each(|offset| {
            let seen = self.0.clone();
            let read = move |bytes: &[u8]| {
                seen.send(bytes[0]).unwrap();
                let not_zero = Fault::new(FaultKind::Failed, format!("found {bytes:?}"));
                if bytes == [0; 4] {
                    Ok(())
                } else {
                    Err(not_zero)
                }
            };
            let word = RawBuffer(words.buffer.0.wrapping_byte_add(offset));
            unsafe { encoder.read_back(word, 4, Box::new(read)) }
        })
    }
}

on_both! {
    a_plan_runs_on_our_stream [""] |kind| {
        // Inside the process, IREE links all kernels into one binary.
        for compiler in [Compiler::new(), Compiler::new().in_process()] {
            let compiler = compiler.without_cache();
            let ctx = Context::builder().workers(1).compiler(compiler).build().unwrap();
            let place = ctx.place(&format!("{}:0", kind.prefix())).unwrap();
            match two_dispatches(&ctx, &place) {
                Err(error) if error.kind() == ErrorKind::Unavailable => return skip(error),
                outcome => outcome.unwrap(),
            }
            fills_and_a_copy(&ctx, &place).unwrap();
            ctx.close().unwrap();
        }
    }

    a_plan_refuses_a_buffer_that_is_not_aligned [""] |kind| {
        let rig = Rig::new(kind, 0);
        let request = Request::new(Language::Mlir, include_str!("plans.mlir"), "plans.mlir", &rig.device.info().target);
        let settings = Settings { cache_folder: None, ..Settings::default() };
        let artifact = match compile::Compiler::new(settings).compile(&request) {
            Err(error) if error.kind == CompileErrorKind::Missing => return skip(error),
            artifact => artifact.unwrap(),
        };
        let fill = load(&rig.device, &artifact, "fill", &Default::default()).unwrap();
        let result = rig.zeros(78);
        let buffer = RawBuffer(result.raw().0.wrapping_byte_add(4));
        let buffers = &[Argument { buffer, ..argument(&result, 77) }];
        let launch = Launch { buffers, scalars: &[scalar(7)], dimensions: line(1) };
        assert_fault(rig.run(Command::Launch(&fill, launch)), FaultKind::Invalid, "buffer 0 is not aligned");
    }

    what_a_program_reads_back_may_fail_its_operation_once [""] |kind| {
        let (rig, (seen, shown)) = (Rig::new(kind, 0), mpsc::channel());
        let zeros = Zeros(seen);
        let run = |words: &[u32]| {
            let buffer = rig.upload(words);
            let buffers = &[argument(&buffer, words.len())];
            rig.run(Command::Launch(&zeros, Launch { buffers, scalars: &[], dimensions: line(1) }))
        };
        assert_fault(run(&[0, 7, 9]), FaultKind::Failed, "found [7, 0, 0, 0]");
        run(&[0]).unwrap();
        assert_eq!(Vec::from_iter(shown.try_iter()), [0, 7, 0]);
    }
}
