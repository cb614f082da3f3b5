//! The default options for `cpu`: our kernels give the right values at every edge, and the user's options win.

use std::fs;

use taskweft::compile::{Compiler, Language};
use taskweft::{BoxError, Kernel, Source};

use crate::{iree_compile, uncached};

/// A function that gives `c + a · b`.
fn product(name: &str, operation: &str, [a, b, c]: [&str; 3]) -> String {
    let [a, b, c] = [a, b, c].map(|shape| format!("tensor<{shape}xf32>"));
    format!(
        "func.func @{name}(%a: {a}, %b: {b}, %c: {c} {{iree.abi.output = 0 : index}}) -> {c} {{
  %sum = linalg.{operation} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
  return %sum : {c}
}}\n"
    )
}

fn softmax(name: &str, axis: usize, shape: &str) -> String {
    let x = format!("tensor<{shape}xf32>");
    let (mut extents, mut names) = (String::new(), Vec::new());
    for (i, _) in shape.split('x').enumerate().filter(|(_, own)| *own == "?") {
        extents += &format!("  %c{i} = arith.constant {i} : index\n");
        extents += &format!("  %d{i} = tensor.dim %x, %c{i} : {x}\n");
        names.push(format!("%d{i}"));
    }
    let names = names.join(", ");
    format!(
        "func.func @{name}(%x: {x}) -> {x} {{
{extents}  %empty = tensor.empty({names}) : {x}
  %y = linalg.softmax dimension({axis}) ins(%x : {x}) outs(%empty : {x}) -> {x}
  return %y : {x}
}}\n"
    )
}

/// Small whole numbers, whose sums are exact in any order.
fn numbers(shape: &[usize], seed: usize) -> Vec<f32> {
    let number = |i: usize| ((i * i + seed * i + seed) % 13) as f32 - 6.0;
    (0..shape.iter().product()).map(number).collect()
}

#[test]
fn products_are_right_at_every_edge_of_a_tile() -> Result<(), BoxError> {
    let Some(_) = iree_compile() else {
        return Ok(());
    };
    let maps = |axes: &str, operands: [&str; 3]| {
        let maps = operands.map(|own| format!("affine_map<({axes}) -> ({own})>"));
        format!("indexing_maps = [{}]", maps.join(", "))
    };
    let shared = maps("b, m, n, k", ["b, m, k", "k, n", "b, m, n"]);
    let transposed = maps("m, n, k", ["m, k", "n, k", "m, n"]);
    let source = [
        product("plain", "matmul", ["?x?"; 3]),
        product("fixed", "matmul", ["49x33", "33x65", "49x65"]),
        product("batch", "batch_matmul", ["?x?x?"; 3]),
        product(
            "shared",
            &format!("batch_matmul {shared}"),
            ["?x?x?", "?x?", "?x?x?"],
        ),
        // Its operands have the types of `plain`'s.
        product("transposed", &format!("matmul {transposed}"), ["?x?"; 3]),
    ];
    let (ctx, source) = (uncached(Compiler::new())?, Source::new(source.concat()));
    let cpu = ctx.place("cpu:0")?;

    for name in ["plain", "fixed", "batch", "shared", "transposed"] {
        let kernel = Kernel::new(name).mlir(source.clone());
        let sizes = [
            [49, 65, 33],
            [1, 1, 1],
            [5, 15, 2],
            [6, 32, 3],
            [97, 129, 7],
        ];
        for [m, n, k] in sizes.into_iter().take(if name == "fixed" { 1 } else { 5 }) {
            // More than IREE's third axis of workgroups can count.
            let batch = if m == 1 { 70_000 } else { 3 };
            let shapes = match name {
                "batch" => [vec![batch, m, k], vec![batch, k, n], vec![batch, m, n]],
                "shared" => [vec![3, m, k], vec![k, n], vec![3, m, n]],
                "transposed" => [vec![m, k], vec![n, k], vec![m, n]],
                _ => [vec![m, k], vec![k, n], vec![m, n]],
            };
            let [a, b, mut sums] = [0, 1, 2].map(|i| numbers(&shapes[i], i));
            let data = |i: usize| ctx.data_with_shape(&shapes[i], numbers(&shapes[i], i));
            let (left, right, result) = (data(0)?, data(1)?, data(2)?);
            let call = ctx.task((left.read(), right.read(), result.write()));
            call.on(&cpu).launch(&kernel).wait()?;

            for (at, sum) in sums.iter_mut().enumerate() {
                let (row, column) = (at / n, at % n);
                let right = |i: usize| match name {
                    "batch" => b[(row / m * k + i) * n + column],
                    "transposed" => b[column * k + i],
                    _ => b[i * n + column],
                };
                *sum += (0..k).map(|i| a[row * k + i] * right(i)).sum::<f32>();
            }
            assert!(result.into_vec()? == sums, "{name} of {shapes:?}");
        }
    }
    Ok(())
}

