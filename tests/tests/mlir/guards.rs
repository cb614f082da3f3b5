//! Wrong indices and extents fail their task alone, in each dialect that IREE takes.

use std::process::Command;

use taskweft::access::Untyped;
use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::{Context, Kernel, Place, Result, Source};

use crate::gpu::on_the_double;
use crate::{iree_compile, uncached};

const GUARDED: &str = include_str!("functions/guarded.mlir");
const TORCH: &str = include_str!("functions/torch.mlir");
const ONNX: &str = include_str!("functions/onnx.mlir");

const TABLE: &[i64] = &[1, 2, 3, 4, 5, 6, 7, 8];
const VALUES: &[i64] = &[1, 2, 7, 0];
const WILD: i64 = 1_000_000_000_000;

/// A function's name, its tensors and then its scalars, and its result or a part of its error.
type Case = (
    &'static str,
    &'static [&'static [i64]],
    std::result::Result<&'static [i64], &'static str>,
);

fn compile(source: impl Into<Source>, target: &str) -> Result<Compiled> {
    let compiler = Compiler::new().without_cache();
    compiler.compile(Language::Mlir, &source.into().strict(), target)
}

/// Each tensor takes its shape from the signature, and its one dynamic extent from its length.
fn call(
    ctx: &Context,
    place: &Place,
    module: &Compiled,
    (name, inputs, _): &Case,
) -> Result<Vec<i64>> {
    let (mut tensors, mut scalars) = (Vec::<Untyped>::new(), Vec::new());
    for (argument, &values) in module.signature(name)?.arguments().iter().zip(*inputs) {
        if argument.is_scalar() {
            scalars.push(values[0]);
            continue;
        }
        let known: usize = argument.shape().iter().flatten().product();
        let extent = |extent: &Option<usize>| extent.unwrap_or(values.len() / known);
        let shape: Vec<usize> = argument.shape().iter().map(extent).collect();
        let data = ctx.data_from_shape::<i64>(&shape)?;
        ctx.task(data.overwrite())
            .run(|own| own.copy_from_slice(values));
        tensors.push(data.read().into());
    }
    let task = ctx.task(tensors).on(place);
    let task = scalars
        .into_iter()
        .fold(task, |task, scalar| task.arg(scalar));
    let kernel = Kernel::new(*name).mlir(module.clone());
    task.call(&kernel).submit().wait()?[0]
        .data::<i64>()?
        .to_vec()
}

fn check(ctx: &Context, place: &str, source: impl Into<Source>, cases: &[Case]) -> Result<()> {
    let place = ctx.place(place)?;
    let module = compile(source, place.info().target())?;
    for case in cases {
        match (call(ctx, &place, &module, case), case.2) {
            (Ok(result), Ok(expected)) => assert_eq!(result, expected, "{case:?}"),
            (Err(error), Err(expected)) if error.to_string().contains(expected) => {}
            (outcome, _) => panic!("{case:?} gave {outcome:?}"),
        }
    }
    Ok(())
}

#[test]
fn no_index_or_extent_leaves_its_buffer() -> Result<()> {
    if iree_compile().is_none() {
        return Ok(());
    }
    indices_and_extents(&uncached(Compiler::new())?, "cpu:0")
}

#[test]
fn attention_and_top_k_need_extents_that_agree() -> Result<()> {
    if iree_compile().is_none() {
        return Ok(());
    }
    #[rustfmt::skip]
    let cases: &[Case] = &[
        ("top", &[VALUES, &[0, 0]], Ok(&[7, 2])),
        ("top", &[TABLE, &[0, 0]], Err("topk: axis 0 of operand 1 does not match operand 0")),
        // A query of zeros takes the mean of the values.
        ("attend", &[&[0, 0], VALUES, VALUES], Ok(&[4, 1])),
        ("attend", &[&[0, 0], TABLE, VALUES], Err("attention: axis 1 of operand 2 does not match operand 1")),
    ];
    let source = include_str!("functions/extents.mlir");
    check(&uncached(Compiler::new())?, "cpu:0", source, cases)
}

