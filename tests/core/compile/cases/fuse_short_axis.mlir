// passes: fuse fuse
// Each point's distance to its nearest centre. The distances to all centres are never stored.
func.func @main(%points: tensor<1000x2xf32>, %centres: tensor<64x2xf32>) -> tensor<1000xf32> {
  %p = stablehlo.broadcast_in_dim %points, dims = [0, 2] : (tensor<1000x2xf32>) -> tensor<1000x64x2xf32>
  %c = stablehlo.broadcast_in_dim %centres, dims = [1, 2] : (tensor<64x2xf32>) -> tensor<1000x64x2xf32>
  %gaps = stablehlo.subtract %p, %c : tensor<1000x64x2xf32>
  %sizes = stablehlo.abs %gaps : tensor<1000x64x2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %far = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %distances = stablehlo.reduce(%sizes init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<1000x64x2xf32>, tensor<f32>) -> tensor<1000x64xf32>
  %nearest = stablehlo.reduce(%distances init: %far) applies stablehlo.minimum across dimensions = [1] : (tensor<1000x64xf32>, tensor<f32>) -> tensor<1000xf32>
  return %nearest : tensor<1000xf32>
}
// | fusion(f32[2,64]) -> f32[2,64] | slot1 -> buffer0
// | fusion.rows(f32[1000,1], f32[1,64], f32[1000,1], f32[1,64]) -> f32[1000,1]: subtract abs add subtract abs add reduce_axis | slot0 buffer0 slot0+4 buffer0+256 -> buffer1
// | fusion(f32[1000]) -> f32[1000] | buffer1 -> slot3
