// passes: batch schedule
// Eight updates share a kernel. One has another body, and the last waits for a product.
func.func @main(%a0: tensor<20000xf32>, %a1: tensor<20001xf32>, %a2: tensor<20002xf32>, %a3: tensor<20003xf32>, %a4: tensor<20004xf32>, %a5: tensor<20005xf32>, %a6: tensor<20006xf32>, %a7: tensor<20007xf32>, %m: tensor<200x200xf32>) -> (tensor<20000xf32>, tensor<20001xf32>, tensor<20002xf32>, tensor<20003xf32>, tensor<20004xf32>, tensor<20005xf32>, tensor<20006xf32>, tensor<20007xf32>, tensor<200x200xf32>, tensor<200x200xf32>) {
  %0 = stablehlo.tanh %a0 : tensor<20000xf32>
  %1 = stablehlo.tanh %a1 : tensor<20001xf32>
  %2 = stablehlo.tanh %a2 : tensor<20002xf32>
  %3 = stablehlo.tanh %a3 : tensor<20003xf32>
  %other = stablehlo.sine %m : tensor<200x200xf32>
  %4 = stablehlo.tanh %a4 : tensor<20004xf32>
  %5 = stablehlo.tanh %a5 : tensor<20005xf32>
  %6 = stablehlo.tanh %a6 : tensor<20006xf32>
  %7 = stablehlo.tanh %a7 : tensor<20007xf32>
  %p = stablehlo.dot %m, %m : (tensor<200x200xf32>, tensor<200x200xf32>) -> tensor<200x200xf32>
  %last = stablehlo.tanh %p : tensor<200x200xf32>
  return %0, %1, %2, %3, %4, %5, %6, %7, %other, %last : tensor<20000xf32>, tensor<20001xf32>, tensor<20002xf32>, tensor<20003xf32>, tensor<20004xf32>, tensor<20005xf32>, tensor<20006xf32>, tensor<20007xf32>, tensor<200x200xf32>, tensor<200x200xf32>
}
// | fusion(f32[40000]) -> f32[40000]: sine | slot8 -> slot18
// | batch of 8 like fusion(f32[20000]) -> f32[20000]: tanh | slot0 slot1 slot2 slot3 slot4 slot5 slot6 slot7 -> slot10 slot11 slot12 slot13 slot14 slot15 slot16 slot17
// | tenon.product(f32[1,200,200], f32[1,200,200]) -> f32[1,200,200] | slot8 slot8 -> slot19
// | fusion(f32[40000]) -> f32[40000]: tanh | slot19 -> slot19
