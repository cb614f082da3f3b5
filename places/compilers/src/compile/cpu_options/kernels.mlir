// A transform spec that gives IREE faster kernels for `f32` matrix products and softmax on x86 processors.
// The compile fills in the number of lanes: those of two vector registers.

!lanes = vector<$LANESxf32>
!tile = vector<6x$LANESxf32>
!panels = tensor<?x?x?x$LANESxf32>
!matrix_in = !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x?xf32>>
!matrix_out = !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?x?xf32>>
!batch_in = !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x?x?xf32>>
!batch_out = !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?x?x?xf32>>
!panels_in = !iree_tensor_ext.dispatch.tensor<readonly:!panels>
!op = !transform.any_op
!value = !transform.any_value

module attributes {transform.with_named_sequence} {
  // IREE reduces one lane at a time, and takes each exponential twice. This keeps a maximum and a sum in each lane.
  util.func private @taskweft.softmax(%matrix: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %axis0 = arith.constant 0 : index
    %axis1 = arith.constant 1 : index
    %height = tensor.dim %matrix, %axis0 : tensor<?x?xf32>
    %width = tensor.dim %matrix, %axis1 : tensor<?x?xf32>
    %result = flow.dispatch.workgroups[%height](%matrix, %height, %width)
        : (tensor<?x?xf32>{%height, %width}, index, index) -> tensor<?x?xf32>{%height, %width} =
        (%input: !matrix_in, %rows: index, %columns: index, %output: !matrix_out) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %lanes = arith.constant $LANES : index
      %one = arith.constant 1.0 : f32
      // Minus infinity fills the lanes past a row's end: it is no maximum, and adds nothing to the sum.
      %padding = arith.constant 0xFF800000 : f32
      %group = flow.dispatch.workgroup.id[0] : index
      %first = affine.apply affine_map<()[group] -> (group * 32)>()[%group]
      %count = affine.min affine_map<()[rows, first] -> (rows - first, 32)>()[%rows, %first]
      %whole = affine.apply affine_map<()[columns] -> (columns floordiv $LANES * $LANES)>()[%columns]
      %x = iree_tensor_ext.dispatch.tensor.load %input, offsets = [%first, 0], sizes = [%count, %columns], strides = [1, 1]
          : !matrix_in{%rows, %columns} -> tensor<?x?xf32>
      %empty = tensor.empty(%count, %columns) : tensor<?x?xf32>
      %y = scf.for %row = %c0 to %count step %c1 iter_args(%before = %empty) -> tensor<?x?xf32> {
        %tail = vector.transfer_read %x[%row, %whole], %padding : tensor<?x?xf32>, !lanes

        // A NaN may hide the maximum, but it makes the whole row NaN anyway.
        %maxima = scf.for %at = %c0 to %whole step %lanes iter_args(%most = %tail) -> !lanes {
          %next = vector.transfer_read %x[%row, %at], %padding {in_bounds = [true]} : tensor<?x?xf32>, !lanes
          %stays = arith.cmpf ogt, %most, %next : !lanes
          %greater = arith.select %stays, %most, %next : vector<$LANESxi1>, !lanes
          scf.yield %greater : !lanes
        }
        %maximum = vector.reduction <maxnumf>, %maxima : !lanes into f32
        %shift = vector.broadcast %maximum : f32 to !lanes

        %shifted_tail = arith.subf %tail, %shift : !lanes
        %tail_power = math.exp %shifted_tail : !lanes
        %sums, %powers = scf.for %at = %c0 to %whole step %lanes
            iter_args(%sum = %tail_power, %into = %before) -> (!lanes, tensor<?x?xf32>) {
          %next = vector.transfer_read %x[%row, %at], %padding {in_bounds = [true]} : tensor<?x?xf32>, !lanes
          %shifted = arith.subf %next, %shift : !lanes
          %power = math.exp %shifted : !lanes
          %added = arith.addf %sum, %power : !lanes
          %written = vector.transfer_write %power, %into[%row, %at] {in_bounds = [true]} : !lanes, tensor<?x?xf32>
          scf.yield %added, %written : !lanes, tensor<?x?xf32>
        }
        %total = vector.reduction <add>, %sums fastmath<reassoc> : !lanes into f32
        %reciprocal = arith.divf %one, %total : f32
        %scale = vector.broadcast %reciprocal : f32 to !lanes

        %shares = scf.for %at = %c0 to %whole step %lanes iter_args(%into = %powers) -> tensor<?x?xf32> {
          %power = vector.transfer_read %into[%row, %at], %padding {in_bounds = [true]} : tensor<?x?xf32>, !lanes
          %share = arith.mulf %power, %scale : !lanes
          %written = vector.transfer_write %share, %into[%row, %at] {in_bounds = [true]} : !lanes, tensor<?x?xf32>
          scf.yield %written : tensor<?x?xf32>
        }
        %tail_share = arith.mulf %tail_power, %scale : !lanes
        %after = vector.transfer_write %tail_share, %shares[%row, %whole] : !lanes, tensor<?x?xf32>
        scf.yield %after : tensor<?x?xf32>
      }
      iree_tensor_ext.dispatch.tensor.store %y, %output, offsets = [%first, 0], sizes = [%count, %columns], strides = [1, 1]
          : tensor<?x?xf32> -> !matrix_out{%rows, %columns}
      flow.return
    } count(%rows: index) -> (index, index, index) {
      %groups = affine.apply affine_map<()[rows] -> (rows ceildiv 32)>()[%rows]
      %c1 = arith.constant 1 : index
      flow.return %groups, %c1, %c1 : index, index, index
    }
    util.return %result : tensor<?x?xf32>
  }

  // IREE packs both operands, and for AVX2 loads more than it multiplies. This reads the left one in place, and keeps
  // a tile of 6 rows by 2 registers. The right one is packed into panels: at load time, if it is a weight.
  util.func private @taskweft.multiply(%lhs: tensor<?x?x?xf32>, %rhs: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
    %axis0 = arith.constant 0 : index
    %axis1 = arith.constant 1 : index
    %axis2 = arith.constant 2 : index
    %padding = arith.constant 0.0 : f32
    %batch = tensor.dim %rhs, %axis0 : tensor<?x?x?xf32>
    %height = tensor.dim %lhs, %axis1 : tensor<?x?x?xf32>
    %depth = tensor.dim %rhs, %axis1 : tensor<?x?x?xf32>
    %width = tensor.dim %rhs, %axis2 : tensor<?x?x?xf32>
    %count = affine.apply affine_map<()[width] -> (width ceildiv $LANES)>()[%width]
    %room = tensor.empty(%batch, %count, %depth) : !panels
    %panels = linalg.pack %rhs padding_value(%padding : f32) outer_dims_perm = [0, 2, 1] inner_dims_pos = [2]
        inner_tiles = [$LANES] into %room : tensor<?x?x?xf32> -> !panels
    %result = flow.dispatch.workgroups[%width, %height, %batch](%lhs, %panels, %batch, %height, %width, %depth, %count)
        : (tensor<?x?x?xf32>{%batch, %height, %depth}, !panels{%batch, %count, %depth}, index, index, index, index, index)
        -> tensor<?x?x?xf32>{%batch, %height, %width} =
        (%left: !batch_in, %right: !panels_in, %B: index, %M: index, %N: index, %K: index, %P: index, %product: !batch_out) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c6 = arith.constant 6 : index
      %lanes = arith.constant $LANES : index
      %zero = arith.constant 0.0 : f32
      %zeros = arith.constant dense<0.0> : !tile
      // A workgroup takes 48 rows by 64 columns, whose operands stay in the second-level cache.
      %x = flow.dispatch.workgroup.id[0] : index
      // The second axis also counts the matrices, since IREE keeps only 16 bits of the third.
      %band = flow.dispatch.workgroup.id[1] : index
      %bands = affine.apply affine_map<()[M] -> (M ceildiv 48)>()[%M]
      %y = arith.remui %band, %bands : index
      %z = arith.divui %band, %bands : index
      %top = affine.apply affine_map<()[y] -> (y * 48)>()[%y]
      %rows = affine.min affine_map<()[M, top] -> (M - top, 48)>()[%M, %top]
      %start = affine.apply affine_map<()[x] -> (x * 64)>()[%x]
      %columns = affine.min affine_map<()[N, start] -> (N - start, 64)>()[%N, %start]
      %a = iree_tensor_ext.dispatch.tensor.load %left, offsets = [%z, %top, 0], sizes = [1, %rows, %K], strides = [1, 1, 1]
          : !batch_in{%B, %M, %K} -> tensor<?x?xf32>
      %b = iree_tensor_ext.dispatch.tensor.load %right, offsets = [%z, 0, 0, 0], sizes = [1, %P, %K, $LANES], strides = [1, 1, 1, 1]
          : !panels_in{%B, %P, %K} -> tensor<?x?x$LANESxf32>
      %empty = tensor.empty(%rows, %columns) : tensor<?x?xf32>
      %c = scf.for %j = %c0 to %columns step %lanes iter_args(%before = %empty) -> tensor<?x?xf32> {
        %panel = affine.apply affine_map<()[start, j] -> ((start + j) floordiv $LANES)>()[%start, %j]
        %after = scf.for %i0 = %c0 to %rows step %c6 iter_args(%into = %before) -> tensor<?x?xf32> {
          // Past the end, the last row is read again. Those sums are not stored.
          %i1 = affine.min affine_map<()[i, rows] -> (i + 1, rows - 1)>()[%i0, %rows]
          %i2 = affine.min affine_map<()[i, rows] -> (i + 2, rows - 1)>()[%i0, %rows]
          %i3 = affine.min affine_map<()[i, rows] -> (i + 3, rows - 1)>()[%i0, %rows]
          %i4 = affine.min affine_map<()[i, rows] -> (i + 4, rows - 1)>()[%i0, %rows]
          %i5 = affine.min affine_map<()[i, rows] -> (i + 5, rows - 1)>()[%i0, %rows]
          %tile = scf.for %k = %c0 to %K step %c1 iter_args(%sums = %zeros) -> !tile {
            %a0 = tensor.extract %a[%i0, %k] : tensor<?x?xf32>
            %a1 = tensor.extract %a[%i1, %k] : tensor<?x?xf32>
            %a2 = tensor.extract %a[%i2, %k] : tensor<?x?xf32>
            %a3 = tensor.extract %a[%i3, %k] : tensor<?x?xf32>
            %a4 = tensor.extract %a[%i4, %k] : tensor<?x?xf32>
            %a5 = tensor.extract %a[%i5, %k] : tensor<?x?xf32>
            %column = vector.from_elements %a0, %a1, %a2, %a3, %a4, %a5 : vector<6xf32>
            %row = vector.transfer_read %b[%panel, %k, %c0], %zero {in_bounds = [true]} : tensor<?x?x$LANESxf32>, !lanes
            %added = vector.outerproduct %column, %row, %sums : vector<6xf32>, !lanes
            scf.yield %added : !tile
          }
          // Masked stores are slow, so only tiles at an edge take them.
          %spare = affine.min affine_map<()[i, j, rows, columns] -> (rows - i - 6, columns - j - $LANES)>()[%i0, %j, %rows, %columns]
          %is_whole = arith.cmpi sge, %spare, %c0 : index
          %stored = scf.if %is_whole -> tensor<?x?xf32> {
            %written = vector.transfer_write %tile, %into[%i0, %j] {in_bounds = [true, true]} : !tile, tensor<?x?xf32>
            scf.yield %written : tensor<?x?xf32>
          } else {
            %written = vector.transfer_write %tile, %into[%i0, %j] : !tile, tensor<?x?xf32>
            scf.yield %written : tensor<?x?xf32>
          }
          scf.yield %stored : tensor<?x?xf32>
        }
        scf.yield %after : tensor<?x?xf32>
      }
      iree_tensor_ext.dispatch.tensor.store %c, %product, offsets = [%z, %top, %start], sizes = [1, %rows, %columns], strides = [1, 1, 1]
          : tensor<?x?xf32> -> !batch_out{%B, %M, %N}
      flow.return
    } count(%N: index, %M: index, %B: index) -> (index, index, index) {
      %x = affine.apply affine_map<()[N] -> (N ceildiv 64)>()[%N]
      %bands = affine.apply affine_map<()[M] -> (M ceildiv 48)>()[%M]
      %y = arith.muli %bands, %B : index
      %z = arith.constant 1 : index
      flow.return %x, %y, %z : index, index, index
    }
    util.return %result : tensor<?x?x?xf32>
  }

  util.func private @taskweft.multiply_2d(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %M = tensor.dim %a, %c0 : tensor<?x?xf32>
    %K = tensor.dim %b, %c0 : tensor<?x?xf32>
    %N = tensor.dim %b, %c1 : tensor<?x?xf32>
    %one_a = tensor.expand_shape %a [[0, 1], [2]] output_shape [1, %M, %K] : tensor<?x?xf32> into tensor<1x?x?xf32>
    %one_b = tensor.expand_shape %b [[0, 1], [2]] output_shape [1, %K, %N] : tensor<?x?xf32> into tensor<1x?x?xf32>
    %lhs = tensor.cast %one_a : tensor<1x?x?xf32> to tensor<?x?x?xf32>
    %rhs = tensor.cast %one_b : tensor<1x?x?xf32> to tensor<?x?x?xf32>
    %batch = util.call @taskweft.multiply(%lhs, %rhs) : (tensor<?x?x?xf32>, tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %one = tensor.cast %batch : tensor<?x?x?xf32> to tensor<1x?x?xf32>
    %product = tensor.collapse_shape %one [[0, 1], [2]] : tensor<1x?x?xf32> into tensor<?x?xf32>
    util.return %product : tensor<?x?xf32>
  }

  // What takes the place of each operation, with the same operands.

  util.func private @softmax_2d(%x: tensor<?x?xf32>, %unused: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %y = util.call @taskweft.softmax(%x) : (tensor<?x?xf32>) -> tensor<?x?xf32>
    util.return %y : tensor<?x?xf32>
  }

  util.func private @softmax_3d(%x: tensor<?x?x?xf32>, %unused: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %d0 = tensor.dim %x, %c0 : tensor<?x?x?xf32>
    %d1 = tensor.dim %x, %c1 : tensor<?x?x?xf32>
    %d2 = tensor.dim %x, %c2 : tensor<?x?x?xf32>
    %rows = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x?x?xf32> into tensor<?x?xf32>
    %shares = util.call @taskweft.softmax(%rows) : (tensor<?x?xf32>) -> tensor<?x?xf32>
    %y = tensor.expand_shape %shares [[0, 1], [2]] output_shape [%d0, %d1, %d2] : tensor<?x?xf32> into tensor<?x?x?xf32>
    util.return %y : tensor<?x?x?xf32>
  }

  util.func private @softmax_4d(%x: tensor<?x?x?x?xf32>, %unused: tensor<?x?x?x?xf32>) -> tensor<?x?x?x?xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %d0 = tensor.dim %x, %c0 : tensor<?x?x?x?xf32>
    %d1 = tensor.dim %x, %c1 : tensor<?x?x?x?xf32>
    %d2 = tensor.dim %x, %c2 : tensor<?x?x?x?xf32>
    %d3 = tensor.dim %x, %c3 : tensor<?x?x?x?xf32>
    %rows = tensor.collapse_shape %x [[0, 1, 2], [3]] : tensor<?x?x?x?xf32> into tensor<?x?xf32>
    %shares = util.call @taskweft.softmax(%rows) : (tensor<?x?xf32>) -> tensor<?x?xf32>
    %y = tensor.expand_shape %shares [[0, 1, 2], [3]] output_shape [%d0, %d1, %d2, %d3] : tensor<?x?xf32> into tensor<?x?x?x?xf32>
    util.return %y : tensor<?x?x?x?xf32>
  }

  util.func private @matmul(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %product = util.call @taskweft.multiply_2d(%a, %b) : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
    %sum = arith.addf %product, %c : tensor<?x?xf32>
    util.return %sum : tensor<?x?xf32>
  }

  util.func private @batch_matmul(%a: tensor<?x?x?xf32>, %b: tensor<?x?x?xf32>, %c: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
    %product = util.call @taskweft.multiply(%a, %b) : (tensor<?x?x?xf32>, tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %sum = arith.addf %product, %c : tensor<?x?x?xf32>
    util.return %sum : tensor<?x?x?xf32>
  }

  util.func private @broadcast_matmul(%a: tensor<?x?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %B = tensor.dim %c, %c0 : tensor<?x?x?xf32>
    %M = tensor.dim %c, %c1 : tensor<?x?x?xf32>
    %N = tensor.dim %c, %c2 : tensor<?x?x?xf32>
    %rows = tensor.collapse_shape %a [[0, 1], [2]] : tensor<?x?x?xf32> into tensor<?x?xf32>
    %flat = util.call @taskweft.multiply_2d(%rows, %b) : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
    %product = tensor.expand_shape %flat [[0, 1], [2]] output_shape [%B, %M, %N] : tensor<?x?xf32> into tensor<?x?x?xf32>
    %sum = arith.addf %product, %c : tensor<?x?x?xf32>
    util.return %sum : tensor<?x?x?xf32>
  }

  // Each pattern asks for a function as the parent: inside a region, it may be part of a dispatch that the user wrote.

  transform.named_sequence @match_softmax_2d(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>):
      %0 = linalg.softmax dimension(1) ins(%x : tensor<?x?xf32>) outs(%y : tensor<?x?xf32>) -> tensor<?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_softmax_2d(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @softmax_2d : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @match_softmax_3d(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%x: tensor<?x?x?xf32>, %y: tensor<?x?x?xf32>):
      %0 = linalg.softmax dimension(2) ins(%x : tensor<?x?x?xf32>) outs(%y : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_softmax_3d(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @softmax_3d : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @match_softmax_4d(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%x: tensor<?x?x?x?xf32>, %y: tensor<?x?x?x?xf32>):
      %0 = linalg.softmax dimension(3) ins(%x : tensor<?x?x?x?xf32>) outs(%y : tensor<?x?x?x?xf32>) -> tensor<?x?x?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_softmax_4d(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @softmax_4d : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @match_matmul(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>):
      %0 = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_matmul(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @matmul : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @match_batch_matmul(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%a: tensor<?x?x?xf32>, %b: tensor<?x?x?xf32>, %c: tensor<?x?x?xf32>):
      %0 = linalg.batch_matmul ins(%a, %b : tensor<?x?x?xf32>, tensor<?x?x?xf32>) outs(%c : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_batch_matmul(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @batch_matmul : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @match_broadcast_matmul(%op: !op {transform.readonly}) -> (!op, !value) {
    %parent = transform.get_parent_op %op : (!op) -> !op
    transform.match.operation_name %parent ["util.func"] : !op
    %operands, %result = transform.iree.match.cast_compatible_dag_from_root %op {
    ^pattern(%a: tensor<?x?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?x?xf32>):
      %0 = linalg.batch_matmul
          indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (k, n)>, affine_map<(b, m, n, k) -> (b, m, n)>]
          ins(%a, %b : tensor<?x?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    } : (!op) -> (!value, !value)
    transform.yield %op, %operands : !op, !value
  }
  transform.named_sequence @use_broadcast_matmul(%op: !op {transform.readonly}, %operands: !value {transform.readonly}) {
    %function = transform.util.lookup_nearest_symbol_from_self @broadcast_matmul : !op
    transform.include @replace failures(propagate) (%op, %operands, %function) : (!op, !value, !op) -> ()
    transform.yield
  }

  // Rows that are known to be short would leave most lanes idle.
  transform.named_sequence @match_narrow_2d(%op: !op {transform.readonly}) -> !op {
    transform.match.operation_name %op ["linalg.softmax", "linalg.matmul", "linalg.batch_matmul"] : !op
    %outs = transform.get_operand %op[-1] : (!op) -> !value
    transform.iree.match.cast_compatible_type %outs = tensor<?x?xf32> : !value
    transform.iree.match.dim_bounds %outs[1], umin = 0, umax = 8 : !value
    transform.yield %op : !op
  }

  transform.named_sequence @match_narrow_3d(%op: !op {transform.readonly}) -> !op {
    transform.match.operation_name %op ["linalg.softmax", "linalg.matmul", "linalg.batch_matmul"] : !op
    %outs = transform.get_operand %op[-1] : (!op) -> !value
    transform.iree.match.cast_compatible_type %outs = tensor<?x?x?xf32> : !value
    transform.iree.match.dim_bounds %outs[2], umin = 0, umax = 8 : !value
    transform.yield %op : !op
  }

  transform.named_sequence @match_narrow_4d(%op: !op {transform.readonly}) -> !op {
    transform.match.operation_name %op ["linalg.softmax", "linalg.matmul", "linalg.batch_matmul"] : !op
    %outs = transform.get_operand %op[-1] : (!op) -> !value
    transform.iree.match.cast_compatible_type %outs = tensor<?x?x?x?xf32> : !value
    transform.iree.match.dim_bounds %outs[3], umin = 0, umax = 8 : !value
    transform.yield %op : !op
  }

  transform.named_sequence @keep(%op: !op {transform.readonly}) {
    transform.yield
  }

  transform.named_sequence @replace(%op: !op {transform.readonly}, %operands: !value {transform.readonly},
                                    %function: !op {transform.readonly}) {
    %result = transform.get_result %op[0] : (!op) -> !value
    transform.util.cast_and_call inline_call %function(%operands) -> %result after %op {
      transform.type_conversion.tensor.cast_shape_dynamic_dims
    } : (!op, !value, !value, !op) -> ()
    transform.yield
  }

  transform.named_sequence @__transform_main(%root: !op) {
    // A module with none of these is left alone.
    %signs = transform.structured.match ops{["math.exp", "linalg.softmax", "linalg.matmul", "linalg.batch_matmul"]} in %root : (!op) -> !op
    %callers = "transform.get_parent_op"(%signs) <{op_name = "util.func", allow_empty_results, deduplicate}> : (!op) -> !op
    %modules = "transform.get_parent_op"(%callers) <{deduplicate}> : (!op) -> !op
    transform.foreach %modules : !op {
    ^each(%given: !op):
      // Importers spell a softmax out, and copy a weight for each matrix of a batch. These passes undo that.
      %trimmed = transform.apply_registered_pass "iree-global-opt-erase-unused-linalg-operands" to %given : (!op) -> !op
      %module = transform.apply_registered_pass "iree-dispatch-creation-fold-unit-extent-dims" to %trimmed : (!op) -> !op
      %functions = transform.structured.match ops{["util.func"]} in %module : (!op) -> !op
      %raised = transform.apply_registered_pass "iree-global-opt-raise-special-ops" to %functions : (!op) -> !op
      %folded = transform.apply_registered_pass "iree-global-opt-fold-broadcast-into-batch-matmul" to %raised : (!op) -> !op

      %0 = transform.util.import_symbol @taskweft.softmax into %module if undefined : (!op) -> !op
      %1 = transform.util.import_symbol @taskweft.multiply into %module if undefined : (!op) -> !op
      %2 = transform.util.import_symbol @taskweft.multiply_2d into %module if undefined : (!op) -> !op
      %replaced = transform.foreach_match in %folded
          @match_narrow_2d -> @keep, @match_narrow_3d -> @keep, @match_narrow_4d -> @keep,
          @match_softmax_2d -> @use_softmax_2d,
          @match_softmax_3d -> @use_softmax_3d,
          @match_softmax_4d -> @use_softmax_4d,
          @match_matmul -> @use_matmul,
          @match_batch_matmul -> @use_batch_matmul,
          @match_broadcast_matmul -> @use_broadcast_matmul
          : (!op) -> !op
      %inlined = transform.apply_registered_pass "inline" to %module : (!op) -> !op
      %done = transform.apply_registered_pass "symbol-dce" to %inlined : (!op) -> !op
    }
    transform.yield
  }
}
