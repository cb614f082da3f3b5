module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @take(%table: tensor<4x2xi64>, %ids: tensor<2x1xi64>) -> (tensor<2x2xi64> {jax.result_info = "rows"}) {
    %rows = "stablehlo.gather"(%table, %ids) {
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 2>
    } : (tensor<4x2xi64>, tensor<2x1xi64>) -> tensor<2x2xi64>
    return %rows : tensor<2x2xi64>
  }

  func.func public @window(%values: tensor<4xi64>, %start: tensor<i64>) -> tensor<2xi64> {
    %window = stablehlo.dynamic_slice %values, %start, sizes = [2] : (tensor<4xi64>, tensor<i64>) -> tensor<2xi64>
    return %window : tensor<2xi64>
  }
}
