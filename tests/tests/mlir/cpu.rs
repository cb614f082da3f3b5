//! How a `cpu` place runs a function: its threads, its memory and its cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use taskweft::compile::Compiler;
use taskweft::mlir::ParameterArchive;
use taskweft::{Context, Data, ErrorKind, Kernel, Place, Result, Source};
use taskweft_tests::{Gate, alone, watchdog};
use tracing::span::Id;
use tracing::{Subscriber, info_span};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

use crate::{assert_says, iree_compile, uncached, write_weight};

/// Each round swaps the first and last axes, and scales. Its dispatch has workgroups along three axes.
const ROUNDS: &str =
    "func.func @rounds(%x: tensor<?x?x?xf32>, %scale: f32, %count: index) -> tensor<?x?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %count step %c1 iter_args(%old = %x) -> tensor<?x?x?xf32> {
    %a = tensor.dim %old, %c0 : tensor<?x?x?xf32>
    %b = tensor.dim %old, %c1 : tensor<?x?x?xf32>
    %c = tensor.dim %old, %c2 : tensor<?x?x?xf32>
    %empty = tensor.empty(%c, %b, %a) : tensor<?x?x?xf32>
    %new = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (k, j, i)>, affine_map<(i, j, k) -> (i, j, k)>],
      iterator_types = [\"parallel\", \"parallel\", \"parallel\"]
    } ins(%old : tensor<?x?x?xf32>) outs(%empty : tensor<?x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %scaled = arith.mulf %in, %scale : f32
      linalg.yield %scaled : f32
    } -> tensor<?x?x?xf32>
    scf.yield %new : tensor<?x?x?xf32>
  }
  return %y : tensor<?x?x?xf32>
}

// Only the last round tells how long the result is.
func.func @sized_late(%x: tensor<?x?x?xf32>, %scale: f32, %count: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %y = func.call @rounds(%x, %scale, %count) : (tensor<?x?x?xf32>, f32, index) -> tensor<?x?x?xf32>
  %first = tensor.extract %y[%c0, %c0, %c0] : tensor<?x?x?xf32>
  %whole = arith.fptosi %first : f32 to i8
  %length = arith.index_castui %whole : i8 to index
  %empty = tensor.empty(%length) : tensor<?xf32>
  %all = linalg.fill ins(%first : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  return %all : tensor<?xf32>
}";

const SHAPE: [usize; 3] = [70, 130, 200];

/// Every seventh is denormal, which IREE's code takes for zero.
fn numbers(ctx: &Context) -> Result<(Data<[f32]>, Vec<f32>)> {
    let number = |at: usize| {
        if at.is_multiple_of(7) {
            1e-42
        } else {
            at as f32
        }
    };
    let all = || (0..SHAPE.iter().product()).map(number);
    let after_two_rounds = all().map(|x| if x.is_normal() { 4.0 * x } else { 0.0 });
    Ok((
        ctx.data_with_shape(&SHAPE, all().collect())?,
        after_two_rounds.collect(),
    ))
}

/// Notes that a worker has entered a span.
#[derive(Clone, Default)]
struct Helped(Arc<AtomicBool>);

impl<S: Subscriber> Layer<S> for Helped {
    fn on_enter(&self, _: &Id, _: layer::Context<'_, S>) {
        let is_worker = |name: &str| name.starts_with("weft-worker");
        (self.0).fetch_or(thread::current().name().is_some_and(is_worker), Relaxed);
    }
}

#[test]
fn a_call_uses_idle_workers_needs_none_and_stops_when_it_is_cancelled() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let compiler = Compiler::new().without_cache();
        let ctx = Context::builder().workers(3).compiler(compiler).build()?;
        let (cpu, rounds) = (ctx.place("cpu:0")?, Kernel::new("rounds").mlir(ROUNDS));
        cpu.load(&rounds).wait()?;
        let (x, expected) = numbers(&ctx)?;
        let start = || {
            let y = ctx.data_from_shape::<f32>(&SHAPE)?;
            let call = ctx.task((x.read(), y.overwrite())).on(&cpu);
            Ok((call.arg(2f32).arg(2i64).launch(&rounds), y))
        };
        let is_right =
            |started: Result<(_, Data<[f32]>)>| started?.1.to_vec().map(|y| y == expected);

        let helped = Helped::default();
        tracing::subscriber::with_default(Registry::default().with(helped.clone()), || {
            while !helped.0.load(Relaxed) {
                assert!(is_right(info_span!("call").in_scope(start))?);
            }
            Ok::<_, taskweft::Error>(())
        })?;
        for started in [(); 6].map(|()| start()) {
            assert!(is_right(started)?);
        }

        let gate = Gate::new();
        for latch in [(); 3].map(|()| gate.latch()) {
            ctx.task(()).run(move |()| latch.pass());
        }
        gate.await_arrivals(3);
        start()?.0.wait()?;
        gate.open();

        // A held place has planned both calls, so neither is skipped.
        let (endless, kept) = (
            ctx.data_from_shape::<f32>(&SHAPE)?,
            ctx.data_from_shape::<f32>(&SHAPE)?,
        );
        let request = ctx.group();
        cpu.hold()?;
        let stopped = request.task((x.read(), endless.overwrite())).on(&cpu);
        let stopped = stopped.arg(1f32).arg(i64::from(i32::MAX)).launch(&rounds);
        let finished = request
            .task((x.read(), kept.overwrite().intact_if_skipped()))
            .on(&cpu);
        let finished = finished.arg(2f32).arg(2i64).launch(&rounds);
        drop(request);
        assert_eq!(stopped.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(endless.to_vec().is_err());
        finished.wait()?;
        assert!(kept.to_vec()? == expected);

        let sized_late = Kernel::new("sized_late").mlir(ROUNDS);
        for kernel in [&rounds, &sized_late] {
            cpu.load(kernel).wait()?;
            let (request, helped) = (ctx.group(), Helped::default());
            let submit = || {
                let call = request.task(x.read()).on(&cpu).arg(1f32).arg(100_000i64);
                info_span!("call").in_scope(|| call.call(kernel).submit())
            };
            let running =
                tracing::subscriber::with_default(Registry::default().with(helped.clone()), submit);
            while !helped.0.load(Relaxed) {
                thread::yield_now();
            }
            request.cancel();
            assert_eq!(running.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        }
        assert!(is_right(start())?);
        Ok(())
    });
}

