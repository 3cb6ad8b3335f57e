// passes: layout fuse
// Between two convolutions the picture has its channels last, and no kernel transposes it.
func.func @main(%x: tensor<2x3x100xf32>, %v: tensor<16x3x5xf32>, %w: tensor<4x16x3xf32>) -> tensor<2x4x46xf32> {
  %y = stablehlo.convolution(%x, %v) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x3x100xf32>, tensor<16x3x5xf32>) -> tensor<2x16x96xf32>
  %even = stablehlo.slice %y [0:2, 0:16, 0:96:2] : (tensor<2x16x96xf32>) -> tensor<2x16x48xf32>
  %z = stablehlo.tanh %even : tensor<2x16x48xf32>
  %r = stablehlo.convolution(%z, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x16x48xf32>, tensor<4x16x3xf32>) -> tensor<2x4x46xf32>
  return %r : tensor<2x4x46xf32>
}
// | stablehlo.convolution(f32[2,3,100], f32[16,3,5]) -> f32[2,96,16] | slot0 slot1 -> buffer0
// | fusion(f32[96,16]) -> f32[96,16]: tanh | buffer0 -> buffer1
// | stablehlo.convolution(f32[2,16,48], f32[4,16,3]) -> f32[2,4,46] | buffer1 slot2 -> buffer2
// | fusion(f32[368]) -> f32[368] | buffer2 -> slot4
