//! MLIR on the driver double.

use std::fs;
use std::path::Path;
use std::process::Command;

use taskweft::compile::{CompileError, Compiler};
use taskweft::mlir::ParameterArchive;
use taskweft::{Context, Data, ErrorKind, Kernel, Place, Reduction, Result, Source};
use taskweft_tests::{alone, double, eventually};

use crate::{iree_compile, uncached};

const PLANS: &str = include_str!("../gpu/plans.mlir");

const FUNCTIONS: &str = concat!(
    include_str!("gpu.mlir"),
    include_str!("../../../places/compilers/tests/compilers/kernels/resident.mlir")
);
const TORCH: &str = include_str!("gpu_torch.mlir");

/// The double runs IREE's kernels for CUDA. Those for HIP do nothing.
pub fn on_the_double(test: fn(&Context) -> Result<()>) {
    let Some(_) = iree_compile() else { return };
    let attach = |command: &mut Command| {
        double::attach(command).env("TASKWEFT_DOUBLE_IDLE_KERNELS", "1");
    };
    alone(attach, move || {
        let ctx = uncached(Compiler::new())?;
        test(&ctx)?;
        ctx.close()
    });
}

/// `a * b * c + 9` with `a = 2 I`, and `b` a shift of the rows.
fn two_dispatches(ctx: &Context, source: Source) -> Result<()> {
    let square = |at: fn(usize, usize) -> u32| {
        ctx.matrix(64, 64, (0..4096).map(|i| at(i / 64, i % 64)).collect())
    };
    let a = square(|row, col| 2 * u32::from(row == col))?;
    let b = square(|row, col| u32::from((row + 1) % 64 == col))?;
    let c = ctx.matrix(64, 32, (0..2048u32).collect())?;
    let result = ctx.matrix_from_shape::<u32>(64, 32)?;
    ctx.task((a.read(), b.read(), c.read(), result.overwrite()))
        .on(&ctx.place("cuda:0")?)
        .arg(9i32)
        .launch(&Kernel::new("two").mlir(source))
        .wait()?;
    let expected: Vec<u32> = (0..2048).map(|i| 2 * ((i + 32) % 2048) + 9).collect();
    assert_eq!(result.into_vec()?, expected);
    Ok(())
}

#[test]
fn a_crash_is_an_error_with_a_reproducer_and_the_next_compile_works() {
    on_the_double(|ctx| {
        let error =
            two_dispatches(ctx, Source::new(PLANS).option("--iree-cuda-target=h100")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
        let details = error.downcast_ref::<CompileError>().unwrap();
        assert!(details.crashed(), "{error}");

        let folder = tempfile::tempdir().unwrap();
        let script = details
            .write_reproducer(folder.path().join("crash"))
            .unwrap()
            .unwrap();
        let again = Command::new("sh")
            .arg(script)
            .env("TMPDIR", folder.path())
            .output();
        assert_eq!(
            again.unwrap().status.code(),
            None,
            "it did not die of a signal"
        );

        two_dispatches(ctx, Source::new(PLANS))
    });
}

/// `FUNCTIONS`, where `w` counts up from `first`, and `bias` goes on from there.
fn with_weights(path: &Path, first: u8) -> Result<Source> {
    let header = r#"{"w": {"dtype": "F32", "shape": [40], "data_offsets": [0, 160]},
        "bias": {"dtype": "F32", "shape": [4], "data_offsets": [160, 176]}}"#;
    let numbers = Vec::from_iter((first..first + 44).flat_map(|i| f32::from(i).to_le_bytes()));
    let length = (header.len() as u64).to_le_bytes();
    fs::write(path, [&length[..], header.as_bytes(), &numbers].concat()).unwrap();
    Ok(Source::new(FUNCTIONS).parameters(&ParameterArchive::open(path)?))
}

/// The only result of a function of one tensor.
fn apply(ctx: &Context, place: &Place, kernel: &Kernel, x: &[f32]) -> Result<Vec<f32>> {
    let x = ctx.data(x.to_vec());
    let results = ctx.task(x.read()).on(place).call(kernel).submit().wait()?;
    results[0].data::<f32>()?.to_vec()
}

fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{error}"
    );
}

