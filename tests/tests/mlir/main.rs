//! MLIR kernels through the public API, with the real compiler.

mod arguments;
mod compiled;
mod compiling;
mod cpu;
mod cpu_options;
mod gpu;
mod guards;
mod results;
mod weights;

use std::path::{Path, PathBuf};
use std::{env, fs};

use taskweft::compile::Compiler;
use taskweft::{Context, Result};
use taskweft_places::testing::or_skip;

/// `y = scale * x`.
const SCALE: &str = "func.func @scale(%x: tensor<2x3xf32>, %scale: f32) -> tensor<2x3xf32> {
  %empty = tensor.empty() : tensor<2x3xf32>
  %all = linalg.fill ins(%scale : f32) outs(%empty : tensor<2x3xf32>) -> tensor<2x3xf32>
  %y = arith.mulf %x, %all : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}";

/// `None` after a skip.
fn iree_compile() -> Option<PathBuf> {
    let path = env::var_os("TASKWEFT_IREE_COMPILE");
    or_skip(path.ok_or("TASKWEFT_IREE_COMPILE names no compiler")).map(PathBuf::from)
}

fn uncached(compiler: Compiler) -> Result<Context> {
    Context::builder()
        .workers(1)
        .compiler(compiler.without_cache())
        .build()
}

/// Writes a `.safetensors` file whose one parameter, `w`, starts at a multiple of 64 bytes.
fn write_tensor(path: &Path, dtype: &str, shape: &[usize], bytes: &[u8]) {
    let end = bytes.len();
    let header =
        format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[0,{end}]}}}}"#);
    let header = format!("{header:120}");
    fs::write(
        path,
        [&120u64.to_le_bytes(), header.as_bytes(), bytes].concat(),
    )
    .unwrap();
}

fn write_weight(path: &Path, values: &[f32]) {
    let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    write_tensor(path, "F32", &[values.len()], &bytes);
}

/// It is an error whose text has all these parts.
#[track_caller]
fn assert_says<T>(outcome: Result<T>, parts: &[&str]) {
    let error = outcome.err().expect("it fails").to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}