#[test]
fn each_dialect_keeps_its_own_rule_for_indices() -> Result<()> {
    if iree_compile().is_none() {
        return Ok(());
    }
    dialects(&uncached(Compiler::new())?, "cpu:0")
}

#[test]
fn a_wrong_index_in_an_initialiser_fails_each_call() -> Result<()> {
    if iree_compile().is_none() {
        return Ok(());
    }
    initialisers(&uncached(Compiler::new())?, "cpu:0")
}

#[test]
fn the_guards_hold_on_a_gpu() {
    on_the_double(|ctx| {
        indices_and_extents(ctx, "cuda:0")?;
        initialisers(ctx, "cuda:0")?;
        dialects(ctx, "cuda:0")
    });
}

fn indices_and_extents(ctx: &Context, place: &str) -> Result<()> {
    const INDEX: &str = "an index is out of bounds";
    const SLICE: &str = "the slice is out of bounds";
    // IREE would strip assertions at this level.
    let source = Source::new(GUARDED).option("--iree-opt-level=O2");
    #[rustfmt::skip]
    let cases: &[Case] = &[
        ("gather", &[VALUES, &[2, WILD]], Err("tensor.extract: an index is out of bounds on axis 0 (line 14)")),
        ("gather", &[VALUES, &[-1, 0]], Err(INDEX)),
        ("gather", &[VALUES, &[0, 4]], Err(INDEX)),
        ("gather", &[&[], &[0, 0]], Err(INDEX)),
        ("gather", &[VALUES, &[2, 3]], Ok(&[7, 0])),
        ("chase", &[VALUES, &[0, 3], &[3]], Ok(&[7, 2])),
        ("chase", &[VALUES, &[0, 3], &[5]], Err(INDEX)),
        ("branch", &[VALUES, &[9, 0], &[0]], Ok(&[9, 0])),
        ("branch", &[VALUES, &[9, 0], &[1]], Err(INDEX)),
        ("switch", &[VALUES, &[0, 3], &[1], &[1]], Ok(&[2, 1])),
        ("switch", &[VALUES, &[2, 3], &[1], &[1]], Err(INDEX)),
        ("switch", &[VALUES, &[2, 9], &[1], &[0]], Ok(&[2, 9])),
        ("switch", &[VALUES, &[2, 9], &[2], &[1]], Ok(&[2, 9])),
        ("unless_negative", &[VALUES, &[-WILD, 2]], Ok(&[0, 7])),
        ("unless_negative", &[VALUES, &[-1, 4]], Err(INDEX)),
        ("shifted", &[&[1, 2, 3]], Ok(&[2, 3])),
        ("shifted", &[&[1, 2]], Err(INDEX)),
        ("rows", &[TABLE, &[3, 0]], Ok(&[7, 8, 1, 2])),
        ("rows", &[TABLE, &[4, 0]], Err(INDEX)),
        ("scatter", &[TABLE, &[3, 1]], Ok(&[1, 2, 3, 4, 5, 6, 7, 0])),
        ("scatter", &[TABLE, &[0, 2]], Err(INDEX)),
        ("scatter", &[TABLE, &[WILD, 0]], Err(INDEX)),
        ("insert", &[&[1, 2], &[1]], Ok(&[1, 0])),
        ("insert", &[&[1, 2], &[2]], Err(INDEX)),
        ("window", &[VALUES, &[2]], Ok(&[7, 0])),
        ("window", &[VALUES, &[3]], Err(SLICE)),
        ("window", &[VALUES, &[i64::MAX]], Err(SLICE)),
        ("window", &[&[1], &[0]], Err(SLICE)),
        ("strided", &[VALUES, &[2]], Ok(&[2, 0])),
        ("strided", &[VALUES, &[3]], Err(SLICE)),
        ("strided", &[VALUES, &[-2]], Err(SLICE)),
        ("strided", &[VALUES, &[i64::MIN]], Err(SLICE)),
        ("paste", &[VALUES, &[5, 6], &[2]], Ok(&[1, 2, 5, 6])),
        ("paste", &[VALUES, &[5, 6], &[3]], Err(SLICE)),
        ("paste", &[VALUES, TABLE, &[0]], Err(SLICE)),
        ("prefix", &[VALUES, &[3]], Ok(&[1, 2, 7])),
        ("prefix", &[VALUES, &[0]], Ok(&[])),
        ("prefix", &[VALUES, &[5]], Err(SLICE)),
        ("prefix", &[VALUES, &[-1]], Err(SLICE)),
        ("late", &[VALUES, &[2]], Ok(&[6])),
        ("late", &[VALUES, &[WILD]], Err(SLICE)),
        ("count", &[VALUES], Ok(&[1])),
        ("cast", &[&[1, 2]], Ok(&[1, 2])),
        ("cast", &[&[1]], Err("@cast failed")),
        ("cast", &[VALUES], Err("the extent of the result's type")),
        ("pairs", &[VALUES, &[2]], Ok(VALUES)),
        ("pairs", &[VALUES, &[3]], Err("another number of elements")),
        ("pairs", &[VALUES, &[i64::MIN + 2]], Err("negative or too large")),
        ("stack", &[&[1, 2], &[7, 0]], Ok(VALUES)),
        ("stack", &[&[1], &[7, 0]], Err("axis 1 of operand 1")),
        ("ones", &[&[2]], Ok(&[1, 1])),
        ("ones", &[&[1 << 61]], Err("negative or too large")),
        ("assume", &[VALUES, &[1]], Ok(&[2])),
        ("assume", &[VALUES, &[WILD]], Err("assumes")),
        ("sort", &[&[3, 1, 2], &[7, 8, 9]], Ok(&[1, 2, 3])),
        ("sort", &[&[3, 1, 2], &[7]], Err("iree_linalg_ext.sort: axis 0 of operand")),
        ("pool", &[VALUES], Ok(&[3, 7])),
        ("pool", &[&[1, 2, 7]], Err("axis 1 of operand 0 is too short")),
        ("skewed", &[&[1]], Err("axis 0 of operand 0 is too short")),
        ("promise", &[VALUES, &[0, 1]], Ok(&[1, 9])),
        ("promise", &[VALUES, &[0, WILD]], Err("assumes")),
        ("either", &[TABLE, &[9], &[0]], Ok(&[9])),
        ("either", &[&[9], TABLE, &[0]], Ok(TABLE)),
        ("either", &[TABLE, &[9], &[1]], Ok(TABLE)),
        ("either_block", &[TABLE, &[9], &[0]], Ok(&[9])),
        ("either_block", &[&[9], TABLE, &[0]], Ok(TABLE)),
        ("either_edge", &[&[1], &[9], &[0]], Ok(&[9])),
        ("either_edge", &[TABLE, &[9], &[0]], Err("differ in shape")),
        ("divide", &[&[7, -8], &[2, -1]], Ok(&[3, 8])),
        ("divide", &[&[7, 8], &[2, 0]], Err("division by zero")),
        ("divide", &[&[7, i64::MIN], &[2, -1]], Err("overflows")),
    ];
    check(ctx, place, source, cases)
}

