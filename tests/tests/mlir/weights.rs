//! Weights in archives, and in large sources.

use std::fs::{self, File};

use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::mlir::ParameterArchive;
use taskweft::{Context, ErrorKind, Kernel, Result, Source};
use taskweft_tests::watchdog;

use crate::{assert_says, iree_compile, write_tensor, write_weight};

const SHIFT: &str = r#"util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
func.func @shift(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = util.global.load @w : tensor<2xf32>
  %y = arith.addf %x, %w : tensor<2xf32>
  return %y : tensor<2xf32>
}"#;

fn kernel(source: Source) -> Kernel {
    Kernel::new("shift").mlir(source)
}

fn shift(ctx: &Context, kernel: &Kernel) -> Result<Vec<f32>> {
    let x = ctx.data(vec![1f32, 2.0]);
    let call = ctx.task(x.read()).on(&ctx.place("cpu:0")?).call(kernel);
    call.submit().wait()?[0].data()?.into_vec()
}

#[test]
fn changed_weights_never_give_old_answers() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let compiler = Compiler::new().cache_folder(folder.path());
        let ctx = Context::builder().compiler(compiler).build()?;
        let path = folder.path().join("my weights.safetensors");
        let open = |weight: &[f32]| {
            write_weight(&path, weight);
            let archive = ParameterArchive::open(&path)?;
            Ok::<_, taskweft::Error>(kernel(Source::new(SHIFT).parameters(&archive)))
        };
        let first = open(&[10.0, 20.0])?;
        assert_eq!(shift(&ctx, &first)?, [11.0, 22.0]);

        // A file that takes its name leaves the open one as it was.
        fs::remove_file(&path).unwrap();
        let second = open(&[30.0, 40.0])?;
        assert_eq!(shift(&ctx, &second)?, [31.0, 42.0]);
        assert_eq!(shift(&ctx, &first)?, [11.0, 22.0]);
        assert_eq!(ctx.counters().compiles(), 1);

        File::create(&path).unwrap();
        assert_says(shift(&ctx, &second), &["my weights", "written to"]);
        assert_says(shift(&ctx, &open(&[1.0; 3])?), &["2xf32", "F32 of [3]"]);
        let integers = SHIFT.replace("f32", "i32").replace("addf", "addi");
        write_weight(&path, &[1.0; 2]);
        let integers = Source::new(integers).parameters(&ParameterArchive::open(&path)?);
        assert_says(shift(&ctx, &kernel(integers)), &["2xi32", "F32 of [2]"]);
        assert_says(
            shift(&ctx, &kernel(SHIFT.into())),
            &["no parameter archive"],
        );

        let import = format!("--iree-parameter-import=model={}", path.display());
        let folded = Source::new(SHIFT).option(import);
        let folded = folded.option("--iree-parameter-import-maximum-size=8");
        for weight in [5.0, 6.0] {
            write_weight(&path, &[weight; 2]);
            let expected = [weight + 1.0, weight + 2.0];
            assert_eq!(shift(&ctx, &kernel(folded.clone()))?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_weight_of_another_type_is_refused_though_it_is_as_long() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let (ctx, file) = (Context::new()?, tempfile::NamedTempFile::new().unwrap());
        let cpu = ctx.place("cpu:0")?;
        for (tensor, own, other) in [
            ("8xf8E4M3FN", ("F8_E4M3", &[8][..]), ("F8_E5M2", &[8][..])),
            ("1xi64", ("U64", &[1, 1]), ("I32", &[1, 2])),
        ] {
            let source = Source::new(format!(
                r#"util.global private @w = #flow.parameter.named<"w"> : tensor<{tensor}>
                func.func @weight() -> tensor<{tensor}> {{
                  %w = util.global.load @w : tensor<{tensor}>
                  return %w : tensor<{tensor}>
                }}"#
            ));
            let compiled =
                (Compiler::new().without_cache()).compile(Language::Mlir, &source, "cpu")?;
            let load = |(dtype, shape): (&str, &[usize])| {
                write_tensor(file.path(), dtype, shape, &[0; 8]);
                let source =
                    Source::from(compiled.clone()).parameters(&ParameterArchive::open(&file)?);
                cpu.load(&Kernel::new("weight").mlir(source)).wait()
            };
            load(own)?;
            assert_says(load(other), &[tensor, other.0]);
        }
        Ok(())
    });
}

#[test]
fn a_large_source_is_read_only_to_be_compiled() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("large.mlir");
        let text = format!("{SHIFT}\n// {}", "x".repeat(17 << 20));
        let compiler = Compiler::new().cache_folder(folder.path());
        let compile = |source: &Source| -> Result<Compiled> {
            compiler.compile(Language::Mlir, source, "cpu")
        };
        fs::write(&path, format!("\u{feff}{text}")).unwrap();
        let source = Source::from_file(&path)?;
        assert!(!compile(&source)?.was_cached());

        fs::write(&path, text.replace("addf", "subf")).unwrap();
        assert!(compile(&source)?.was_cached() && compile(&text.into())?.was_cached());
        let error = compile(&source.option("--iree-opt-level=O1")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_says(Err::<(), _>(error), &["large.mlir", "written to"]);
        Ok(())
    });
}
