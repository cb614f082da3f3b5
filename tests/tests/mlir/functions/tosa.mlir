func.func @gather(%table: tensor<1x4x2xi64>, %wide: tensor<1x2xi64>) -> tensor<1x2x2xi64> {
  %ids = arith.trunci %wide : tensor<1x2xi64> to tensor<1x2xi32>
  %values = arith.trunci %table : tensor<1x4x2xi64> to tensor<1x4x2xi32>
  %rows = tosa.gather %values, %ids : (tensor<1x4x2xi32>, tensor<1x2xi32>) -> tensor<1x2x2xi32>
  %result = arith.extsi %rows : tensor<1x2x2xi32> to tensor<1x2x2xi64>
  return %result : tensor<1x2x2xi64>
}
