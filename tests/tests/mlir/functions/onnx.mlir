module {
  func.func @"graph 1"(%arg0: !torch.vtensor<[4,2],si64>, %arg1: !torch.vtensor<[?],si64>) -> !torch.vtensor<[?,2],si64>
      attributes {torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 17 : si64} {
    %0 = torch.operator "onnx.Gather"(%arg0, %arg1)
        : (!torch.vtensor<[4,2],si64>, !torch.vtensor<[?],si64>) -> !torch.vtensor<[?,2],si64>
    return %0 : !torch.vtensor<[?,2],si64>
  }
}