fn initialisers(ctx: &Context, place: &str) -> Result<()> {
    let lookup = GUARDED.split_once("func.func @gather").unwrap().0;
    for (id, outcome) in [(2, Ok(&[5, 7][..])), (3, Err("out of bounds"))] {
        let source = format!(
            "{lookup}
            util.global private @found : !two
            util.initializer {{
              %three = arith.constant dense<[5, 6, 7]> : tensor<3xi64>
              %values = tensor.cast %three : tensor<3xi64> to !any
              %ids = arith.constant dense<[0, {id}]> : !two
              %found = func.call @lookup(%values, %ids) : (!any, !two) -> !two
              util.global.store %found, @found : !two
              util.return
            }}
            func.func @main() -> !two {{
              %found = util.global.load @found : !two
              return %found : !two
            }}"
        );
        check(ctx, place, source, &[("main", &[][..], outcome); 2])?;
    }
    Ok(())
}

fn dialects(ctx: &Context, place: &str) -> Result<()> {
    #[rustfmt::skip]
    let dialects: [(&str, &[Case]); 4] = [
        (ONNX, &[
            ("graph 1", &[TABLE, &[2, -1, -4]], Ok(&[5, 6, 7, 8, 1, 2])),
            ("graph 1", &[TABLE, &[WILD]], Err("(onnx.Gather, line 4)")),
            ("graph 1", &[TABLE, &[-5]], Err("out of bounds")),
        ]),
        (TORCH, &[
            ("embed", &[TABLE, &[3, 0]], Ok(&[7, 8, 1, 2])),
            ("embed", &[TABLE, &[0, 4]], Err("smaller than dim size (torch.aten.embedding, line 12)")),
            ("put", &[TABLE, &[-1, 1]], Ok(&[1, 2, 0, 0, 5, 6, 0, 0])),
            ("put", &[TABLE, &[-5, 1]], Err("torch.aten.index_put")),
        ]),
        (include_str!("functions/stablehlo.mlir"), &[
            ("take", &[TABLE, &[WILD, -1]], Ok(&[7, 8, 1, 2])),
            ("take_unsigned", &[TABLE, &[200, 1]], Ok(&[7, 8, 3, 4])),
            ("window", &[VALUES, &[WILD]], Ok(&[7, 0])),
            ("paste", &[VALUES, &[5, 6], &[WILD]], Ok(&[1, 2, 5, 6])),
            ("put", &[VALUES, &[3], &[9]], Ok(&[1, 2, 7, 9])),
            ("put", &[VALUES, &[4], &[9]], Err("out of bounds (stablehlo.scatter")),
            ("put", &[VALUES, &[1 << 32], &[9]], Err("out of bounds (stablehlo.scatter")),
        ]),
        (include_str!("functions/tosa.mlir"), &[
            ("gather", &[TABLE, &[3, 0]], Ok(&[7, 8, 1, 2])),
            ("gather", &[TABLE, &[3, -1]], Err("tosa.gather")),
        ]),
    ];
    (dialects.into_iter()).try_for_each(|(source, cases)| check(ctx, place, source, cases))
}

