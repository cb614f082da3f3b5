//! MLIR functions, compiled by IREE and launched dispatch by dispatch.

use taskweft_compilers::compile::{CompileErrorKind, Compiler, Language, Request, Settings};
use taskweft_compilers::mlir::{MlirProgram, load};
use taskweft_places::testing::skip;
use taskweft_places::*;

use crate::child;
use crate::rig::*;

fn argument(buffer: &Buffer, words: usize, writes: bool) -> Argument {
    Argument {
        reads: !writes,
        writes,
        ..crate::rig::argument(buffer, words)
    }
}

fn call(rig: &Rig, program: &MlirProgram, buffers: &[Argument], scalars: &[Scalar]) -> Result<()> {
    let dimensions = line(0);
    rig.run(Command::Launch(
        program,
        Launch {
            buffers,
            scalars,
            dimensions,
        },
    ))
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

fn two_dispatches(rig: &Rig, two: &MlirProgram) {
    let inputs = [(4096, 5), (4096, 7), (2048, 11)]
        .map(|(words, period)| (0..words).map(|i| i % period).collect::<Vec<u32>>());
    let uploaded = inputs
        .each_ref()
        .map(|words| (rig.upload(words), words.len()));
    let mut buffers = Vec::from(
        uploaded
            .each_ref()
            .map(|(buffer, words)| argument(buffer, *words, false)),
    );
    let result = rig.zeros(2048);
    buffers.push(argument(&result, 2048, true));
    let start = [Scalar::new(9i32)];
    two.check(&buffers, &start).unwrap();
    assert_fault(
        call(rig, two, &buffers, &start),
        FaultKind::Invalid,
        "16384 scratch bytes",
    );
    let words = two.scratch_bytes() / 4;
    let scratch = rig.zeros(words);
    buffers.push(argument(&scratch, words, true));
    call(rig, two, &buffers, &start).unwrap();
    let [a, b, c] = inputs;
    assert_eq!(
        rig.download(&result, 2048),
        product(&product(&a, &b, 0), &c, 9)
    );
}

fn a_fill_and_a_copy(rig: &Rig, pad: &MlirProgram) {
    let (x, result) = (rig.upload(&[1, 2, 3]), rig.zeros(5001));
    let mut buffers = vec![argument(&x, 3, false), argument(&result, 5000, true)];
    let words = pad.scratch_bytes() / 4;
    let scratch = (words > 0).then(|| rig.zeros(words));
    buffers.extend(scratch.iter().map(|scratch| argument(scratch, words, true)));
    call(rig, pad, &buffers, &[]).unwrap();
    let mut expected = vec![70000; 5001];
    expected[2..5].copy_from_slice(&[1, 2, 3]);
    expected[5000] = 0;
    assert_eq!(rig.download(&result, 5001), expected);

    buffers[0].buffer = RawBuffer(result.raw().0.wrapping_byte_add(4));
    assert_fault(
        call(rig, pad, &buffers, &[]),
        FaultKind::Invalid,
        "not aligned",
    );
}

fn a_fill_with_a_scalar(rig: &Rig, fill: &MlirProgram) {
    let result = rig.zeros(78);
    for value in [0x8001_02ff, 0x0707_0707] {
        let fill = || call(rig, fill, &[argument(&result, 77, true)], &[scalar(value)]).unwrap();
        assert_eq!(crate::rig::calls(["fill", "copy"], fill), [1, 0]);
        assert_eq!(rig.download(&result, 78), [&[value; 77][..], &[0]].concat());
    }
}

fn request(target: &str) -> Request {
    Request::new(
        Language::Mlir,
        include_str!("plans.mlir"),
        "plans.mlir",
        target,
    )
}

#[test]
fn a_plan_runs_on_our_stream() {
    let compiler = |in_process: bool| {
        Compiler::new(Settings {
            cache_folder: None,
            in_process,
            ..Settings::default()
        })
    };
    if let Some(kind) = child::kind() {
        let rig = Rig::new(kind, 0);
        // Inside the process, IREE links all kernels into one binary.
        for in_process in [false, true] {
            let artifact = compiler(in_process)
                .compile(&request(&rig.device.info().target))
                .unwrap();
            two_dispatches(
                &rig,
                &load(&rig.device, &artifact, "two", &Default::default()).unwrap(),
            );
            a_fill_and_a_copy(
                &rig,
                &load(&rig.device, &artifact, "pad", &Default::default()).unwrap(),
            );
            a_fill_with_a_scalar(
                &rig,
                &load(&rig.device, &artifact, "fill", &Default::default()).unwrap(),
            );
        }
        return;
    }
    match compiler(false).compile(&request("sm_80")) {
        Err(error) if error.kind == CompileErrorKind::Missing => skip(error),
        _ => {
            for kind in child::BOTH {
                child::passes(&mut child::command(
                    test_name!(a_plan_runs_on_our_stream),
                    kind,
                    "",
                ));
            }
        }
    }
}
