func.func @square(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// IREE moves the constant expression into a global.
func.func @hoisted(%x: tensor<3xf32>) -> tensor<3xf32> {
  %squares = arith.constant dense<[1.0, 4.0, 9.0, 25.0, 36.0]> : tensor<5xf32>
  %middle = tensor.extract_slice %squares[1] [3] [1] : tensor<5xf32> to tensor<3xf32>
  %roots = math.sqrt %middle : tensor<3xf32>
  %y = arith.addf %x, %roots : tensor<3xf32>
  return %y : tensor<3xf32>
}

// One MiB of 0, 1, 2 and so on.
util.global private @steps : tensor<262144xf32>
util.initializer {
  %empty = tensor.empty() : tensor<262144xf32>
  %steps = linalg.map outs(%empty : tensor<262144xf32>) (%_: f32) {
    %at = linalg.index 0 : index
    %whole = arith.index_cast %at : index to i32
    %step = arith.uitofp %whole : i32 to f32
    linalg.yield %step : f32
  }
  util.global.store %steps, @steps : tensor<262144xf32>
  util.return
}

func.func @ramp(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %steps = util.global.load @steps : tensor<262144xf32>
  %some = tensor.extract_slice %steps[0] [%n] [1] : tensor<262144xf32> to tensor<?xf32>
  %y = arith.addf %x, %some : tensor<?xf32>
  return %y : tensor<?xf32>
}

// As many elements as the first says.
func.func @prefix(%x: tensor<4xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %x[%c0] : tensor<4xf32>
  %whole = arith.fptosi %first : f32 to i32
  %n = arith.index_cast %whole : i32 to index
  %y = tensor.extract_slice %x[0] [%n] [1] : tensor<4xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// Multiplies by the number of its calls.
util.global private mutable @tallied = 0.0 : f32

func.func @tally(%x: tensor<?xf32>) -> tensor<?xf32> {
  %one = arith.constant 1.0 : f32
  %before = util.global.load @tallied : f32
  %calls = arith.addf %before, %one : f32
  util.global.store %calls, @tallied : f32
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%own: f32, %_: f32) {
    %product = arith.mulf %own, %calls : f32
    linalg.yield %product : f32
  }
  return %y : tensor<?xf32>
}

// Gives all that it has been given so far, behind a 7.
util.global private mutable @history : tensor<?xf32>
util.initializer {
  %seven = arith.constant dense<7.0> : tensor<1xf32>
  %first = tensor.cast %seven : tensor<1xf32> to tensor<?xf32>
  util.global.store %first, @history : tensor<?xf32>
  util.return
}

func.func @append(%x: tensor<?xf32>) -> tensor<?xf32> {
  %before = util.global.load @history : tensor<?xf32>
  %all = tensor.concat dim(0) %before, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  util.global.store %all, @history : tensor<?xf32>
  return %all : tensor<?xf32>
}

// Its kernel is named after it, as far as PTX allows.
util.func private @"nég.1"(%x: tensor<?xf32>) -> tensor<?xf32> attributes {inlining_policy = #util.inline.never} {
  %y = arith.negf %x : tensor<?xf32>
  util.return %y : tensor<?xf32>
}

func.func @oddly_named(%x: tensor<?xf32>) -> tensor<?xf32> {
  %minus = util.call @"nég.1"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %y = arith.mulf %minus, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// Its kernel loads four elements at once.
func.func @sorted(%x: tensor<3xf32>) -> tensor<3xf32> {
  %empty = tensor.empty() : tensor<3xf32>
  %y = iree_linalg_ext.sort dimension(0) ins(%x : tensor<3xf32>) outs(%empty : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32):
    %is_less = arith.cmpf olt, %a, %b : f32
    iree_linalg_ext.yield %is_less : i1
  } -> tensor<3xf32>
  return %y : tensor<3xf32>
}
