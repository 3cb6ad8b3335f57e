// passes: schedule schedule
// A row of the old table meets one of the new. It is copied before the update; the table is not.
func.func @main(%x: tensor<1000x64xf32>, %i: tensor<1xi32>, %u: tensor<1x64xf32>) -> tensor<1000x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%n = %zero, %t = %x, %row = %u) : tensor<i32>, tensor<1000x64xf32>, tensor<1x64xf32>
  cond {
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %more = stablehlo.compare LT, %n, %ten : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %new = "tenon.row_scatter"(%t, %i, %row) {combiner = 1} : (tensor<1000x64xf32>, tensor<1xi32>, tensor<1x64xf32>) -> tensor<1000x64xf32>
    %before = stablehlo.slice %t [3:4, 0:64] : (tensor<1000x64xf32>) -> tensor<1x64xf32>
    %after = stablehlo.slice %new [3:4, 0:64] : (tensor<1000x64xf32>) -> tensor<1x64xf32>
    %change = stablehlo.subtract %after, %before : tensor<1x64xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %m = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %m, %new, %change : tensor<i32>, tensor<1000x64xf32>, tensor<1x64xf32>
  }
  return %r#1 : tensor<1000x64xf32>
}
// | fusion(f32[64000]) -> f32[64000] | slot0 -> slot4
// | fusion(f32[64]) -> f32[64] | slot2 -> buffer0
// | tenon.repeat(f32[1000,64], f32[1,64], i32[1]) -> f32[1000,64], f32[1,64] | slot4 buffer0 slot1 -> slot4 buffer0
// |   body 0:
// |     fusion(f32[64]) -> f32[64] | slot0+768 -> buffer1
// |     tenon.row_scatter(f32[1000,64], i32[1], f32[1,64]) -> f32[1000,64] | slot0 slot2 slot1 -> slot0
// |     fusion(f32[64], f32[64]) -> f32[64]: subtract | slot0+768 buffer1 -> slot1
