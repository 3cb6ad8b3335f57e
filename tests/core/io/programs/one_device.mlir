// What exporters write for one device beside arithmetic, with the values that it must give.
module attributes {mhlo.num_partitions = 1 : i32} {
  sdy.mesh @mesh = <["a"=1]>

  func.func @swap(%pair: tuple<tensor<2xf32>, tuple<!stablehlo.token, tensor<i32>>>) -> tuple<tensor<i32>, tensor<2xf32>> {
    %x = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<2xf32>, tuple<!stablehlo.token, tensor<i32>>>) -> tensor<2xf32>
    %inner = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2xf32>, tuple<!stablehlo.token, tensor<i32>>>) -> tuple<!stablehlo.token, tensor<i32>>
    %n = stablehlo.get_tuple_element %inner[1] : (tuple<!stablehlo.token, tensor<i32>>) -> tensor<i32>
    %swapped = stablehlo.tuple %n, %x : tuple<tensor<i32>, tensor<2xf32>>
    return %swapped : tuple<tensor<i32>, tensor<2xf32>>
  }

  func.func @tuples(%x: tensor<2xf32>) {
    %first = stablehlo.create_token : !stablehlo.token
    %token = stablehlo.after_all %first, %first : !stablehlo.token
    %n = stablehlo.constant dense<7> : tensor<i32>
    %inner = stablehlo.tuple %token, %n : tuple<!stablehlo.token, tensor<i32>>
    %pair = stablehlo.tuple %x, %inner : tuple<tensor<2xf32>, tuple<!stablehlo.token, tensor<i32>>>
    %swapped = call @swap(%pair) : (tuple<tensor<2xf32>, tuple<!stablehlo.token, tensor<i32>>>) -> tuple<tensor<i32>, tensor<2xf32>>
    %a = stablehlo.get_tuple_element %swapped[0] : (tuple<tensor<i32>, tensor<2xf32>>) -> tensor<i32>
    %b = stablehlo.get_tuple_element %swapped[1] : (tuple<tensor<i32>, tensor<2xf32>>) -> tensor<2xf32>
    check.expect_eq_const %a, dense<7> : tensor<i32>
    check.expect_eq_const %b, dense<[1.0, 2.0]> : tensor<2xf32>
    return
  }

  func.func @collectives(%x: tensor<2xf32>) {
    %y:2 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a"}]>] out_shardings=[<@mesh, [{"a"}]>, <@mesh, [{}]>] manual_axes={"a"} (%part: tensor<2xf32>) {
      %sum = "stablehlo.all_reduce"(%part) <{replica_groups = dense<0> : tensor<1x1xi64>}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }) : (tensor<2xf32>) -> tensor<2xf32>
      %unsent = "stablehlo.collective_permute"(%part) <{source_target_pairs = dense<> : tensor<0x2xi64>}> : (tensor<2xf32>) -> tensor<2xf32>
      sdy.return %sum, %unsent : tensor<2xf32>, tensor<2xf32>
    } : (tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
    sdy.sharding_group %y#0 group_id=0 : tensor<2xf32>
    %z = sdy.all_reduce {"a"} %y#0 out_sharding=<@mesh, [{}]> : tensor<2xf32>
    %id = stablehlo.partition_id : tensor<ui32>
    check.expect_eq_const %z, dense<[1.0, 2.0]> : tensor<2xf32>
    check.expect_eq_const %y#1, dense<0.0> : tensor<2xf32>
    check.expect_eq_const %id, dense<0> : tensor<ui32>
    return
  }

  func.func @runs_of_rows() {
    %rows = stablehlo.constant dense<[[1], [2], [3], [4]]> : tensor<4x1xi32>
    %target = stablehlo.constant dense<9> : tensor<5x1xi32>
    %from = stablehlo.constant dense<[2, 0]> : tensor<2xi32>
    %counts = stablehlo.constant dense<[2, 1]> : tensor<2xi32>
    %to = stablehlo.constant dense<[0, 3]> : tensor<2xi32>
    %y = stablehlo.custom_call @ragged_all_to_all(%rows, %target, %from, %counts, %to, %counts) {backend_config = {replica_groups = dense<0> : tensor<1x1xi64>}} : (tensor<4x1xi32>, tensor<5x1xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<5x1xi32>
    check.expect_eq_const %y, dense<[[3], [4], [9], [1], [9]]> : tensor<5x1xi32>
    return
  }

  // The published answers of both generators for a key and a counter of zeros.
  func.func @generators() {
    %zeros = stablehlo.constant dense<0> : tensor<2xui64>
    %next, %a = stablehlo.rng_bit_generator %zeros, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)
    %last, %b = stablehlo.rng_bit_generator %zeros, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
    check.expect_eq_const %a, dense<[0x6B200159, 0x99BA4EFE]> : tensor<2xui32>
    check.expect_eq_const %b, dense<[0x6627E8D5, 0xE169C58D, 0xBC57AC4C]> : tensor<3xui32>
    check.expect_eq_const %next, dense<[0, 1]> : tensor<2xui64>
    check.expect_eq %next, %last : tensor<2xui64>
    return
  }

  func.func @is_less(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }

  func.func @smallest() {
    %x = stablehlo.constant dense<[3.0, -1.0, 4.0, 1.0]> : tensor<4xf32>
    %places = stablehlo.iota dim = 0 : tensor<4xi32>
    %most = stablehlo.constant dense<0x7F800000> : tensor<f32>
    %none = stablehlo.constant dense<-1> : tensor<i32>
    %y:2 = stablehlo.custom_call @ApproxTopK(%x, %places, %most, %none) {called_computations = [@is_less], mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}} : (tensor<4xf32>, tensor<4xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
    check.expect_eq_const %y#0, dense<[-1.0, 1.0]> : tensor<2xf32>
    check.expect_eq_const %y#1, dense<[1, 3]> : tensor<2xi32>
    return
  }

  // The last row is in no group.
  func.func @ragged() {
    %x = stablehlo.constant dense<[[1.0], [2.0], [3.0], [4.0]]> : tensor<4x1xf32>
    %w = stablehlo.constant dense<[[[10.0]], [[100.0]]]> : tensor<2x1x1xf32>
    %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
    %rows = "chlo.ragged_dot"(%x, %w, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (tensor<4x1xf32>, tensor<2x1x1xf32>, tensor<2xi32>) -> tensor<4x1xf32>
    %sums = "chlo.ragged_dot"(%x, %x, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>} : (tensor<4x1xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<2x1x1xf32>
    check.expect_eq_const %rows, dense<[[10.0], [200.0], [300.0], [0.0]]> : tensor<4x1xf32>
    check.expect_eq_const %sums, dense<[[[1.0]], [[13.0]]]> : tensor<2x1x1xf32>
    return
  }

  func.func @broadcasting(%x: tensor<2xf32>) {
    %table = arith.constant dense_resource<table> : tensor<2x2xf32>
    %rows = chlo.broadcast_add %table, %x : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
    %columns = chlo.broadcast_compare %x, %table {broadcast_dimensions = array<i64: 0>, comparison_direction = #chlo<comparison_direction EQ>} : (tensor<2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
    %low = "chlo.constant_like"(%x) {value = 0xFF800000 : f32} : (tensor<2xf32>) -> tensor<2xf32>
    %is_inf = chlo.is_inf %low : tensor<2xf32> -> tensor<2xi1>
    %is_high = chlo.is_pos_inf %low : tensor<2xf32> -> tensor<2xi1>
    check.expect_eq_const %rows, dense<[[2.0, 4.0], [2.0, 6.0]]> : tensor<2x2xf32>
    check.expect_eq_const %columns, dense<[[true, false], [false, false]]> : tensor<2x2xi1>
    check.expect_eq_const %is_inf, dense<true> : tensor<2xi1>
    check.expect_eq_const %is_high, dense<false> : tensor<2xi1>
    return
  }

  func.func @main() {
    %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
    call @tuples(%x) : (tensor<2xf32>) -> ()
    call @collectives(%x) : (tensor<2xf32>) -> ()
    call @runs_of_rows() : () -> ()
    call @generators() : () -> ()
    call @smallest() : () -> ()
    call @ragged() : () -> ()
    call @broadcasting(%x) : (tensor<2xf32>) -> ()
    return
  }
}

{-#
  dialect_resources: {
    builtin: {
      table: "0x040000000000803F000000400000803F00008040"
    }
  }
#-}