fn page_faults() -> usize {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let mut fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.nth(7).unwrap().parse().unwrap()
}

#[test]
fn a_warm_call_touches_no_new_page() {
    /// The temporary has 64 MiB, more than an allocator keeps by itself.
    const OUTER: &str = "func.func @outer(%x: tensor<4096x1xf32>, %y: tensor<1x4096xf32>) -> tensor<4096x1xf32> {
      %zero = arith.constant dense<0.0> : tensor<4096x4096xf32>
      %none = arith.constant dense<0.0> : tensor<4096x1xf32>
      %all = linalg.matmul ins(%x, %y : tensor<4096x1xf32>, tensor<1x4096xf32>) outs(%zero : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
      %z = linalg.matmul ins(%all, %x : tensor<4096x4096xf32>, tensor<4096x1xf32>) outs(%none : tensor<4096x1xf32>) -> tensor<4096x1xf32>
      return %z : tensor<4096x1xf32>
    }";
    let Some(_) = iree_compile() else { return };
    alone(
        |_| (),
        || {
            let ctx = uncached(Compiler::new())?;
            let (cpu, outer) = (ctx.place("cpu:0")?, Kernel::new("outer").mlir(OUTER));
            cpu.load(&outer).wait()?;
            let (x, z) = (ctx.data(vec![1f32; 4096]), ctx.data(vec![0f32; 4096]));
            let faults_of_a_call = || {
                let before = page_faults();
                let call = ctx.task((x.read(), x.read(), z.overwrite())).on(&cpu);
                call.launch(&outer).wait().map(|()| page_faults() - before)
            };
            let (cold, warm) = (
                faults_of_a_call()?,
                faults_of_a_call()?.min(faults_of_a_call()?),
            );
            assert!(cold >= 16 && warm < 16, "{cold} faults, and then {warm}");
            cpu.trim_memory();
            assert!(faults_of_a_call()? >= 16);
            assert_eq!(z.to_vec()?, [4096.0; 4096]);
            Ok(())
        },
    );
}

const LENGTH: usize = 1 << 16;
const BYTES: usize = 4 * LENGTH;

/// A source whose parameter `w` is all 3.
fn with_threes(text: &'static str) -> Result<Source> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("threes.safetensors");
    write_weight(&path, &vec![3.0; LENGTH]);
    Ok(Source::from(text).parameters(&ParameterArchive::open(path)?))
}

