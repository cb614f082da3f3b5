// Functions with dynamic shapes, or that need the host between dispatches.

func.func @double_repeatedly(%x: tensor<?xf32>, %times: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %times step %c1 iter_args(%v = %x) -> tensor<?xf32> {
    %twice = arith.addf %v, %v : tensor<?xf32>
    scf.yield %twice : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

func.func @double_in_place(%x: tensor<?xf32> {iree.abi.output = 0 : index}, %times: index)
    -> tensor<?xf32> {
  %y = call @double_repeatedly(%x, %times) : (tensor<?xf32>, index) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @gemm(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>,
                %c: tensor<?x?xf32> {iree.abi.output = 0 : index}) -> tensor<?x?xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>)
                     outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %d : tensor<?x?xf32>
}

func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %a, %b : tensor<?xf32>
  return %sum : tensor<?xf32>
}

func.func @widen(%x: tensor<?xf32>) -> tensor<?xf64> {
  %wide = arith.extf %x : tensor<?xf32> to tensor<?xf64>
  return %wide : tensor<?xf64>
}

#all = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>

func.func @dot(%a: tensor<?xf32>, %b: tensor<?xf32>) -> f32 {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.generic {indexing_maps = [#all, #all, #none], iterator_types = ["reduction"]}
      ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%zero : tensor<f32>) {
  ^bb0(%x: f32, %y: f32, %total: f32):
    %product = arith.mulf %x, %y : f32
    %next = arith.addf %total, %product : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  %value = tensor.extract %sum[] : tensor<f32>
  return %value : f32
}

func.func @smooth(%x: tensor<?xf32>, %window: tensor<3xf32>,
                  %y: tensor<?xf32> {iree.abi.output = 0 : index}) -> tensor<?xf32> {
  %z = linalg.conv_1d ins(%x, %window : tensor<?xf32>, tensor<3xf32>)
                      outs(%y : tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}

func.func @square_if(%x: tensor<4xf32>, %condition: i1) -> tensor<4xf32> {
  %y = scf.if %condition -> tensor<4xf32> {
    %square = arith.mulf %x, %x : tensor<4xf32>
    scf.yield %square : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

func.func @"odd name"(%x: tensor<3xui8> {iree.abi.output = 0 : index}, %y: tensor<3xui8>)
    -> (tensor<3xui8>, tensor<3xui8>) {
  return %y, %x : tensor<3xui8>, tensor<3xui8>
}

func.func @untyped(%x: !hal.buffer) -> !hal.buffer {
  return %x : !hal.buffer
}
