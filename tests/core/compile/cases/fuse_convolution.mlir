// passes: fuse fuse
// The first depthwise convolution takes its bias and activation. The second's own result is wanted too.
func.func @main(%x: tensor<2x50x8xf32>, %w: tensor<3x1x8xf32>, %b: tensor<8xf32>) -> (tensor<2x46x8xf32>, tensor<2x46x8xf32>) {
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 8 : i64} : (tensor<2x50x8xf32>, tensor<3x1x8xf32>) -> tensor<2x48x8xf32>
  %bias = stablehlo.broadcast_in_dim %b, dims = [2] : (tensor<8xf32>) -> tensor<2x48x8xf32>
  %sum = stablehlo.add %y, %bias : tensor<2x48x8xf32>
  %gate = stablehlo.logistic %sum : tensor<2x48x8xf32>
  %z = stablehlo.multiply %sum, %gate : tensor<2x48x8xf32>
  %r = stablehlo.convolution(%z, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 8 : i64} : (tensor<2x48x8xf32>, tensor<3x1x8xf32>) -> tensor<2x46x8xf32>
  %t = stablehlo.tanh %r : tensor<2x46x8xf32>
  return %t, %r : tensor<2x46x8xf32>, tensor<2x46x8xf32>
}
// | tenon.convolution_fusion(f32[2,50,8], f32[3,1,8], f32[2,48,8]) -> f32[2,48,8] | slot0 slot1 slot2 -> buffer0
// | stablehlo.convolution(f32[2,48,8], f32[3,1,8]) -> f32[2,46,8] | buffer0 slot1 -> buffer1
// | fusion(f32[736]) -> f32[736]: tanh | buffer1 -> buffer2
// | fusion(f32[736]) -> f32[736] | buffer2 -> slot4
// | fusion(f32[736]) -> f32[736] | buffer1 -> slot5