/// The first element of what a function makes of ones.
fn apply(ctx: &Context, place: &Place, kernel: &Kernel) -> Result<f32> {
    let (x, y) = (ctx.data(vec![1f32; LENGTH]), ctx.data(vec![0f32; LENGTH]));
    ctx.task((x.read(), y.overwrite()))
        .on(place)
        .launch(kernel)
        .wait()?;
    Ok(y.to_vec()?[0])
}

#[test]
fn weights_count_once_in_a_budget() {
    /// An initialiser squares the weight.
    const TWO: &str = r#"!t = tensor<65536xf32>
    util.global private @w = #flow.parameter.named<"model"::"w"> : !t
    util.global private @square : !t
    util.initializer {
      %w = util.global.load @w : !t
      %square = arith.mulf %w, %w : !t
      util.global.store %square, @square : !t
      util.return
    }
    func.func @plain(%x: !t) -> !t {
      %w = util.global.load @w : !t
      %y = arith.addf %x, %w : !t
      return %y : !t
    }
    func.func @squared(%x: !t) -> !t {
      %square = util.global.load @square : !t
      %y = arith.addf %x, %square : !t
      return %y : !t
    }"#;
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let (ctx, source) = (uncached(Compiler::new())?, with_threes(TWO)?);
        let [plain, squared] =
            ["plain", "squared"].map(|name| Kernel::new(name).mlir(source.clone()));
        let place = |name, budget| ctx.place_builder(name).memory_budget(budget).open();

        let (cpu, earlier) = (place("cpu:0", 4 * BYTES)?, ctx.data(vec![7u8; 3 * BYTES]));
        earlier.prefetch(&cpu).wait()?;
        cpu.load(&plain).wait()?;
        cpu.load(&squared).wait()?;
        cpu.trim_memory();
        assert_eq!(cpu.memory_in_use(), 2 * BYTES);
        assert_eq!(
            (apply(&ctx, &cpu, &plain)?, apply(&ctx, &cpu, &squared)?),
            (4.0, 10.0)
        );
        let error = earlier.prefetch(&cpu).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("weights"), "{error}");
        assert_eq!(cpu.peak_memory(), 4 * BYTES);

        let error = place("cpu:1", BYTES)?.load(&plain).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        assert!(error.to_string().contains("weights"), "{error}");

        drop(plain);
        cpu.trim_memory();
        assert_eq!(cpu.memory_in_use(), 2 * BYTES);
        drop(squared);
        cpu.trim_memory();
        assert_eq!(cpu.memory_in_use(), 0);
        Ok(())
    });
}

#[test]
fn a_variable_is_its_kernels_own_copy_and_calls_take_turns_at_it() {
    const TOTAL: &str = r#"!t = tensor<65536xf32>
    util.global private mutable @total = #flow.parameter.named<"model"::"w"> : !t
    func.func @add(%x: !t) -> !t {
      %old = util.global.load @total : !t
      %new = arith.addf %old, %x : !t
      util.global.store %new, @total : !t
      return %new : !t
    }"#;
    /// Its variable is in no buffer. The loop changes nothing, and is long enough for calls to overlap.
    const COUNT: &str = "!t = tensor<65536xf32>
    util.global private mutable @count = 3.0 : f32
    func.func @add(%x: !t) -> !t {
      %one = arith.constant 1.0 : f32
      %old = util.global.load @count : f32
      %new = arith.addf %old, %one : f32
      util.global.store %new, @count : f32
      %all = linalg.fill ins(%new : f32) outs(%x : !t) -> !t
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rounds = arith.constant 50 : index
      %y = scf.for %i = %c0 to %rounds step %c1 iter_args(%v = %all) -> !t {
        %same = arith.mulf %v, %x : !t
        scf.yield %same : !t
      }
      return %y : !t
    }";
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let cpu = ctx.place_builder("cpu:0").streams(2).open()?;
        let x = ctx.data(vec![1f32; LENGTH]);
        for source in [with_threes(TOTAL)?, COUNT.into()] {
            let [first, second] = [(); 2].map(|()| Kernel::new("add").mlir(source.clone()));
            for _ in 0..100 {
                let y = ctx.data_from_shape::<f32>(&[LENGTH])?;
                ctx.task((x.read(), y.overwrite())).on(&cpu).launch(&first);
            }
            ctx.wait_all()?;
            assert_eq!(
                (apply(&ctx, &cpu, &first)?, apply(&ctx, &cpu, &second)?),
                (104.0, 4.0)
            );
        }
        Ok(())
    });
}

