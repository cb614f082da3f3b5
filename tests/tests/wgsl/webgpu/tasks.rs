//! Adoption, limits, failures and batches, through the public API.

use std::sync::Arc;
use std::thread;

use taskweft::device::OperationKind::CopyOut;
use taskweft::{Context, Data, ErrorKind, Kernel, Place, Reduction, Result};
use taskweft_tests::watchdog;
use wgpu::BufferUsages as Usage;

use super::{buffer, device};
use crate::support::{self, assert_says};

/// It leaves its bounds to the guards.
const ADD: &str = "
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<uniform> term: u32;
@compute @workgroup_size(8) fn add(@builtin(global_invocation_id) id: vec3u) { x[id.x] += term; }";

type Test = fn(&Context, &Place, &wgpu::Device, &Kernel) -> Result<()>;

fn on_adopted(limits: wgpu::Limits, test: Test) {
    let Some((device, queue)) = device(limits) else {
        return;
    };
    watchdog(move || {
        let ctx = support::context()?;
        let place = ctx
            .place_builder("wgpu:7")
            .adopt_device(&device, &queue)?
            .open()?;
        test(&ctx, &place, &device, &Kernel::new("add").wgsl(ADD))
    });
}

fn adopt(place: &Place, buffer: &wgpu::Buffer, len: usize) -> Result<Data<[u32]>> {
    // SAFETY: it is a `wgpu::Buffer`, whose uses its queue orders.
    unsafe { place.adopt_buffer(std::ptr::from_ref(buffer).cast_mut().cast(), len) }
}

#[test]
fn a_callers_device_and_buffers_are_shared() {
    on_adopted(Default::default(), |ctx, place, own, add| {
        let (shared, queue) = (buffer(own, 16, Usage::STORAGE), own.queue());
        queue.write_buffer(&shared, 0, bytemuck::bytes_of(&[1u32, 2, 3, 4]));
        let x = adopt(place, &shared, 3)?;
        ctx.task(x.write())
            .on(place)
            .arg(10u32)
            .launch(add)
            .wait()?;

        let (other, other_queue) = device(Default::default()).unwrap();
        for (wrong, len, words) in [
            (&shared, 5, "20 bytes"),
            (&buffer(own, 16, Usage::UNIFORM), 1, "STORAGE"),
            (&buffer(&other, 16, Usage::STORAGE), 1, "doesn't match"),
        ] {
            assert_says(&adopt(place, wrong, len).unwrap_err(), &[words]);
        }
        let error = ctx
            .place_builder("wgpu:1")
            .adopt_device(own, &other_queue)
            .unwrap_err();
        assert_says(&error, &["the queue is not"]);
        let error = ctx
            .place_builder("wgpu:1")
            .adopt_device(&queue, own)
            .unwrap_err();
        assert_says(&error, &["`wgpu::Device`"]);
        let error = ctx
            .place_builder("cpu:0")
            .adopt_device(own, &queue)
            .unwrap_err();
        assert_says(&error, &["only a wgpu place"]);
        // SAFETY: it enqueues nothing.
        let raw = unsafe { ctx.task(()).on(place).enqueue(|_| Ok(())) };
        assert_says(&raw.wait().unwrap_err(), &["no stream"]);
        ctx.close()?;

        let again = support::context()?;
        let place = again
            .place_builder("wgpu:0")
            .adopt_device(own, &queue)?
            .open()?;
        assert_eq!(adopt(&place, &shared, 4)?.to_vec()?, [11, 12, 13, 4]);
        again.close()
    });
}

#[test]
fn an_idle_place_lets_go_of_an_adopted_buffer() {
    on_adopted(Default::default(), |ctx, place, own, add| {
        let shared = buffer(own, 16, Usage::STORAGE);
        // SAFETY: only its references are counted.
        let watch = Arc::downgrade(&unsafe { shared.as_core() }.unwrap());
        let x = adopt(place, &shared, 4)?;
        ctx.task(x.write()).on(place).arg(1u32).launch(add).wait()?;
        drop((x, shared));
        while watch.strong_count() > 0 {
            thread::yield_now();
        }
        ctx.close()
    });
}

#[test]
fn a_bad_launch_fails_alone_and_names_its_limit() {
    let limits = wgpu::Limits {
        max_buffer_size: 1 << 20,
        max_storage_buffer_binding_size: 4096,
        ..Default::default()
    };
    on_adopted(limits, |ctx, place, own, add| {
        let doomed = buffer(own, 16, Usage::STORAGE);
        let (x, gone) = (ctx.data(vec![0u32; 5]), adopt(place, &doomed, 4)?);
        let task = |x: &Data<[u32]>| ctx.task(x.write()).on(place).arg(1u32);
        task(&x).launch(add).wait()?;
        doomed.destroy();
        // They all go in one batch.
        place.hold()?;
        let zeros = |len| task(&ctx.data(vec![0u32; len]));
        let bad = [
            (
                zeros(1).items(8 << 16),
                "max_compute_workgroups_per_dimension",
            ),
            (zeros(1025), "max_storage_buffer_binding_size"),
            (task(&gone), "destroyed"),
            (zeros(1 << 19), "max_buffer_size"),
        ];
        let bad = bad.map(|(own, words)| {
            task(&x).launch(add);
            (own.launch(add), words)
        });
        task(&x).launch(add);
        place.release();
        for (task, words) in bad {
            assert_says(&task.wait().unwrap_err(), &[words]);
        }
        assert_eq!(x.to_vec()?, [6; 5]);
        drop(gone);
        ctx.close()
    });
}

