// Functions with weights, globals and constants.

util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<40xf32>
util.global private @unscoped = #flow.parameter.named<"bias"> : tensor<4xf32>
util.global private @count = 3 : index
util.global private @roots : tensor<40xf32>

// It reads a parameter, a global of the module's and, on the host, what it has computed.
util.initializer {
  %w = util.global.load @w : tensor<40xf32>
  %at = util.global.load @count : index
  %roots = math.sqrt %w : tensor<40xf32>
  %one = tensor.extract %roots[%at] : tensor<40xf32>
  %c0 = arith.constant 0 : index
  %changed = tensor.insert %one into %roots[%c0] : tensor<40xf32>
  util.global.store %changed, @roots : tensor<40xf32>
  util.return
}

func.func @weighted(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<40xf32>
  %bias = util.global.load @unscoped : tensor<4xf32>
  %some = tensor.extract_slice %w[3] [4] [1] : tensor<40xf32> to tensor<4xf32>
  %product = arith.mulf %x, %some : tensor<4xf32>
  %y = arith.addf %product, %bias : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @initialised(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %roots = util.global.load @roots : tensor<40xf32>
  %some = tensor.extract_slice %roots[0] [%n] [1] : tensor<40xf32> to tensor<?xf32>
  %y = arith.addf %x, %some : tensor<?xf32>
  return %y : tensor<?xf32>
}

// Each kind of constant that IREE prints in its own way.
func.func @constants() -> (tensor<3xf16>, tensor<2xbf16>, tensor<2x2xi64>, tensor<2xcomplex<f32>>,
                           tensor<3xf64>, tensor<4xi8>, tensor<2xf8E4M3FN>, tensor<4xi8>) {
  %half = arith.constant dense<[0.1, -65504.0, 0x7C00]> : tensor<3xf16>
  %brain = arith.constant dense<[3.14, -1.0e-30]> : tensor<2xbf16>
  %wide = arith.constant dense<[[-1, 2], [3, 9000000000]]> : tensor<2x2xi64>
  %complex = arith.constant dense<[(1.0, -2.0), (0.3, 4.0)]> : tensor<2xcomplex<f32>>
  %double = arith.constant dense<[0.1, 1.0e300, -0.0]> : tensor<3xf64>
  %resource = arith.constant dense_resource<"four bytes"> : tensor<4xi8>
  %small = arith.constant dense<[0.5, -448.0]> : tensor<2xf8E4M3FN>
  %nibbles = arith.constant dense<[1, -2, 3, -8]> : tensor<4xi4>
  %kept = util.optimization_barrier %nibbles : tensor<4xi4>
  %bytes = arith.extsi %kept : tensor<4xi4> to tensor<4xi8>
  return %half, %brain, %wide, %complex, %double, %resource, %small, %bytes
      : tensor<3xf16>, tensor<2xbf16>, tensor<2x2xi64>, tensor<2xcomplex<f32>>,
        tensor<3xf64>, tensor<4xi8>, tensor<2xf8E4M3FN>, tensor<4xi8>
}

// Halves its argument until the first element is under one, which the host must read each time.
func.func @halve(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %half = arith.constant 0.5 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %halves = linalg.fill ins(%half : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %y = scf.while (%v = %x) : (tensor<?xf32>) -> tensor<?xf32> {
    %first = tensor.extract %v[%c0] : tensor<?xf32>
    %again = arith.cmpf oge, %first, %one : f32
    scf.condition(%again) %v : tensor<?xf32>
  } do {
  ^bb0(%v: tensor<?xf32>):
    %next = arith.mulf %v, %halves : tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

func.func @choose(%x: tensor<4xf32>, %which: index) -> tensor<4xf32> {
  %factor = scf.index_switch %which -> f32
  case 1 {
    %minus = arith.constant -1.0 : f32
    scf.yield %minus : f32
  }
  case 3 {
    %whole = arith.index_cast %which : index to i32
    %three = arith.sitofp %whole : i32 to f32
    scf.yield %three : f32
  }
  default {
    %half = arith.constant 0.5 : f32
    scf.yield %half : f32
  }
  %empty = tensor.empty() : tensor<4xf32>
  %factors = linalg.fill ins(%factor : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %y = arith.mulf %x, %factors : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @look_up(%ids: tensor<?xi64>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %ids, %c0 : tensor<?xi64>
  %table = util.global.load @w : tensor<40xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %rows = linalg.map ins(%ids : tensor<?xi64>) outs(%empty : tensor<?xf32>) (%id: i64, %_: f32) {
    %at = arith.index_cast %id : i64 to index
    %found = tensor.extract %table[%at] : tensor<40xf32>
    linalg.yield %found : f32
  }
  return %rows : tensor<?xf32>
}

// Keeps a total, in place, the last argument, and a count of its calls.
util.global private mutable @total = dense<[1.0, 2.0]> : tensor<2xf32>
util.global private mutable @last = dense<0.0> : tensor<2xf32>
util.global private mutable @calls = 10 : i64

func.func @remember(%x: tensor<2xf32>) -> (tensor<2xf32>, i64) {
  %total = util.global.load @total : tensor<2xf32>
  %last = util.global.load @last : tensor<2xf32>
  %sum = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]
  } ins(%last : tensor<2xf32>) outs(%total : tensor<2xf32>) {
  ^bb0(%added: f32, %old: f32):
    %new = arith.addf %old, %added : f32
    linalg.yield %new : f32
  } -> tensor<2xf32>
  util.global.store %sum, @total : tensor<2xf32>
  util.global.store %x, @last : tensor<2xf32>
  %calls = util.global.load @calls : i64
  %one = arith.constant 1 : i64
  %more = arith.addi %calls, %one : i64
  util.global.store %more, @calls : i64
  return %sum, %more : tensor<2xf32>, i64
}

{-# dialect_resources: { builtin: { "four bytes": "0x0400000009F80706" } } #-}
