// For x of an even length n: the sums of its pairs, followed by 0 to (n - 3) // 2 - 1. The shapes
// are computed as jax.export does it.
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %odd = stablehlo.remainder %n, %two : tensor<i32>
  %is_even = stablehlo.compare EQ, %odd, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%is_even, %n) {error_message = "the length {0} is odd"} : (tensor<i1>, tensor<i32>) -> ()

  %half = call @floor_divide(%n, %two) : (tensor<i32>, tensor<i32>) -> tensor<1xi32>
  %width = stablehlo.reshape %two : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %half, %width, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %pairs = stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %nothing = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%pairs init: %nothing) applies stablehlo.add across dimensions = [1] : (tensor<?x2xf32>, tensor<f32>) -> tensor<?xf32>

  %less = stablehlo.subtract %n, %three : tensor<i32>
  %count = call @floor_divide(%less, %two) : (tensor<i32>, tensor<i32>) -> tensor<1xi32>
  %steps = stablehlo.dynamic_iota %half, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  %start = stablehlo.reshape %zero : (tensor<i32>) -> tensor<1xi32>
  %stride = stablehlo.reshape %one : (tensor<i32>) -> tensor<1xi32>
  %first = stablehlo.real_dynamic_slice %steps, %start, %count, %stride : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  %all = stablehlo.concatenate %sums, %first, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %all : tensor<?xf32>
}

func.func private @floor_divide(%a: tensor<i32>, %b: tensor<i32>) -> tensor<1xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %truncated = stablehlo.divide %a, %b : tensor<i32>
  %sign_a = stablehlo.sign %a : tensor<i32>
  %sign_b = stablehlo.sign %b : tensor<i32>
  %differ = stablehlo.compare NE, %sign_a, %sign_b : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %rest = stablehlo.remainder %a, %b : tensor<i32>
  %inexact = stablehlo.compare NE, %rest, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %lowers = stablehlo.and %differ, %inexact : tensor<i1>
  %lowered = stablehlo.subtract %truncated, %one : tensor<i32>
  %floor = stablehlo.select %lowers, %lowered, %truncated : tensor<i1>, tensor<i32>
  %list = stablehlo.reshape %floor : (tensor<i32>) -> tensor<1xi32>
  return %list : tensor<1xi32>
}
