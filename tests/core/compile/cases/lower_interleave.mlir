// passes: schedule schedule
// Two tensors that are spread over zeros and added go straight to their places.
func.func @main(%a: tensor<100x200xf32>, %b: tensor<100x200xf32>) -> tensor<200x200xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %even = stablehlo.pad %a, %zero, low = [0, 0], high = [1, 0], interior = [1, 0] : (tensor<100x200xf32>, tensor<f32>) -> tensor<200x200xf32>
  %odd = stablehlo.pad %b, %zero, low = [1, 0], high = [0, 0], interior = [1, 0] : (tensor<100x200xf32>, tensor<f32>) -> tensor<200x200xf32>
  %both = stablehlo.add %even, %odd : tensor<200x200xf32>
  return %both : tensor<200x200xf32>
}
// | fusion(f32[100,200]) -> f32[100,200]: add | slot0 -> slot3
// | fusion(f32[100,200]) -> f32[100,200]: add | slot1 -> slot3+800