#[test]
fn dynamic_shapes_weights_and_control_flow_give_their_results() {
    on_the_double(|ctx| {
        let (folder, place) = (tempfile::tempdir().unwrap(), &ctx.place("cuda:0")?);
        let source = with_weights(&folder.path().join("first"), 0)?;
        let kernel = |name| Kernel::new(name).mlir(source.clone());
        let run = |name, x: &[f32]| apply(ctx, place, &kernel(name), x);

        for length in [0, 1, 3, 1000] {
            let x = Vec::from_iter((0..length).map(|i| i as f32));
            assert_eq!(run("square", &x)?, Vec::from_iter(x.iter().map(|x| x * x)));
        }
        assert_eq!(run("hoisted", &[1.0; 3])?, [3.0, 4.0, 6.0]);
        assert_eq!(
            run("weighted", &[1.0, 1.0, 2.0, 2.0])?,
            [43.0, 45.0, 52.0, 55.0]
        );
        assert_eq!(
            run("initialised", &[0.0; 5])?[..],
            [3f32.sqrt(), 1.0, 2f32.sqrt(), 3f32.sqrt(), 2.0]
        );
        assert_eq!(run("oddly_named", &[3.0])?, [-9.0]);
        assert_eq!(run("sorted", &[3.0, 1.0, 2.0])?, [1.0, 2.0, 3.0]);
        assert_eq!(run("halve", &[12.0, 32.0])?, [0.75, 2.0]);
        assert_eq!(run("prefix", &[2.0, 5.0, 6.0, 7.0])?, [2.0, 5.0]);
        assert_fails(run("prefix", &[5.0; 4]), ErrorKind::Device, "@prefix");
        assert_fails(
            run("initialised", &[0.0; 41]),
            ErrorKind::Device,
            "@initialised",
        );

        // Other weights give other globals, and leave the first as they were.
        let changed = with_weights(&folder.path().join("second"), 1)?;
        let (first, second) = (
            kernel("initialised"),
            Kernel::new("initialised").mlir(changed),
        );
        for (kernel, root) in [(&first, 3f32.sqrt()), (&second, 2.0), (&first, 3f32.sqrt())] {
            assert_eq!(apply(ctx, place, kernel, &[0f32])?, [root]);
        }
        let lacking = Kernel::new("weighted").mlir(FUNCTIONS);
        assert_fails(
            place.load(&lacking).wait(),
            ErrorKind::Compile,
            "no parameter archive",
        );

        // A wrong index fails its task and what reads its result, and nothing else.
        let look_up = kernel("look_up");
        let [(bad, failed), (good, found)] = [1i64 << 40, 39].map(|id| {
            let (ids, rows) = (ctx.data(vec![7, id]), ctx.data(vec![0f32; 2]));
            let task = ctx
                .task((ids.read(), rows.overwrite()))
                .on(place)
                .launch(&look_up);
            (task, rows)
        });
        let squares = ctx.data(vec![0f32; 2]);
        let next = ctx
            .task((failed.read(), squares.overwrite()))
            .on(place)
            .launch(&kernel("square"));
        assert_fails(bad.wait(), ErrorKind::Device, "@look_up");
        assert_fails(next.wait(), ErrorKind::Skipped, "@look_up");
        good.wait()?;
        assert_eq!(found.to_vec()?, [7.0, 39.0]);

        // A call that fails after its first stage has not overwritten its result.
        let (x, result) = (ctx.data(vec![3f32; 4]), ctx.data(vec![8f32, 9.0]));
        let prefix = kernel("prefix");
        let prefix_of = |x: &Data<[f32]>| {
            let task = ctx.task((x.read(), result.overwrite()));
            task.on(place).launch(&prefix)
        };
        assert_fails(prefix_of(&x).wait(), ErrorKind::Device, "extent");
        assert!(result.to_vec().is_err());
        result.clear_failure().wait()?;
        assert_eq!(result.to_vec()?, [8.0, 9.0]);

        // One that follows it, and succeeds, makes the result good.
        let failing = prefix_of(&x);
        prefix_of(&ctx.data(vec![2f32; 4])).wait()?;
        assert!(failing.wait().is_err());
        assert_eq!(result.to_vec()?, [2.0; 2]);

        // Calls that overlap take turns with a kernel's mutable globals.
        let (remember, x) = (kernel("remember"), ctx.data(vec![1f32, 10.0]));
        let calls = [(); 20].map(|()| ctx.task(x.read()).on(place).call(&remember).submit());
        let mut counts = Vec::new();
        for call in calls {
            let results = call.wait()?;
            let count = results[1].data::<i64>()?.to_vec()?[0];
            let before = (count - 11) as f32;
            assert_eq!(
                results[0].data::<f32>()?.to_vec()?,
                [1.0 + before, 2.0 + 10.0 * before]
            );
            counts.push(count);
        }
        counts.sort();
        assert_eq!(counts, Vec::from_iter(11..31));
        assert_eq!(run("remember", &[0.0; 2])?, [1.0, 2.0]);

        // Sizing the results leaves them as they were.
        let tally = kernel("tally");
        for calls in [1.0, 2.0] {
            assert_eq!(apply(ctx, place, &tally, &[1.0])?, [calls]);
        }

        // No other call comes between the sizing of a result and its launch.
        let (append, x) = (kernel("append"), ctx.data(vec![1f32]));
        assert_eq!(apply(ctx, place, &append, &[2.0])?, [7.0, 2.0]);
        place.hold()?;
        let calls = [(); 3].map(|()| ctx.task(x.read()).on(place).call(&append).submit());
        place.release();
        calls.into_iter().try_for_each(|own| own.wait().map(drop))?;
        assert_eq!(apply(ctx, place, &append, &[])?, [7.0, 2.0, 1.0, 1.0, 1.0]);

        // A call that fails with its turn still ends only after its accumulator is cleared.
        let [x, total] = [1, 2].map(|length| ctx.data(vec![0f32; length]));
        let into_total = |x: &Data<[f32]>| {
            let task = ctx.task((x.read(), total.reduce(&Reduction::sum())));
            task.on(place).launch(&tally)
        };
        into_total(&ctx.data(vec![0f32; 2])).wait()?;
        place.hold()?;
        let unfit = into_total(&x);
        assert!(!unfit.is_finished());
        place.release();
        assert_fails(unfit.wait(), ErrorKind::Device, "extent");

        // Stages also serve a replay, and an accumulator.
        let (halve, mut graph) = (kernel("halve"), ctx.graph_builder());
        let [x, y, total] = [[9f32, 16.0], [0.0; 2], [1.0; 2]].map(|own| ctx.data(own.to_vec()));
        let first = ctx.task((x.read(), y.overwrite())).on(place);
        first.record(&mut graph, &kernel("square"));
        let second = ctx.task((y.read(), total.reduce(&Reduction::sum())));
        second.on(place).record(&mut graph, &halve);
        let graph = graph.build()?;
        (0..4).try_for_each(|_| graph.replay().wait())?;
        assert_eq!(total.to_vec()?, [1.0 + 4.0 * 81.0 / 128.0, 9.0]);

        // Infinity never falls under one.
        let (x, group) = (ctx.data(vec![f32::INFINITY]), ctx.group());
        let launches = double::count("launch");
        let endless = group.task(x.read()).on(place).call(&halve).submit();
        eventually(|| double::count("launch") > launches + 5);
        group.cancel();
        assert_eq!(endless.wait().unwrap_err().kind(), ErrorKind::Cancelled);

        // A call goes on once it has begun to write what must stay intact.
        let [x, y] = [4f32, 0.0].map(|own| ctx.data(vec![own]));
        let (group, accesses) = (ctx.group(), (x.read(), y.write().intact_if_skipped()));
        place.hold()?;
        let begun = group.task(accesses).on(place).launch(&halve);
        group.cancel();
        place.release();
        begun.wait()?;
        assert_eq!(y.to_vec()?, [0.5]);

        let hip = &ctx.place("hip:0")?;
        for (name, length) in [("square", 9), ("hoisted", 3), ("weighted", 4), ("ramp", 2)] {
            assert_eq!(
                apply(ctx, hip, &kernel(name), &vec![0f32; length])?.len(),
                length
            );
        }
        ["prefix", "look_up", "constants", "halve", "oddly_named"]
            .into_iter()
            .try_for_each(|name| hip.load(&kernel(name)).wait())
    });
}

