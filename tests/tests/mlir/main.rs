//! MLIR kernels through the public API, with the real compiler.

mod arguments;
mod compiling;
mod cpu;
mod cpu_options;
mod gpu;
mod guards;

use std::env;
use std::path::PathBuf;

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