#[test]
fn a_softmax_is_right_for_any_width_and_for_extreme_values() -> Result<(), BoxError> {
    let Some(_) = iree_compile() else {
        return Ok(());
    };
    let source = [
        softmax("rows", 1, "?x?"),
        softmax("heads", 3, "?x3x?x?"),
        softmax("columns", 0, "?x?"),
    ];
    let (ctx, source) = (uncached(Compiler::new())?, Source::new(source.concat()));
    let cpu = ctx.place("cpu:0")?;

    for name in ["rows", "heads", "columns"] {
        let kernel = Kernel::new(name).mlir(source.clone());
        for width in [1, 15, 32, 65] {
            let (shape, row_step, step) = match name {
                "rows" => (vec![42, width], width, 1),
                "heads" => (vec![2, 3, 7, width], width, 1),
                _ => (vec![width, 42], 1, 42),
            };
            let mut x = numbers(&shape, width);
            for (row, extreme) in [f32::NEG_INFINITY, f32::NAN, 1e30].into_iter().enumerate() {
                x[row * row_step + width / 3 * step] = extreme;
            }
            (0..width).for_each(|i| x[40 * row_step + i * step] -= 1000.0);
            let input = ctx.data_with_shape(&shape, x.clone())?;
            let y = ctx.data_from_shape::<f32>(&shape)?;
            let call = ctx.task((input.read(), y.overwrite()));
            call.on(&cpu).launch(&kernel).wait()?;

            let y = y.into_vec()?;
            for row in 0..42 {
                let places = || (0..width).map(|i| row * row_step + i * step);
                let most = places().map(|at| x[at]).fold(f32::NEG_INFINITY, f32::max);
                let total: f32 = places().map(|at| (x[at] - most).exp()).sum();
                for at in places() {
                    let expected = (x[at] - most).exp() / total;
                    let agrees = (y[at] - expected).abs() < 1e-6;
                    let both_nan = y[at].is_nan() && expected.is_nan();
                    assert!(
                        agrees || both_nan,
                        "{name} of {shape:?}, at {at}: {}",
                        y[at]
                    );
                }
            }
        }
    }
    Ok(())
}

#[test]
fn the_defaults_apply_unless_an_option_says_otherwise() -> Result<(), BoxError> {
    let Some(_) = iree_compile() else {
        return Ok(());
    };
    let dispatches = |option: &str| -> Result<String, BoxError> {
        let folder = tempfile::tempdir()?;
        let dump = format!(
            "--iree-hal-dump-executable-sources-to={}",
            folder.path().display()
        );
        let source = Source::new(product("f", "matmul", ["?x64", "64x64", "?x64"]));
        let source = source.option(option).option(dump);
        let compiled = (Compiler::new().without_cache()).compile(Language::Mlir, &source, "cpu")?;
        assert_eq!(compiled.warnings(), [""; 0]);
        let files = fs::read_dir(folder.path())?;
        files
            .map(|file| Ok(fs::read_to_string(file?.path())?))
            .collect()
    };
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        assert!(dispatches("--iree-opt-const-eval=false")?.contains("vector.outerproduct"));
    }
    assert!(dispatches("--iree-opt-data-tiling=false")?.contains("linalg.matmul"));
    Ok(())
}

#[test]
fn what_compiles_only_without_the_defaults_gets_a_warning() -> Result<(), BoxError> {
    let Some(_) = iree_compile() else {
        return Ok(());
    };
    // With this option, IREE cannot tile the data of a batch of products.
    let source = Source::new(product("f", "batch_matmul", ["?x4x4"; 3]));
    let source = source.option("--iree-llvmcpu-enable-inner-tiled");
    let compiled = (Compiler::new().without_cache()).compile(Language::Mlir, &source, "cpu")?;
    let warnings = compiled.warnings().concat();
    assert!(warnings.contains("without the default options for speed: failed to legalize"));
    Ok(())
}
