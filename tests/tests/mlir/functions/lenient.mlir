// Of each pair, the first gives another element for some wrong indices.

!table = !torch.vtensor<[4,2],si64>
!one = !torch.vtensor<[1],si64>
!row = !torch.vtensor<[2],si64>

func.func @gather(%table: !table, %pair: !torch.vtensor<[1,2],si64>, %single: !torch.vtensor<[1,1],si64>) -> (!one, !torch.vtensor<[1,2],si64>)
    attributes {torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 17 : si64} {
  %element = torch.operator "onnx.GatherND"(%table, %pair) : (!table, !torch.vtensor<[1,2],si64>) -> !one
  %rows = torch.operator "onnx.GatherND"(%table, %single) : (!table, !torch.vtensor<[1,1],si64>) -> !torch.vtensor<[1,2],si64>
  return %element, %rows : !one, !torch.vtensor<[1,2],si64>
}

func.func @select(%table: !table, %at: !one) -> (!row, !row) attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %zero = torch.constant.int 0
  %index = torch.aten.item %at : !one -> !torch.int
  %any = torch.aten.select.int %table, %zero, %index : !table, !torch.int, !torch.int -> !row
  %first = torch.aten.select.int %table, %zero, %zero : !table, !torch.int, !torch.int -> !row
  return %any, %first : !row, !row
}
