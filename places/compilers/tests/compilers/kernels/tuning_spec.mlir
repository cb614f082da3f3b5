// Gives every `linalg.generic` tiles of 32 by 32, which suits the matmul beside this file.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @tune(%root: !transform.any_op {transform.readonly}) -> !transform.any_op
      attributes {iree_codegen.tuning_spec_entrypoint} {
    %ops = transform.structured.match ops{["linalg.generic"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %config = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = #iree_gpu.lowering_config<{
        mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x4_F32>, promote_operands = [0, 1],
        reduction = [0, 0, 4], subgroup = [1, 1, 0], workgroup = [32, 32, 0]}>,
      translation_info = #iree_codegen.translation_info<
        pipeline = #iree_gpu.pipeline<TileAndFuse> workgroup_size = [256, 1, 1] subgroup_size = 64>
    > -> !transform.any_param
    transform.annotate %ops "compilation_info" = %config : !transform.any_op, !transform.any_param
    transform.yield %root : !transform.any_op
  }
}
