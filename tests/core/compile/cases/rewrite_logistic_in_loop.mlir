// passes: rewrite rewrite
// The pattern sees a constant that lies outside the loop, where MLIR's passes put it.
func.func @main(%x: tensor<8xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<8xf32>
  %r:2 = stablehlo.while(%v = %x, %more = %go) : tensor<8xf32>, tensor<i1>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %minus = stablehlo.negate %v : tensor<8xf32>
    %e = stablehlo.exponential %minus : tensor<8xf32>
    %sum = stablehlo.add %one, %e : tensor<8xf32>
    %y = stablehlo.divide %one, %sum : tensor<8xf32>
    %stop = stablehlo.not %more : tensor<i1>
    stablehlo.return %y, %stop : tensor<8xf32>, tensor<i1>
  }
  return %r#0 : tensor<8xf32>
}
// | func.func @main(%0: tensor<8xf32> {tenon.name = "arg0"}, %1: tensor<i1> {tenon.name = "arg1"}) -> (tensor<8xf32>) {
// |   %2, %3 = "stablehlo.while"(%0, %1) ({
// |   ^bb0(%4: tensor<8xf32>, %5: tensor<i1>):
// |     stablehlo.return %5 : tensor<i1>
// |   }, {
// |   ^bb0(%6: tensor<8xf32>, %7: tensor<i1>):
// |     %8 = "stablehlo.logistic"(%6) : (tensor<8xf32>) -> tensor<8xf32>
// |     %9 = "stablehlo.not"(%7) : (tensor<i1>) -> tensor<i1>
// |     stablehlo.return %8, %9 : tensor<8xf32>, tensor<i1>
// |   }) : (tensor<8xf32>, tensor<i1>) -> (tensor<8xf32>, tensor<i1>)
// |   return %2 : tensor<8xf32>
// | }
