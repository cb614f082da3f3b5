// Functions with static shapes.

func.func private @product(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %c = linalg.matmul ins(%a, %b : tensor<16x16xf32>, tensor<16x16xf32>)
                     outs(%zero : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %c : tensor<16x16xf32>
}

// Three dispatches, with two transient buffers between them.
func.func @chain(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %ab = call @product(%a, %b) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %aba = call @product(%ab, %a) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %c = call @product(%aba, %ab) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %c : tensor<16x16xf32>
}

// Left to itself, IREE would add to %c where it is.
func.func @gemm(%a: tensor<16x16xf32>, %c: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %d = linalg.matmul ins(%a, %a : tensor<16x16xf32>, tensor<16x16xf32>)
                     outs(%c : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %d : tensor<16x16xf32>
}

func.func @accumulate(%a: tensor<16x16xf32>, %c: tensor<16x16xf32> {iree.abi.output = 0 : index})
    -> tensor<16x16xf32> {
  %d = linalg.matmul ins(%a, %a : tensor<16x16xf32>, tensor<16x16xf32>)
                     outs(%c : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %d : tensor<16x16xf32>
}

// Left to itself, IREE would overwrite %b while it reads it.
func.func @multiply_into(%a: tensor<16x16xf32>, %b: tensor<16x16xf32> {iree.abi.output = 0 : index})
    -> tensor<16x16xf32> {
  %c = call @product(%a, %b) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %c : tensor<16x16xf32>
}

func.func @swap(%a: tensor<16x16xf32> {iree.abi.output = 0 : index},
                %b: tensor<16x16xf32> {iree.abi.output = 1 : index})
    -> (tensor<16x16xf32>, tensor<16x16xf32>) {
  return %b, %a : tensor<16x16xf32>, tensor<16x16xf32>
}

// Scalars of two widths, two results, and storage named the way IREE's users name it.
func.func @scale_and_shift(%scale: f32, %x: tensor<1001xf32>, %shift: f64,
                           %storage: !hal.buffer {iree.abi.output = 1 : index})
    -> (tensor<1001xf32>, tensor<1001xf32>) {
  %empty = tensor.empty() : tensor<1001xf32>
  %scaled = linalg.map ins(%x : tensor<1001xf32>) outs(%empty : tensor<1001xf32>) (%v: f32, %_: f32) {
    %r = arith.mulf %v, %scale : f32
    linalg.yield %r : f32
  }
  %shifted = linalg.map ins(%x : tensor<1001xf32>) outs(%empty : tensor<1001xf32>) (%v: f32, %_: f32) {
    %wide = arith.extf %v : f32 to f64
    %sum = arith.addf %wide, %shift : f64
    %r = arith.truncf %sum : f64 to f32
    linalg.yield %r : f32
  }
  return %scaled, %shifted : tensor<1001xf32>, tensor<1001xf32>
}

// A fill and a copy to an offset, with no dispatch.
func.func @pad(%x: tensor<8xf32>) -> tensor<5000xf32> {
  %fill = arith.constant 1.5 : f32
  %padded = tensor.pad %x low[3] high[4989] {
  ^bb0(%i: index):
    tensor.yield %fill : f32
  } : tensor<8xf32> to tensor<5000xf32>
  return %padded : tensor<5000xf32>
}

func.func @convolve(%image: tensor<16x16xf32>, %filter: tensor<3x3xf32>) -> tensor<14x14xf32> {
  %zero = arith.constant dense<0.0> : tensor<14x14xf32>
  %c = linalg.conv_2d ins(%image, %filter : tensor<16x16xf32>, tensor<3x3xf32>)
                      outs(%zero : tensor<14x14xf32>) -> tensor<14x14xf32>
  return %c : tensor<14x14xf32>
}

// A constant too large for IREE to put inside the kernel.
func.func @add_table(%x: tensor<72xf32>) -> tensor<72xf32> {
  %table = arith.constant dense<[
    0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0,
    12.0, 13.0, 14.0, 15.0, 16.0, 17.0, 18.0, 19.0, 20.0, 21.0, 22.0, 23.0,
    24.0, 25.0, 26.0, 27.0, 28.0, 29.0, 30.0, 31.0, 32.0, 33.0, 34.0, 35.0,
    36.0, 37.0, 38.0, 39.0, 40.0, 41.0, 42.0, 43.0, 44.0, 45.0, 46.0, 47.0,
    48.0, 49.0, 50.0, 51.0, 52.0, 53.0, 54.0, 55.0, 56.0, 57.0, 58.0, 59.0,
    60.0, 61.0, 62.0, 63.0, 64.0, 65.0, 66.0, 67.0, 68.0, 69.0, 70.0, 71.0
  ]> : tensor<72xf32>
  %sum = arith.addf %x, %table : tensor<72xf32>
  return %sum : tensor<72xf32>
}
