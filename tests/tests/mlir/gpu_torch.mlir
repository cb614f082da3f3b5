func.func @negate(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
    attributes {torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 18 : si64} {
  %y = torch.operator "onnx.Neg"(%x) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}

func.func @rows(%table: !torch.vtensor<[3,2],f32>, %ids: !torch.vtensor<[?],si64>) -> !torch.vtensor<[?,2],f32>
    attributes {torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 18 : si64} {
  %rows = torch.operator "onnx.Gather"(%table, %ids)
      : (!torch.vtensor<[3,2],f32>, !torch.vtensor<[?],si64>) -> !torch.vtensor<[?,2],f32>
  return %rows : !torch.vtensor<[?,2],f32>
}

func.func @add_into(%sum: !torch.tensor<[3,2],f32>, %x: !torch.vtensor<[3,2],f32>)
    attributes {torch.onnx_meta.opset_version = 18 : si64} {
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %sum : !torch.vtensor<[3,2],f32>
  %new = torch.aten.add.Tensor %old, %x, %one
      : !torch.vtensor<[3,2],f32>, !torch.vtensor<[3,2],f32>, !torch.int -> !torch.vtensor<[3,2],f32>
  torch.overwrite.tensor.contents %new overwrites %sum : !torch.vtensor<[3,2],f32>, !torch.tensor<[3,2],f32>
  return
}
