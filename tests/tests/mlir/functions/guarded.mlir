// One function for each way in which an index or an extent can leave a buffer.

!table = tensor<4x2xi64>
!two = tensor<2xi64>
!any = tensor<?xi64>
#all = affine_map<(i) -> (i)>

func.func private @lookup(%values: !any, %ids: !two) -> !two {
  %empty = tensor.empty() : !two
  %found = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%ids : !two) outs(%empty : !two) {
  ^bb0(%id: i64, %unused: i64):
    %index = arith.index_cast %id : i64 to index
    %value = tensor.extract %values[%index] : !any
    linalg.yield %value : i64
  } -> !two
  return %found : !two
}

func.func @gather(%values: !any, %ids: !two) -> !two {
  %found = call @lookup(%values, %ids) : (!any, !two) -> !two
  return %found : !two
}

// Follows each id as often as the scalar says, in a loop of the host.
func.func @chase(%values: !any, %ids: !two, %times: index) -> !two {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %times step %c1 iter_args(%now = %ids) -> !two {
    %next = func.call @lookup(%values, %now) : (!any, !two) -> !two
    scf.yield %next : !two
  }
  return %last : !two
}

func.func @branch(%values: !any, %ids: !two, %choice: index) -> !two {
  %c0 = arith.constant 0 : index
  %skips = arith.cmpi eq, %choice, %c0 : index
  cf.cond_br %skips, ^end(%ids : !two), ^look
^look:
  %found = call @lookup(%values, %ids) : (!any, !two) -> !two
  cf.br ^end(%found : !two)
^end(%result: !two):
  return %result : !two
}

// A negative id gives zero, and is never looked up.
func.func @unless_negative(%values: !any, %ids: !two) -> !two {
  %zero = arith.constant 0 : i64
  %found = tensor.generate {
  ^bb0(%i: index):
    %id = tensor.extract %ids[%i] : !two
    %is_used = arith.cmpi sge, %id, %zero : i64
    %value = scf.if %is_used -> i64 {
      %index = arith.index_cast %id : i64 to index
      %own = tensor.extract %values[%index] : !any
      scf.yield %own : i64
    } else {
      scf.yield %zero : i64
    }
    tensor.yield %value : i64
  } : !two
  return %found : !two
}

// No index comes from data, but the loop may be longer than the tensor.
func.func @shifted(%values: !any) -> !two {
  %c1 = arith.constant 1 : index
  %found = tensor.generate {
  ^bb0(%i: index):
    %next = arith.addi %i, %c1 : index
    %value = tensor.extract %values[%next] : !any
    tensor.yield %value : i64
  } : !two
  return %found : !two
}

func.func @rows(%table: !table, %ids: !two) -> tensor<2x2xi64> {
  %empty = tensor.empty() : tensor<2x2xi64>
  %rows = iree_linalg_ext.gather dimension_map = [0] ins(%table, %ids : !table, !two)
      outs(%empty : tensor<2x2xi64>) -> tensor<2x2xi64>
  return %rows : tensor<2x2xi64>
}

func.func @scatter(%table: !table, %at: tensor<1x2xi64>) -> !table {
  %update = arith.constant dense<0> : tensor<1xi64>
  %new = iree_linalg_ext.scatter dimension_map = [0, 1] unique_indices(true)
      ins(%update, %at : tensor<1xi64>, tensor<1x2xi64>) outs(%table : !table) {
  ^bb0(%given: i64, %old: i64):
    iree_linalg_ext.yield %given : i64
  } -> !table
  return %new : !table
}

func.func @insert(%values: !two, %at: index) -> !two {
  %zero = arith.constant 0 : i64
  %new = tensor.insert %zero into %values[%at] : !two
  return %new : !two
}

func.func @window(%values: !any, %start: tensor<1xi64>) -> !two {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %start[%c0] : tensor<1xi64>
  %offset = arith.index_cast %first : i64 to index
  %window = tensor.extract_slice %values[%offset] [2] [1] : !any to !two
  return %window : !two
}

