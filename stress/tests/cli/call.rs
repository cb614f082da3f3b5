use std::path::Path;
use std::process::Command;
use std::{env, fs};

use taskweft_places::testing::or_skip;

use crate::{assert_refused, finish, report, weft};

/// It changes `sum`, and returns nothing for it.
const STEP: &str = r#"
func.func @step(%sum: !torch.tensor<[2],f32>, %ids: !torch.vtensor<[?],si64>, %table: !torch.vtensor<[3,2],f32>) -> !torch.vtensor<[?,2],f32> {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %sum : !torch.vtensor<[2],f32>
  %new = torch.aten.add.Tensor %old, %old, %one : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[2],f32>
  torch.overwrite.tensor.contents %new overwrites %sum : !torch.vtensor<[2],f32>, !torch.tensor<[2],f32>
  %rows = torch.aten.index_select %table, %zero, %ids : !torch.vtensor<[3,2],f32>, !torch.int, !torch.vtensor<[?],si64> -> !torch.vtensor<[?,2],f32>
  return %rows : !torch.vtensor<[?,2],f32>
}"#;

const TYPES: &str = "
func.func @other() { return }
func.func @swap(%n: i16, %a: tensor<2xbf16>, %b: tensor<1xcomplex<f32>>, %c: tensor<2xi1>)
    -> (tensor<2xi1>, tensor<1xcomplex<f32>>, tensor<2xbf16>, i16) {
  return %c, %b, %a, %n : tensor<2xi1>, tensor<1xcomplex<f32>>, tensor<2xbf16>, i16
}";

/// A file whose header is as `weft` writes one.
fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text = format!("{{'descr': '<{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let text = format!("{text:117}\n");
    [b"\x93NUMPY\x01\0\x76\0", text.as_bytes(), data].concat()
}

fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("f4", shape, bytemuck::cast_slice(values))
}

/// `None` after a skip.
fn folder_with(files: &[(&str, Vec<u8>)]) -> Option<tempfile::TempDir> {
    or_skip(env::var("TASKWEFT_IREE_COMPILE"))?;
    let folder = tempfile::TempDir::with_prefix(r"my данные\new").unwrap();
    (files.iter()).for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    Some(folder)
}

fn weft_in(folder: impl AsRef<Path>, words: &str) -> Command {
    let mut command = weft(words);
    command
        .current_dir(&folder)
        .env("TASKWEFT_CACHE", folder.as_ref());
    command
}

#[test]
fn a_compiled_file_runs_with_no_compiler_and_repeats_change_no_output() {
    let ids = |values: &[i64]| npy("i8", "2,", bytemuck::cast_slice(values));
    let Some(folder) = folder_with(&[
        ("step.mlir", STEP.into()),
        ("sum", floats("2,", &[1.0, 2.0])),
        ("ids", ids(&[2, 0])),
        ("wild", ids(&[0, 1 << 40])),
        ("table", floats("3,2,", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])),
    ]) else {
        return;
    };
    let compiled = report(&mut weft_in(
        &folder,
        "compile step.mlir --output step.weft",
    ));
    let signature = compiled["signatures"][0].as_str().unwrap();
    assert!(
        signature.starts_with("step(mut sum: f32[2], "),
        "{signature}"
    );
    assert_refused(
        &mut weft_in(&folder, "compile step.mlir -o ./step.mlir"),
        "would replace",
    );

    let call = |words: &str| {
        let mut command = weft(&format!("call step.weft {words}"));
        command.current_dir(&folder).env_clear();
        command
    };
    let timed = report(&mut call(
        "sum ids table --output rows --output new --repeat 3",
    ));
    for figure in ["seconds", "cpu_seconds", "peak_rss_kb"] {
        assert!(timed[figure].as_f64().unwrap() > 0.0, "{timed}");
    }
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    assert_eq!(read("rows"), floats("2,2,", &[5.0, 6.0, 1.0, 2.0]));
    assert_eq!(read("new"), floats("2,", &[2.0, 4.0]));

    finish(&mut call("sum wild table --output none"), 1);
    assert!(!folder.path().join("none").exists());
    for (words, cause) in [
        ("sum ids", "takes 3 inputs, not 2"),
        ("sum sum table", "sum: it holds float32[2], but argument 1"),
        ("table ids table", "table: it holds float32[3, 2]"),
        ("sum step.mlir table", "not an .npy file"),
        (
            "sum ids table --output a --output b --output c",
            "2 outputs",
        ),
        ("sum /dev/zero table", "not an .npy file"),
        ("sum ids table --output a --output ./a", "two outputs name"),
        ("sum ids table --entry leap", "step"),
        (
            "sum ids table --parameters model=sum",
            "sum: cannot read its",
        ),
        ("sum ids table --option -O2", "compiled already"),
    ] {
        assert_refused(&mut call(words), cause);
    }
}

#[test]
fn strict_refuses_what_is_not_guarded_also_once_it_is_compiled() {
    let external = "func.func private @other.count() -> i32
        func.func @ask() -> i32 {
          %n = call @other.count() : () -> i32
          return %n : i32
        }";
    let Some(folder) = folder_with(&[("ask.mlir", external.into())]) else {
        return;
    };
    let (_, warnings) = finish(&mut weft_in(&folder, "compile ask.mlir -o ask.weft"), 0);
    assert!(warnings.contains("not guarded: util.call"), "{warnings}");
    for words in ["compile ask.mlir --strict", "call ask.weft --strict"] {
        assert_refused(&mut weft_in(&folder, words), "the source is strict");
    }
}

#[test]
fn scalars_and_the_rarer_types_pass_through() {
    let inputs = [
        ("n", npy("i2", "", &(-7i16).to_le_bytes())),
        ("a", npy("V2", "2,", &[0x80, 0x3f, 0, 0xc0])),
        ("b", npy("c8", "1,", bytemuck::cast_slice(&[1f32, -2.0]))),
        ("c", npy("b1", "2,", &[1, 0])),
        ("types.mlir", TYPES.into()),
    ];
    let Some(folder) = folder_with(&inputs) else {
        return;
    };
    assert_refused(&mut weft_in(&folder, "call types.mlir n a b c"), "--entry");
    let outputs = "--output c2 --output b2 --output a2 --output n2";
    report(&mut weft_in(
        &folder,
        &format!("call types.mlir --entry swap n a b c {outputs}"),
    ));
    for (name, bytes) in &inputs[..4] {
        assert_eq!(
            fs::read(folder.path().join(format!("{name}2"))).unwrap(),
            *bytes
        );
    }
}
