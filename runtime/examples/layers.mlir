// The kernels of `mlir.rs`.

func.func @matmul(%a: tensor<16x32xf32>, %b: tensor<32x24xf32>) -> tensor<16x24xf32> {
  %zero = arith.constant dense<0.0> : tensor<16x24xf32>
  %product = linalg.matmul ins(%a, %b : tensor<16x32xf32>, tensor<32x24xf32>)
                           outs(%zero : tensor<16x24xf32>) -> tensor<16x24xf32>
  return %product : tensor<16x24xf32>
}

func.func @convolve(%image: tensor<16x24xf32>, %window: tensor<3x3xf32>) -> tensor<14x22xf32> {
  %zero = arith.constant dense<0.0> : tensor<14x22xf32>
  %result = linalg.conv_2d ins(%image, %window : tensor<16x24xf32>, tensor<3x3xf32>)
                           outs(%zero : tensor<14x22xf32>) -> tensor<14x22xf32>
  return %result : tensor<14x22xf32>
}

// The result replaces the argument.
func.func @relu(%x: tensor<14x22xf32> {iree.abi.output = 0 : index}) -> tensor<14x22xf32> {
  %zero = arith.constant dense<0.0> : tensor<14x22xf32>
  %y = arith.maximumf %x, %zero : tensor<14x22xf32>
  return %y : tensor<14x22xf32>
}

// The Fibonacci step (a, b) -> (b, a + b) from (x, x), on any shape, any number of times.
func.func @grow(%x: tensor<?x?xf32>, %steps: index) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pair:2 = scf.for %i = %c0 to %steps step %c1 iter_args(%a = %x, %b = %x)
      -> (tensor<?x?xf32>, tensor<?x?xf32>) {
    %sum = arith.addf %a, %b : tensor<?x?xf32>
    scf.yield %b, %sum : tensor<?x?xf32>, tensor<?x?xf32>
  }
  return %pair#1 : tensor<?x?xf32>
}
