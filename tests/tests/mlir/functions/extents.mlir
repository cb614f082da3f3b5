// Operations whose operands must agree in extents that their types leave open.

!rows = tensor<?x2xi64>
!tokens = tensor<1x?x2xi64>
!floats = tensor<1x?x2xf32>

func.func @top(%values: tensor<?x4xi64>, %best: !rows) -> !rows {
  %narrow = arith.trunci %best : !rows to tensor<?x2xi32>
  %top, %positions = iree_linalg_ext.topk dimension(1) ins(%values : tensor<?x4xi64>)
      outs(%best, %narrow : !rows, tensor<?x2xi32>) {
  ^bb0(%a: i64, %b: i64):
    %is_greater = arith.cmpi sgt, %a, %b : i64
    iree_linalg_ext.yield %is_greater : i1
  } -> !rows, tensor<?x2xi32>
  return %top : !rows
}

func.func @attend(%queries: !tokens, %keys: !tokens, %values: !tokens) -> !tokens {
  %q = arith.sitofp %queries : !tokens to !floats
  %k = arith.sitofp %keys : !tokens to !floats
  %v = arith.sitofp %values : !tokens to !floats
  %scale = arith.constant 1.0 : f32
  %mixed = iree_linalg_ext.attention <{indexing_maps = [
      affine_map<(b, m, d, k, n) -> (b, m, d)>, affine_map<(b, m, d, k, n) -> (b, k, d)>,
      affine_map<(b, m, d, k, n) -> (b, k, n)>, affine_map<(b, m, d, k, n) -> ()>,
      affine_map<(b, m, d, k, n) -> (b, m, n)>]}>
      ins(%q, %k, %v, %scale : !floats, !floats, !floats, f32) outs(%q : !floats) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !floats
  %rounded = math.roundeven %mixed : !floats
  %whole = arith.fptosi %rounded : !floats to !tokens
  return %whole : !tokens
}