#[test]
fn globals_are_resident_once_inside_the_budget() {
    const RAMP: usize = 1 << 20;
    on_the_double(|_| {
        let builder = Context::builder().compiler(Compiler::new().without_cache());
        let ctx = &builder.workers(1).build()?;
        let place = &ctx
            .place_builder("cuda:0")
            .memory_budget(RAMP * 3 / 2)
            .open()?;
        let folder = tempfile::tempdir().unwrap();
        let source = with_weights(&folder.path().join("weights"), 0)?;
        let [ramp, same] = [(); 2].map(|()| Kernel::new("ramp").mlir(source.clone()));
        let is_right = |kernel| Ok(apply(ctx, place, kernel, &[0.5f32; 3])? == [0.5, 1.5, 2.5]);

        // Neither a call nor a second kernel makes the global again, or copies it.
        assert!(is_right(&ramp)?);
        let (launches, before) = (double::count("launch"), ctx.counters());
        assert!(is_right(&ramp)? && is_right(&same)?);
        assert_eq!(double::count("launch"), launches + 2);
        assert!(ctx.counters().bytes_copied() < before.bytes_copied() + 1024);
        assert!((RAMP..RAMP + 65536).contains(&place.memory_in_use()));

        // It gives way to data, and comes back.
        let large: Data<[u8]> = ctx.data(vec![0; RAMP]);
        large.prefetch(place).wait()?;
        assert!(ctx.counters().evictions() > before.evictions());
        assert!(is_right(&same)?);
        large.pin(place).wait()?;
        assert_fails(is_right(&same), ErrorKind::OutOfMemory, "budget");
        let other = with_weights(&folder.path().join("other"), 1)?;
        let other = Kernel::new("ramp").mlir(other);
        assert_fails(
            is_right(&other),
            ErrorKind::OutOfMemory,
            "loading the weights",
        );
        drop(large);
        assert!(is_right(&other)?);
        assert!(place.peak_memory() <= place.memory_budget());

        let copied = ctx.counters().bytes_copied();
        ctx.close()?;
        assert!(
            ctx.counters().bytes_copied() < copied + 1024,
            "closing saved a global"
        );
        Ok(())
    });
}