#[test]
fn a_bad_index_leaves_nothing_in_a_variable() {
    const TOTAL: &str = r#"!t = tensor<4xf32>
    util.global private mutable @total = dense<0.0> : !t
    func.func @add(%x: !t, %at: tensor<4xi32>) -> !t {
      %old = util.global.load @total : !t
      %new = linalg.generic {
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]
      } ins(%at : tensor<4xi32>) outs(%old : !t) {
      ^bb0(%in: i32, %out: f32):
        %index = arith.index_cast %in : i32 to index
        %picked = tensor.extract %x[%index] : !t
        %sum = arith.addf %out, %picked : f32
        linalg.yield %sum : f32
      } -> !t
      util.global.store %new, @total : !t
      return %new : !t
    }"#;
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let (cpu, kernel) = (ctx.place("cpu:0")?, Kernel::new("add").mlir(TOTAL));
        let add = |at: i32| {
            let (x, at) = (ctx.data(vec![1f32; 4]), ctx.data(vec![at; 4]));
            let call = ctx.task((x.read(), at.read())).on(&cpu).call(&kernel);
            call.submit().wait()?[0].data::<f32>()?.to_vec()
        };
        assert_eq!([add(0)?, add(3)?], [[1.0; 4], [2.0; 4]]);
        assert_says(add(4), &["out of bounds"]);
        assert_eq!(add(0)?, [1.0; 4]);
        Ok(())
    });
}

#[test]
fn a_size_that_a_variable_tells_is_that_of_the_call_s_turn() {
    const GROW: &str = "util.global private mutable @length = 0 : index
    func.func @grow(%x: tensor<1xf32>) -> tensor<?xf32> {
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %old = util.global.load @length : index
      %new = arith.addi %old, %c1 : index
      util.global.store %new, @length : index
      %empty = tensor.empty(%new) : tensor<?xf32>
      %all = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
      return %all : tensor<?xf32>
    }";
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let (cpu, grow) = (ctx.place("cpu:0")?, Kernel::new("grow").mlir(GROW));
        cpu.load(&grow).wait()?;
        let (x, gate) = (ctx.data(vec![0f32]), Gate::new());
        // The calls are planned while the place is still busy with this.
        let latch = std::sync::Mutex::new(Some(gate.latch()));
        let busy = Kernel::new("busy").rust(move |_| {
            latch.lock().unwrap().take().unwrap().pass();
            Ok(())
        });
        ctx.task(x.write()).on(&cpu).launch(&busy);
        let calls = [1, 2, 3].map(|n| (n, ctx.task(x.write()).on(&cpu).call(&grow).submit()));
        gate.await_arrivals(1);
        ctx.task(()).run(|()| ()).wait()?;
        gate.open();
        for (length, call) in calls {
            assert_eq!(call.wait()?[0].shape(), [length]);
        }
        Ok(())
    });
}

#[test]
fn a_failed_assertion_gives_its_whole_message_and_no_more() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let message = "it is false; ".repeat(200) + "so it fails;";
        let text = format!(
            "func.func @check(%x: tensor<1xf32>, %holds: i1) -> tensor<1xf32> {{
               cf.assert %holds, {message:?}
               return %x : tensor<1xf32>
             }}"
        );
        let (ctx, check) = (uncached(Compiler::new())?, Kernel::new("check").mlir(text));
        let x = ctx.data(vec![0f32]);
        let call = ctx.task(x.read()).on(&ctx.place("cpu:0")?).arg(0u8);
        let error = call.call(&check).submit().wait().unwrap_err().to_string();
        assert!(
            error.ends_with(&format!("@check failed: {message}")),
            "{error}"
        );
        Ok(())
    });
}

#[test]
fn other_kinds_of_code_and_of_loading_work_too() {
    const ADD: &str = r#"!t = tensor<65536xf32>
    util.global private @w = #flow.parameter.named<"model"::"w"> : !t
    func.func @add(%x: !t) -> !t {
      %w = util.global.load @w : !t
      %y = arith.addf %x, %w : !t
      return %y : !t
    }"#;
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let (ctx, source) = (uncached(Compiler::new())?, with_threes(ADD)?);
        let cpu = ctx.place("cpu:0")?;
        for option in [
            "--iree-hal-local-target-device-backends=vmvx",
            "--iree-llvmcpu-link-embedded=false",
            // The parameters are gathered into a buffer.
            "--iree-stream-resource-memory-model=discrete",
        ] {
            let kernel = Kernel::new("add").mlir(source.clone().option(option));
            assert_eq!(apply(&ctx, &cpu, &kernel)?, 4.0, "{option}");
        }
        Ok(())
    });
}