#[test]
fn a_missing_feature_or_a_passed_limit_of_a_kernel_is_named() {
    on_adopted(Default::default(), |ctx, place, _, _| {
        let binding =
            |at, ty| format!("@group(0) @binding({at}) var<storage, read_write> x{at}: {ty};");
        let nine = String::from_iter((0..9).map(|at| binding(at, "u32")));
        let large = "var<workgroup> x0: array<u32, 8192>;".to_owned();
        for (head, size, body, words) in [
            (
                format!("enable f16; {}", binding(0, "f16")),
                1,
                "x0 += 1;",
                "needs f16",
            ),
            (
                format!("enable wgpu_f64; {}", binding(0, "f64")),
                1,
                "x0 += 1;",
                "needs f64",
            ),
            (
                binding(0, "u32"),
                1,
                "x0 = u32(u64(x0) >> 1);",
                "needs 64-bit integers",
            ),
            (
                nine,
                1,
                "x0 = x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8;",
                "max_storage_buffers",
            ),
            (large, 1, "x0[0] = 1;", "max_compute_workgroup_storage_size"),
            (
                String::new(),
                512,
                "",
                "max_compute_invocations_per_workgroup",
            ),
            (
                binding(0, "u32"),
                2,
                "if x0 == 1 { workgroupBarrier(); }",
                "main:1:",
            ),
        ] {
            let text = format!("{head} @compute @workgroup_size({size}) fn main() {{ {body} }}");
            let error = place
                .load(&Kernel::new("main").wgsl(text))
                .wait()
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
            assert_says(&error, &[words]);
        }
        ctx.close()
    });
}

#[test]
fn loops_and_reductions_need_no_wide_integers() {
    on_adopted(Default::default(), |ctx, place, own, _| {
        let second = ctx
            .place_builder("wgpu:8")
            .adopt_device(own, &own.queue())?;
        crate::launches::check(ctx, &[place.clone(), second.open()?])?;

        let x = ctx.value(0u32);
        let launch = |body| launch_with_wide_scalars(ctx, place, &x, body);
        launch("let all = s; x = s.a + u32(all.b) + u32(i32(s.c));")?;
        assert_eq!(x.get()?, 12);
        for (body, _) in WIDE_USES {
            assert_says(&launch(body).unwrap_err(), &["needs 64-bit integers"]);
        }
        ctx.close()
    });
}

const WIDE: u64 = (3 << 32) + 5;
/// Each needs a high half, with its result.
const WIDE_USES: [(&str, u32); 4] = [
    ("x = u32(s.b >> (s.a * 32)) + u32(s.b);", 8),
    ("x = u32(s.b / (s.c - s.b + s.c - s.b));", (WIDE / 2) as u32),
    ("x = u32(f32(s.b) / 4e9);", 3),
    ("x = high(s);", 3),
];

fn launch_with_wide_scalars(ctx: &Context, place: &Place, x: &Data<u32>, body: &str) -> Result<()> {
    let kernel = Kernel::new("main").wgsl(format!(
        "struct Scalars {{ a: u32, b: u64, c: u64 }}
         @group(0) @binding(0) var<storage, read_write> x: u32;
         @group(0) @binding(1) var<uniform> s: Scalars;
         fn high(all: Scalars) -> u32 {{ return u32(all.b >> 32); }}
         @compute @workgroup_size(1) fn main() {{ {body} }}"
    ));
    let task = ctx.task(x.write()).on(place).arg(1u32);
    task.arg(WIDE).arg(WIDE + 1).launch(&kernel).wait()
}

#[test]
fn scalars_keep_the_high_halves_that_are_used() {
    on_first(|ctx, place| {
        let x = ctx.value(0u32);
        for (body, expected) in WIDE_USES {
            launch_with_wide_scalars(ctx, place, &x, body)?;
            assert_eq!(x.get()?, expected, "{body}");
        }
        Ok(())
    });
}

