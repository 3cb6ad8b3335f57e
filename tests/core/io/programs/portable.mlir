// portable.mlirbc is this program as jaxlib's stablehlo.serialize_portable_artifact writes it for
// version 1.13.0, with other dialects allowed.
module @portable attributes {mhlo.num_partitions = 1 : i32} {
  sdy.mesh @mesh = <["a"=1]>

  func.func @main(%token: !stablehlo.token,
                  %x: tensor<2x3xf32> {jax.buffer_donor = true},
                  %y: tensor<2x3xf32> {mhlo.layout_mode = "default", tf.aliasing_output = 1 : i32},
                  %n: tensor<i32>)
      -> (!stablehlo.token, tensor<2x3xf32>, tensor<2x3xf32>, tensor<3xi32>) {
    %mask = stablehlo.constant dense<[[true, false, true], [false, false, true]]> : tensor<2x3xi1>
    %half = stablehlo.constant dense<0.5> : tensor<2x3xf32>
    %held = sdy.sharding_constraint %x <@mesh, [{"a"}, {}]> : tensor<2x3xf32>
    %chosen = stablehlo.select %mask, %held, %half : tensor<2x3xi1>, tensor<2x3xf32>
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %loop:2 = stablehlo.while(%i = %zero, %sum = %y) : tensor<i32>, tensor<2x3xf32>
    cond {
      %more = stablehlo.compare LT, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      %grown = stablehlo.add %sum, %chosen : tensor<2x3xf32>
      stablehlo.return %next, %grown : tensor<i32>, tensor<2x3xf32>
    }
    %mixed, %totals = call @mix(%loop#1) : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<3xi32>)
    return %token, %loop#1, %mixed, %totals : !stablehlo.token, tensor<2x3xf32>, tensor<2x3xf32>, tensor<3xi32>
  }

  func.func private @mix(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<3xi32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %square = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<3x3xf32>
    %image = stablehlo.reshape %square : (tensor<3x3xf32>) -> tensor<1x3x3xf32>
    %kernel = stablehlo.constant dense<[[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]> : tensor<1x3x2xf32>
    %features = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[f, b, 0], window = {stride = [2], pad = [[0, 2]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x3x3xf32>, tensor<1x3x2xf32>) -> tensor<2x1x3xf32>
    %flat = stablehlo.reshape %features : (tensor<2x1x3xf32>) -> tensor<2x3xf32>
    %rows = stablehlo.constant dense<[[1], [-5]]> : tensor<2x1xi8>
    %picked = "stablehlo.gather"(%flat, %rows) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}> : (tensor<2x3xf32>, tensor<2x1xi8>) -> tensor<2x3xf32>
    %shifted = stablehlo.pad %picked, %zero, low = [0, -1], high = [0, 1], interior = [0, 0] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
    %sums = stablehlo.reduce(%shifted init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2x3xf32>, tensor<f32>) -> tensor<3xf32>
    %whole = stablehlo.convert %sums : (tensor<3xf32>) -> tensor<3xi32>
    %pair = stablehlo.tuple %shifted, %whole : tuple<tensor<2x3xf32>, tensor<3xi32>>
    %last = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2x3xf32>, tensor<3xi32>>) -> tensor<3xi32>
    return %shifted, %last : tensor<2x3xf32>, tensor<3xi32>
  }
}