#[test]
fn mutable_tensors_are_changed_in_bytecode_and_inside_the_process() -> Result<()> {
    let Some(program) = iree_compile() else {
        return Ok(());
    };
    let folder = tempfile::tempdir().unwrap();
    let (text, bytecode) = (
        folder.path().join("a.mlir"),
        folder.path().join("a model.mlirbc"),
    );
    std::fs::write(&text, TORCH).unwrap();
    let mut convert = Command::new(program.with_file_name("iree-opt"));
    convert
        .arg(&text)
        .args(["--emit-bytecode", "-o"])
        .arg(&bytecode);
    assert!(convert.status().unwrap().success());

    let compilers = [
        Compiler::new().in_process(),
        Compiler::new().iree_compile(program),
    ];
    for (compiler, file) in compilers.into_iter().zip([bytecode, text]) {
        let ctx = uncached(compiler)?;
        let (cpu, source) = (ctx.place("cpu:0")?, Source::from_file(file)?);
        let [square, double, input] = [0, 0, 3i64].map(|first| ctx.data(vec![first, first + 1]));
        let outputs = Kernel::new("outputs").mlir(source.clone());
        let accesses = (square.overwrite(), double.overwrite(), input.read());
        ctx.task(accesses).on(&cpu).launch(&outputs);
        assert_eq!([square.to_vec()?, double.to_vec()?], [[9, 16], [6, 8]]);

        let (step, unused) = (Kernel::new("step").mlir(source), ctx.data(vec![0u8]));
        ctx.task((input.write(), unused.read(), double.overwrite()))
            .on(&cpu)
            .launch(&step);
        assert_eq!([input.to_vec()?, double.to_vec()?], [[9, 16], [3, 4]]);
    }
    Ok(())
}

