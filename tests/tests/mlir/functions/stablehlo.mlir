module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @take(%table: tensor<4x2xi64>, %ids: tensor<2x1xi64>) -> (tensor<2x2xi64> {jax.result_info = "rows"}) {
    %rows = "stablehlo.gather"(%table, %ids) {
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 2>
    } : (tensor<4x2xi64>, tensor<2x1xi64>) -> tensor<2x2xi64>
    return %rows : tensor<2x2xi64>
  }

  func.func public @take_unsigned(%table: tensor<4x2xi64>, %ids: tensor<2x1xi64>) -> tensor<2x2xi64> {
    %bytes = stablehlo.convert %ids : (tensor<2x1xi64>) -> tensor<2x1xui8>
    %rows = "stablehlo.gather"(%table, %bytes) {
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 2>
    } : (tensor<4x2xi64>, tensor<2x1xui8>) -> tensor<2x2xi64>
    return %rows : tensor<2x2xi64>
  }

  func.func public @window(%values: tensor<4xi64>, %start: tensor<i64>) -> tensor<2xi64> {
    %window = stablehlo.dynamic_slice %values, %start, sizes = [2] : (tensor<4xi64>, tensor<i64>) -> tensor<2xi64>
    return %window : tensor<2xi64>
  }

  func.func public @paste(%values: tensor<4xi64>, %part: tensor<2xi64>, %start: tensor<i64>) -> tensor<4xi64> {
    %new = stablehlo.dynamic_update_slice %values, %part, %start : (tensor<4xi64>, tensor<2xi64>, tensor<i64>) -> tensor<4xi64>
    return %new : tensor<4xi64>
  }

  func.func public @put(%values: tensor<4xi64>, %at: tensor<1x1xi64>, %update: tensor<1xi64>) -> tensor<4xi64> {
    %new = "stablehlo.scatter"(%values, %at, %update) ({
    ^bb0(%old: tensor<i64>, %given: tensor<i64>):
      stablehlo.return %given : tensor<i64>
    }) {
      scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
    } : (tensor<4xi64>, tensor<1x1xi64>, tensor<1xi64>) -> tensor<4xi64>
    return %new : tensor<4xi64>
  }
}
