// passes: schedule schedule
// The inside of a grid is replaced in each step: one kernel, between two buffers that trade places.
func.func @main(%start: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%n = %zero, %u = %start) : tensor<i32>, tensor<64x64xf32>
  cond {
    %limit = stablehlo.constant dense<50> : tensor<i32>
    %more = stablehlo.compare LT, %n, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %above = stablehlo.slice %u [0:62, 1:63] : (tensor<64x64xf32>) -> tensor<62x62xf32>
    %below = stablehlo.slice %u [2:64, 1:63] : (tensor<64x64xf32>) -> tensor<62x62xf32>
    %inside = stablehlo.add %above, %below : tensor<62x62xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.dynamic_update_slice %u, %inside, %one, %one : (tensor<64x64xf32>, tensor<62x62xf32>, tensor<i32>, tensor<i32>) -> tensor<64x64xf32>
    %m = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %m, %next : tensor<i32>, tensor<64x64xf32>
  }
  return %r#1 : tensor<64x64xf32>
}
// | fusion(f32[4096]) -> f32[4096] | slot0 -> slot2
// | tenon.repeat(f32[64,64]) -> f32[64,64] | slot2 -> slot2
// |   body 0:
// |     indexed fusion(f32[64,64], f32[4096]) -> f32[64,64]: load load add compare compare and compare and compare and select | slot0 slot0 -> buffer0
// |     swap: fusion(f32[4096]) -> f32[4096] | buffer0 -> slot0
