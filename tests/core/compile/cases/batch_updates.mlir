// passes: batch schedule
// Three updates share a kernel. A fourth has another body, and a fifth waits for a product.
func.func @main(%a: tensor<20000xf32>, %b: tensor<30000xf32>, %c: tensor<40000xf32>, %d: tensor<50000xf32>, %m: tensor<200x200xf32>) -> (tensor<20000xf32>, tensor<30000xf32>, tensor<40000xf32>, tensor<50000xf32>, tensor<200x200xf32>) {
  %0 = stablehlo.tanh %a : tensor<20000xf32>
  %1 = stablehlo.tanh %b : tensor<30000xf32>
  %3 = stablehlo.sine %d : tensor<50000xf32>
  %2 = stablehlo.tanh %c : tensor<40000xf32>
  %p = stablehlo.dot %m, %m : (tensor<200x200xf32>, tensor<200x200xf32>) -> tensor<200x200xf32>
  %4 = stablehlo.tanh %p : tensor<200x200xf32>
  return %0, %1, %2, %3, %4 : tensor<20000xf32>, tensor<30000xf32>, tensor<40000xf32>, tensor<50000xf32>, tensor<200x200xf32>
}
// | fusion(f32[50000]) -> f32[50000]: sine | slot3 -> slot9
// | batch of 3 like fusion(f32[20000]) -> f32[20000]: tanh | slot0 slot1 slot2 -> slot6 slot7 slot8
// | tenon.product(f32[1,200,200], f32[1,200,200]) -> f32[1,200,200] | slot4 slot4 -> slot10
// | fusion(f32[40000]) -> f32[40000]: tanh | slot10 -> slot10