#[test]
fn a_signature_has_the_names_and_signs_of_its_source() -> Result<()> {
    if iree_compile().is_none() {
        return Ok(());
    }
    let step =
        compile(format!("\u{feff}{}", TORCH.replace('\n', "\r\n")), "cpu")?.signature("step")?;
    let arguments = step.arguments().iter();
    let arguments: Vec<_> = arguments
        .map(|a| (a.name(), a.element(), a.is_changed()))
        .collect();
    assert_eq!(
        arguments,
        [
            (Some("state"), "si64", true),
            (Some("unused"), "ui8", false)
        ]
    );
    assert_eq!(step.results().len(), 1);

    let in_place = TORCH.replace(
        "torch.copy.to_vtensor %state : !two",
        "torch.tensor_static_info_cast %state : !mutable to !two",
    );
    let error = compile(in_place, "cpu").unwrap_err().to_string();
    assert!(
        error.contains("@step may use a mutable tensor only in"),
        "{error}"
    );
    Ok(())
}

#[test]
fn a_resource_that_is_cut_short_is_refused() {
    if iree_compile().is_some() {
        let error = compile(TORCH.replace("0000000000000000\"", "\""), "cpu").unwrap_err();
        let expected = "is a tensor<2x2xi64>, but has 24 bytes";
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn what_cannot_be_guarded_is_named_or_refused() -> Result<()> {
    const BY_HAND: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = flow.dispatch.region -> (tensor<4xf32>) {
        %twice = arith.addf %x, %x : tensor<4xf32>
        flow.return %twice : tensor<4xf32>
      }
      return %y : tensor<4xf32>
    }";
    const NAMED: &str = "flow.dispatch.region: what it reads and writes cannot be checked (line 2)";
    if iree_compile().is_none() {
        return Ok(());
    }
    let compiled =
        (Compiler::new().without_cache()).compile(Language::Mlir, &BY_HAND.into(), "cpu")?;
    assert_eq!(compiled.warnings(), [format!("not guarded: {NAMED}")]);
    for source in [Source::from(BY_HAND), Source::from(compiled)] {
        let error = compile(source, "cpu").unwrap_err().to_string();
        assert!(error.contains(NAMED), "{error}");
    }
    Ok(())
}

#[test]
fn a_lowering_that_hides_a_wrong_index_is_named() -> Result<()> {
    const LENIENT: &str = include_str!("functions/lenient.mlir");
    const WHY: &str = "it stays in bounds, but some wrong indices do not fail the task";
    if iree_compile().is_none() {
        return Ok(());
    }
    let error = compile(LENIENT, "cpu").unwrap_err().to_string();
    let named: Vec<&str> = error.lines().filter(|line| line.contains(WHY)).collect();
    let expected = [("onnx.GatherND", 9), ("torch.aten.select.int", 17)];
    assert_eq!(
        named,
        expected.map(|(name, line)| format!("{name}: {WHY} (line {line})"))
    );
    Ok(())
}

#[test]
fn a_compile_warns_of_a_module_that_a_cpu_place_refuses() -> Result<()> {
    const EXTERNAL: &str = "func.func private @other.count() -> i32
    func.func @ask() -> i32 {
      %count = call @other.count() : () -> i32
      return %count : i32
    }";
    if iree_compile().is_none() {
        return Ok(());
    }
    let compiled =
        (Compiler::new().without_cache()).compile(Language::Mlir, &EXTERNAL.into(), "cpu")?;
    let warnings = compiled.warnings().join("\n");
    assert!(
        warnings.contains("will refuse the module: it needs @other.count"),
        "{warnings}"
    );
    let (ctx, ask) = (
        uncached(Compiler::new())?,
        Kernel::new("ask").mlir(compiled),
    );
    assert!(ctx.place("cpu:0")?.load(&ask).wait().is_err());
    Ok(())
}
