// passes: rewrite fuse
// The gradient of an average over pairs, as JAX writes it. The spread-out input is never stored.
func.func @main(%seed: tensor<500x64xf32>) -> tensor<1000x64xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %spread = stablehlo.pad %seed, %zero, low = [1, 0], high = [1, 0], interior = [1, 0] : (tensor<500x64xf32>, tensor<f32>) -> tensor<1001x64xf32>
  %sums = "stablehlo.reduce_window"(%spread, %zero) <{window_dimensions = array<i64: 2, 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<1001x64xf32>, tensor<f32>) -> tensor<1000x64xf32>
  return %sums : tensor<1000x64xf32>
}
// | fusion(f32[500,1,64]) -> f32[500,2,64]: add | slot0 -> buffer0
// | fusion(f32[64000]) -> f32[64000] | buffer0 -> slot2