#[test]
fn a_lost_device_fails_its_own_tasks_alone() {
    on_adopted(Default::default(), |ctx, place, own, add| {
        let [x, y] = [(); 2].map(|()| ctx.data(vec![1u32; 4]));
        let launch = |x: &Data<[u32]>| ctx.task(x.write()).on(place).arg(1u32).launch(add);
        launch(&x).wait()?;
        y.prefetch(place).wait()?;
        own.destroy();
        let error = launch(&x).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
        assert!(x.to_vec().is_err());
        assert_eq!(y.to_vec()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn launches_share_submissions() {
    on_adopted(Default::default(), |ctx, place, own, add| {
        let submissions = || own.queue().as_core().unwrap().submit(&[]).unwrap();
        let x = ctx.data(vec![0u32; 3]);
        let launch = |term: u32| ctx.task(x.write()).on(place).arg(term).launch(add);
        launch(0).wait()?;
        let before = submissions();
        place.hold()?;
        (1..=128).for_each(|term| drop(launch(term)));
        ctx.wait_all()?;
        let count = submissions() - before;
        assert!(count <= 16, "{count} submissions");
        assert_eq!(x.to_vec()?, [64 * 129; 3]);
        ctx.close()
    });
}

fn on_first(test: fn(&Context, &Place) -> Result<()>) {
    watchdog(move || {
        let ctx = support::context()?;
        support::place(&ctx, "wgpu:0").map_or(Ok(()), |place| test(&ctx, &place))?;
        ctx.close()
    });
}

/// Its scalars outgrow the first uniform buffer in the middle of a batch.
#[test]
fn each_step_of_a_long_graph_has_its_own_scalars() {
    on_first(|ctx, place| {
        let wide = "
            struct Scalars { terms: array<vec4u, 100> }
            @group(0) @binding(0) var<storage, read_write> x: u32;
            @group(0) @binding(1) var<uniform> scalars: Scalars;
            @compute @workgroup_size(1) fn step_() { x = 3 * x + scalars.terms[99].w; }";
        let (kernel, x) = (Kernel::new("step_").wgsl(wide), ctx.value(0u32));
        let mut graph = ctx.graph_builder();
        for term in 0..100u32 {
            let task = ctx.task(x.write()).on(place).arg([[term; 4]; 100]);
            task.record(&mut graph, &kernel);
        }
        let (graph, mut expected) = (graph.build()?, 0u32);
        for _ in 0..4 {
            graph.replay().wait()?;
            expected = (0..100).fold(expected, |x, term| x.wrapping_mul(3).wrapping_add(term));
        }
        assert_eq!(x.get()?, expected);
        Ok(())
    });
}

#[test]
fn views_may_start_and_end_within_a_word() {
    on_first(|ctx, place| {
        let text = "
            enable f16;
            @group(0) @binding(0) var<storage, read_write> x: array<f16>;
            @compute @workgroup_size(8) fn count(@builtin(local_invocation_index) i: u32) {
                x[i] += f16(arrayLength(&x));
            }";
        let (kernel, whole) = (Kernel::new("count").wgsl(text), ctx.data(vec![0u16; 7]));
        ctx.task(whole.write()).on(place).launch(&kernel);
        for view in whole.chunks(3)? {
            ctx.task(view.write()).on(place).launch(&kernel);
        }
        // These are 10 and 8.
        assert_eq!(whole.to_vec()?, [&[0x4900; 6][..], &[0x4800]].concat());
        Ok(())
    });
}

#[test]
fn reductions_are_combined_on_the_device() {
    on_first(|ctx, place| {
        macro_rules! check {
            ($type:ident, $enable:literal, $first:expr, $part:expr, $($name:ident => $expected:expr),*) => {
                let text = format!(
                    "{} @group(0) @binding(0) var<storage> x: array<{1}>;
                     @group(0) @binding(1) var<storage, read_write> y: array<{1}>;
                     @compute @workgroup_size(4) fn give(@builtin(local_invocation_index) i: u32) {{ y[i] = x[i]; }}",
                    $enable,
                    stringify!($type),
                );
                let (kernel, part) = (Kernel::new("give").wgsl(text), ctx.data(Vec::<$type>::from($part)));
                $(
                    let (total, how) = (ctx.data(Vec::<$type>::from($first)), Reduction::<$type>::$name());
                    place.start_trace(100);
                    ctx.task((part.read(), total.reduce(&how))).on(place).launch(&kernel).wait()?;
                    assert!(place.take_trace().operations().iter().all(|own| own.kind() != CopyOut), "{}", stringify!($name $type));
                    assert_eq!(format!("{:?}", total.to_vec()?), $expected);
                )*
            };
        }
        check!(i32, "", [1, -5, i32::MAX], [2, -7, 1],
            sum => "[3, -12, -2147483648]", min => "[1, -7, 1]", max => "[2, -5, 2147483647]");
        check!(u64, "", [1, 1 << 63], [2, 1 << 63], sum => "[3, 0]");
        check!(f32, "", [1.0, 0.0, -2.0], [f32::NAN, -0.0, -3.0],
            min => "[NaN, -0.0, -3.0]", max => "[NaN, 0.0, -2.0]");
        check!(f64, "enable wgpu_f64;", [1.5, -1.0], [f64::NAN, 2.0],
            sum => "[NaN, 1.0]", min => "[NaN, -1.0]");
        Ok(())
    });
}