func.func @strided(%values: !any, %stride: index) -> !two {
  %window = tensor.extract_slice %values[1] [2] [%stride] : !any to !two
  return %window : !two
}

func.func @paste(%values: tensor<4xi64>, %part: !any, %offset: index) -> tensor<4xi64> {
  %c0 = arith.constant 0 : index
  %size = tensor.dim %part, %c0 : !any
  %new = tensor.insert_slice %part into %values[%offset] [%size] [1] : !any into tensor<4xi64>
  return %new : tensor<4xi64>
}

func.func @prefix(%values: tensor<4xi64>, %count: tensor<1xi64>) -> !any {
  %c0 = arith.constant 0 : index
  %given = tensor.extract %count[%c0] : tensor<1xi64>
  %size = arith.index_cast %given : i64 to index
  %prefix = tensor.extract_slice %values[0] [%size] [1] : tensor<4xi64> to !any
  return %prefix : !any
}

func.func @cast(%values: !any) -> !two {
  %two = tensor.cast %values : !any to !two
  return %two : !two
}

func.func @pairs(%values: !any, %count: index) -> tensor<?x2xi64> {
  %pairs = tensor.expand_shape %values [[0, 1]] output_shape [%count, 2] : !any into tensor<?x2xi64>
  return %pairs : tensor<?x2xi64>
}

func.func @stack(%a: tensor<1x?xi64>, %b: tensor<1x?xi64>) -> tensor<2x?xi64> {
  %both = tensor.concat dim(0) %a, %b : (tensor<1x?xi64>, tensor<1x?xi64>) -> tensor<2x?xi64>
  return %both : tensor<2x?xi64>
}

func.func @ones(%count: index) -> !any {
  %one = arith.constant 1 : i64
  %empty = tensor.empty(%count) : !any
  %ones = linalg.fill ins(%one : i64) outs(%empty : !any) -> !any
  return %ones : !any
}

func.func @assume(%values: !any, %at: index) -> i64 {
  %small = util.assume.int %at<umin = 0, umax = 1> : index
  %value = tensor.extract %values[%small] : !any
  return %value : i64
}

func.func @divide(%a: !two, %b: !two) -> !two {
  %quotient = arith.divsi %a, %b : !two
  return %quotient : !two
}

// Looks up twice in a `while` loop, but only in one case of each of two switches.
func.func @switch(%values: !any, %ids: !two, %outer: index, %inner: index) -> !two {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %flag = arith.index_cast %outer : index to i32
  cf.switch %flag : i32, [default: ^end(%ids : !two), 1: ^look, 2: ^end(%ids : !two)]
^look:
  %chosen = scf.index_switch %inner -> !two
  case 1 {
    %last:2 = scf.while (%i = %c0, %now = %ids) : (index, !two) -> (index, !two) {
      %goes_on = arith.cmpi sle, %i, %inner : index
      scf.condition(%goes_on) %i, %now : index, !two
    } do {
    ^bb0(%i: index, %now: !two):
      %next = func.call @lookup(%values, %now) : (!any, !two) -> !two
      %after = arith.addi %i, %c1 : index
      scf.yield %after, %next : index, !two
    }
    scf.yield %last#1 : !two
  }
  default {
    scf.yield %ids : !two
  }
  cf.br ^end(%chosen : !two)
^end(%result: !two):
  return %result : !two
}

// The extent comes from data, so its check stands between two dispatches. The second must not start.
func.func @late(%values: tensor<4xi64>, %count: tensor<1xi64>) -> i64 {
  %doubled = arith.addi %values, %values : tensor<4xi64>
  %prefix = call @prefix(%doubled, %count) : (tensor<4xi64>, tensor<1xi64>) -> !any
  %zero = arith.constant dense<0> : tensor<i64>
  %sum = linalg.reduce { arith.addi } ins(%prefix : !any) outs(%zero : tensor<i64>) dimensions = [0]
  %value = tensor.extract %sum[] : tensor<i64>
  return %value : i64
}