#[test]
fn torch_and_onnx_functions_give_their_results() {
    on_the_double(|ctx| {
        let kernel = |name| Kernel::new(name).mlir(TORCH);
        let (cuda, hip) = (&ctx.place("cuda:0")?, ctx.place("hip:0")?);
        assert_eq!(
            apply(ctx, cuda, &kernel("negate"), &[1f32, -2.0])?,
            [-1.0, 2.0]
        );

        let table = ctx.matrix(3, 2, vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let rows = |ids: &[i64]| {
            let ids = ctx.data(ids.to_vec());
            let call = ctx
                .task((table.read(), ids.read()))
                .on(cuda)
                .call(&kernel("rows"));
            call.submit().wait()?[0].data::<f32>()?.to_vec()
        };
        assert_eq!(rows(&[1, -1])?, [3.0, 4.0, 5.0, 6.0]);
        for id in [3, -4, i64::MAX] {
            assert_fails(rows(&[0, id]), ErrorKind::Device, "@rows");
        }

        let sum = ctx.data(vec![10f32; 6]);
        ctx.task((sum.write(), table.read()))
            .on(cuda)
            .launch(&kernel("add_into"));
        assert_eq!(sum.to_vec()?, [11.0, 12.0, 13.0, 14.0, 15.0, 16.0]);
        ["negate", "rows", "add_into"]
            .into_iter()
            .try_for_each(|name| hip.load(&kernel(name)).wait())
    });
}

#[test]
#[cfg(feature = "iree")]
#[ignore = "TASKWEFT_TEST_MINILM must name a folder with model.mlir and model.irpa"]
fn minilm_gives_on_the_double_what_it_gives_on_the_cpu() {
    on_the_double(|ctx| {
        let folder = std::path::PathBuf::from(std::env::var_os("TASKWEFT_TEST_MINILM").unwrap());
        let weights = ParameterArchive::open(folder.join("model.irpa"))?;
        let source = Source::from_file(folder.join("model.mlir"))?.parameters(&weights);
        let model = Kernel::new("torch_jit").mlir(source);
        let embed = |place, ids: &[i64]| {
            let input = |numbers| ctx.data_with_shape(&[1, ids.len()], numbers);
            let (mask, types) = (input(vec![1; ids.len()])?, input(vec![0; ids.len()])?);
            let task = ctx.task((input(ids.to_vec())?.read(), mask.read(), types.read()));
            task.on(&ctx.place(place)?).call(&model).submit().wait()?[0]
                .data::<f32>()?
                .to_vec()
        };
        let (got, expected) = (
            embed("cuda:0", &[101, 7592])?,
            embed("cpu:0", &[101, 7592])?,
        );
        assert_eq!(got.len(), 2 * 384);
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4));
        ctx.place("hip:0")?.load(&model).wait()
    });
}
