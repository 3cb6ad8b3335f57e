// passes: schedule schedule
// A reversed scan as JAX writes it. Its slices are windows, so a step is one kernel with no counter.
func.func @main(%xs: tensor<100x64xf32>, %h0: tensor<1x64xf32>) -> tensor<100x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : tensor<100x64xf32>
  %r:3 = stablehlo.while(%n = %zero, %h = %h0, %ys = %empty) : tensor<i32>, tensor<1x64xf32>, tensor<100x64xf32>
  cond {
    %limit = stablehlo.constant dense<100> : tensor<i32>
    %more = stablehlo.compare LT, %n, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %last = stablehlo.constant dense<99> : tensor<i32>
    %at = stablehlo.subtract %last, %n : tensor<i32>
    %x = stablehlo.dynamic_slice %xs, %at, %zero, sizes = [1, 64] : (tensor<100x64xf32>, tensor<i32>, tensor<i32>) -> tensor<1x64xf32>
    %sum = stablehlo.add %h, %x : tensor<1x64xf32>
    %y = stablehlo.tanh %sum : tensor<1x64xf32>
    %stacked = stablehlo.dynamic_update_slice %ys, %y, %at, %zero : (tensor<100x64xf32>, tensor<1x64xf32>, tensor<i32>, tensor<i32>) -> tensor<100x64xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %m = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %m, %y, %stacked : tensor<i32>, tensor<1x64xf32>, tensor<100x64xf32>
  }
  return %r#2 : tensor<100x64xf32>
}
// | fusion(f32[64]) -> f32[64] | slot1 -> buffer0
// | tenon.repeat(f32[1,64], f32[64]) -> f32[1,64], f32[100,64] | buffer0 slot0+25344 -> buffer0 slot3
// |   slot1 advances by -256
// |   slot2 advances by -256
// |   body 0:
// |     fusion(f32[64], f32[64]) -> f32[64], f32[64]: add tanh | slot0 slot1 -> slot2 slot0
