// Hurwitz's zeta and the polygamma functions against mpmath, and then at their poles and outside
// their domains. A result is a sum of about 16 rounded terms.
func.func @zeta() {
  %a = stablehlo.constant dense<[2.0, 1.5, 3.0, 20.0, 2.0, 5.0, 1.0625, 1.0, 0.5, 2.0, 3.0, 2.5]> : tensor<12xf64>
  %b = stablehlo.constant dense<[1.0, 0.25, 40.0, 20.0, -20.25, -0.75, 3.0, 2.0, 2.0, -3.0, 0.0, -0.5]> : tensor<12xf64>
  %exact = stablehlo.constant dense<[1.6449340668482264e+00, 1.0213055360466601e+01, 3.2041013591764929e-04, 1.5586961837506387e-26, 1.9691025351008712e+01, 1.0201349827570333e+03, 1.5102946006305734e+01, 0x7FF0000000000000, 0x7FF8000000000000, 0x7FF0000000000000, 0x7FF8000000000000, 0x7FF8000000000000]> : tensor<12xf64>
  %double = chlo.zeta %a, %b : tensor<12xf64>, tensor<12xf64> -> tensor<12xf64>
  check.expect_close %double, %exact, max_ulp_difference = 16 : tensor<12xf64>, tensor<12xf64>
  %c = stablehlo.convert %a : (tensor<12xf64>) -> tensor<12xf32>
  %d = stablehlo.convert %b : (tensor<12xf64>) -> tensor<12xf32>
  %rounded = stablehlo.convert %exact : (tensor<12xf64>) -> tensor<12xf32>
  %single = chlo.zeta %c, %d : tensor<12xf32>, tensor<12xf32> -> tensor<12xf32>
  check.expect_close %single, %rounded, max_ulp_difference = 16 : tensor<12xf32>, tensor<12xf32>
  return
}

func.func @polygamma() {
  %a = stablehlo.constant dense<[0.0, 1.0, 2.0, 7.0, 1.0, 2.0, -1.0, 1.5]> : tensor<8xf64>
  %b = stablehlo.constant dense<[2.5, 1.0, 0.125, 12.0, -30.5, -0.25, 2.0, 2.0]> : tensor<8xf64>
  %exact = stablehlo.constant dense<[7.0315664064524319e-01, 1.6449340668482264e+00, -1.0257533381181356e+03, 2.6599144024323067e-05, 9.8373491328206857e+00, 1.2269736678366236e+02, 0x7FF8000000000000, 0x7FF8000000000000]> : tensor<8xf64>
  %double = chlo.polygamma %a, %b : tensor<8xf64>, tensor<8xf64> -> tensor<8xf64>
  check.expect_close %double, %exact, max_ulp_difference = 16 : tensor<8xf64>, tensor<8xf64>
  %c = stablehlo.convert %a : (tensor<8xf64>) -> tensor<8xf32>
  %d = stablehlo.convert %b : (tensor<8xf64>) -> tensor<8xf32>
  %rounded = stablehlo.convert %exact : (tensor<8xf64>) -> tensor<8xf32>
  %single = chlo.polygamma %c, %d : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  check.expect_close %single, %rounded, max_ulp_difference = 16 : tensor<8xf32>, tensor<8xf32>
  return
}

func.func @main() {
  call @zeta() : () -> ()
  call @polygamma() : () -> ()
  return
}
