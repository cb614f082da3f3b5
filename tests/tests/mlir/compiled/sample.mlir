// The source of the samples beside it. It has a dynamic result, a scalar, a guard and a parameter.
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<3xf32>
func.func @pick(%ids: tensor<?xi32>, %scale: f32) -> tensor<?xf32> {
  %table = util.global.load @w : tensor<3xf32>
  %c0 = arith.constant 0 : index
  %n = tensor.dim %ids, %c0 : tensor<?xi32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %picked = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
    iterator_types = ["parallel"]
  } ins(%ids : tensor<?xi32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%id: i32, %unused: f32):
    %at = arith.index_cast %id : i32 to index
    %value = tensor.extract %table[%at] : tensor<3xf32>
    %scaled = arith.mulf %value, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<?xf32>
  return %picked : tensor<?xf32>
}
