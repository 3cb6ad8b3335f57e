// passes: rewrite schedule
// Two sums of messages along edges. No message is stored, and the second sum goes into the first.
func.func @main(%x: tensor<1000x64xf32>, %from: tensor<8000xi32>, %to: tensor<8000xi32>) -> tensor<1000x64xf32> {
  %zeros = stablehlo.constant dense<0.0> : tensor<1000x64xf32>
  %rows = "tenon.row_gather"(%x, %from) : (tensor<1000x64xf32>, tensor<8000xi32>) -> tensor<8000x64xf32>
  %negated = stablehlo.negate %rows : tensor<8000x64xf32>
  %a = "stablehlo.scatter"(%zeros, %to, %rows) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %s = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %s : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<1000x64xf32>, tensor<8000xi32>, tensor<8000x64xf32>) -> tensor<1000x64xf32>
  %b = "stablehlo.scatter"(%zeros, %from, %negated) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %s = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %s : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<1000x64xf32>, tensor<8000xi32>, tensor<8000x64xf32>) -> tensor<1000x64xf32>
  %sum = stablehlo.add %a, %b : tensor<1000x64xf32>
  return %sum : tensor<1000x64xf32>
}
// | fusion() -> f32[64000] | -> slot4
// | scatter fusion(i32[8000,1], i32[8000,1], f32[64000], f32[1000,64]) -> f32[1000,64]: maximum minimum multiply load | slot2 slot1 slot0 slot4 -> slot4
// | scatter fusion(i32[8000,1], f32[64000], f32[1000,64]) -> f32[1000,64]: maximum minimum multiply load negate | slot1 slot0 slot4 -> slot4
