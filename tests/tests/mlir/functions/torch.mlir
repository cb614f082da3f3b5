// The forms of iree-turbine and of Fusilli.

!table = !torch.vtensor<[4,2],si64>
!two = !torch.vtensor<[2],si64>
!square = !torch.vtensor<[2,2],si64>
!mutable = !torch.tensor<[2],si64>

module @module {
  func.func @embed(%table: !table, %ids: !two) -> !square attributes {torch.assume_strict_symbolic_shapes} {
    %no_padding = torch.constant.int -1
    %false = torch.constant.bool false
    %rows = torch.aten.embedding %table, %ids, %no_padding, %false, %false
        : !table, !two, !torch.int, !torch.bool, !torch.bool -> !square
    return %rows : !square
  }

  func.func @put(%table: !table, %ids: !two) -> !table {
    %zeros = torch.vtensor.literal(dense_resource<zeros> : tensor<2x2xsi64>) : !square
    %false = torch.constant.bool false
    %list = torch.prim.ListConstruct %ids : (!two) -> !torch.list<optional<vtensor>>
    %new = torch.aten.index_put %table, %list, %zeros, %false
        : !table, !torch.list<optional<vtensor>>, !square, !torch.bool -> !table
    return %new : !table
  }

  // Writes two outputs, and leaves a mutable input alone.
  func.func @outputs(%square: !mutable, %double: !mutable, %input: !mutable) {
    %x = torch.copy.to_vtensor %input : !two
    %one = torch.constant.int 1
    %product = torch.aten.mul.Tensor %x, %x : !two, !two -> !two
    %sum = torch.aten.add.Tensor %x, %x, %one : !two, !two, !torch.int -> !two
    torch.overwrite.tensor.contents %product overwrites %square : !two, !mutable
    torch.overwrite.tensor.contents %sum overwrites %double : !two, !mutable
    return
  }

  // Squares its state, and returns the old one.
  func.func @step(%state: !mutable, %unused: !torch.vtensor<[1],ui8>) -> !two {
    %old = torch.copy.to_vtensor %state : !two
    %new = torch.aten.mul.Tensor %old, %old : !two, !two -> !two
    torch.overwrite.tensor.contents %new overwrites %state : !two, !mutable
    return %old : !two
  }
}

{-#
  dialect_resources: {
    builtin: {
      zeros: "0x080000000000000000000000000000000000000000000000000000000000000000000000"
    }
  }
#-}