util.global private mutable @calls = dense<0> : tensor<1xi64>

// Asking for the size of its result is no call.
func.func @count(%values: tensor<4xi64>) -> !any {
  %before = util.global.load @calls : tensor<1xi64>
  %one = arith.constant dense<1> : tensor<1xi64>
  %now = arith.addi %before, %one : tensor<1xi64>
  util.global.store %now, @calls : tensor<1xi64>
  %prefix = call @prefix(%values, %now) : (tensor<4xi64>, tensor<1xi64>) -> !any
  return %prefix : !any
}

func.func @sort(%keys: !any, %into: !any) -> !any {
  %sorted = iree_linalg_ext.sort dimension(0) ins(%keys : !any) outs(%into : !any) {
  ^bb0(%a: i64, %b: i64):
    %is_ordered = arith.cmpi sle, %a, %b : i64
    iree_linalg_ext.yield %is_ordered : i1
  } -> !any
  return %sorted : !any
}

func.func @pool(%values: tensor<1x?x1xi64>) -> tensor<1x2x1xi64> {
  %window = tensor.empty() : !two
  %zeros = arith.constant dense<0> : tensor<1x2x1xi64>
  %sums = linalg.pooling_nwc_sum {strides = dense<2> : tensor<1xi64>, dilations = dense<1> : tensor<1xi64>}
      ins(%values, %window : tensor<1x?x1xi64>, !two) outs(%zeros : tensor<1x2x1xi64>) -> tensor<1x2x1xi64>
  return %sums : tensor<1x2x1xi64>
}

// Only the corners where i = j are in bounds.
func.func @skewed(%values: tensor<1xi64>) -> tensor<2x2xi64> {
  %empty = tensor.empty() : tensor<2x2xi64>
  %found = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%values : tensor<1xi64>) outs(%empty : tensor<2x2xi64>) {
  ^bb0(%value: i64, %unused: i64):
    linalg.yield %value : i64
  } -> tensor<2x2xi64>
  return %found : tensor<2x2xi64>
}

// Each index seems to be below 4, if the kernel's promises are believed.
func.func @promise(%values: tensor<4xi64>, %ids: !two) -> !two {
  %c3 = arith.constant 3 : index
  %found = tensor.generate {
  ^bb0(%i: index):
    %id = tensor.extract %ids[%i] : !two
    %index = arith.index_cast %id : i64 to index
    %assumed = util.assume.int %index<umin = 0, umax = 3> : index
    %mirrored = arith.subi %c3, %index overflow<nuw> : index
    %a = tensor.extract %values[%assumed] : tensor<4xi64>
    %b = tensor.extract %values[%mirrored] : tensor<4xi64>
    %sum = arith.addi %a, %b : i64
    tensor.yield %sum : i64
  } : !two
  return %found : !two
}

func.func @either(%a: !any, %b: !any, %choice: index) -> !any {
  %is_first = arith.index_cast %choice : index to i1
  %chosen = scf.if %is_first -> !any {
    scf.yield %a : !any
  } else {
    scf.yield %b : !any
  }
  return %chosen : !any
}

func.func @either_block(%a: !any, %b: !any, %choice: index) -> !any {
  %is_first = arith.index_cast %choice : index to i1
  cf.cond_br %is_first, ^first, ^second
^first:
  cf.br ^end(%a : !any)
^second:
  cf.br ^end(%b : !any)
^end(%chosen: !any):
  return %chosen : !any
}

func.func @either_edge(%a: !any, %b: !any, %choice: index) -> !any {
  %is_first = arith.index_cast %choice : index to i1
  cf.cond_br %is_first, ^end(%a : !any), ^end(%b : !any)
^end(%chosen: !any):
  return %chosen : !any
}
