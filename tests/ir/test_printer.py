import triton
import triton.language as tl

from tilewright import ir
from tilewright.ir.simplify import simplify

MODULE = r"""
#loc = loc("/home/kernels/k.py":3:5)
"builtin.module"() ({
  "tt.func"() <{sym_name = "k"}> ({
  ^bb0(%p: !tt.ptr<f32>, %n: i32):
    %0 = "arith.constant"() <{value = 1 : i32}> : () -> i32 loc(unknown)
    "scf.for"(%0, %n, %0) ({
    ^bb0(%i: i32):
      %1 = "arith.cmpi"(%i, %n) <{predicate = 6 : i64}> : (i32, i32) -> i1 loc(#loc)
      %2 = "tt.load"(%p, %1) <{operandSegmentSizes = array<i32: 1, 1, 0>}> : (!tt.ptr<f32>, i1) -> f32 loc(#loc1)
      "scf.yield"() : () -> () loc(unknown)
    }) : (i32, i32, i32) -> () loc(#loc)
    "cf.br"(%n)[^bb1] : (i32) -> () loc(unknown)
  ^bb1(%m: i32):
    %3 = "x.y"(%p, %m) {note = "hi"} : (!tt.ptr<f32>, i32) -> tensor<2x4x!tt.ptr<f32>> loc(unknown)
    "tt.return"() : () -> () loc(unknown)
  }) : () -> () loc(#loc)
}) : () -> () loc(#loc)
#loc1 = loc(callsite(#loc at "main.py":9:1))
"""  # noqa: E501

PRINTED = """\
public func k
  ^0(%0: ptr<f32>, %1: i32):
    %2 = arith.constant {value=1} : i32
    scf.for lb=%2 ub=%1 step=%2  // k.py:3
      body ^0(%3: i32):
        %4 = arith.cmpi lhs=%3 rhs=%1 {predicate=ult} : i1  // k.py:3
        %5 = tt.load ptr=%0 mask=%4 : f32  // k.py:3 from main.py:9
        scf.yield
    cf.br dest_operands=[%1] -> ^1
  ^1(%6: i32):
    %7 = x.y operands=[%0, %6] {note='hi'} : 2x4xptr<f32>
    tt.return"""


def test_a_module_prints_with_operand_names_enums_and_source_lines():
    assert str(ir.parse(MODULE)) == PRINTED


def test_a_simplified_kernel_prints_its_accesses():
    lines = str(simplify(ir.parse(MODULE), lower_only=True)).splitlines()
    assert lines[:3] == ["^0(%0: ptr<f32>, %1: i32):", "  tw.inline", "    body ^0:"]
    access = "%5 = tw.access ptr=%0 mask=%4 {access=load through a pointer} : f32  // k.py:3"
    assert any(access in line for line in lines)


@triton.jit
def kernel(x, n):
    tile = tl.make_tensor_descriptor(x, [n, 16], [16, 1], [16, 16]).load([0, 0])
    while n > 0:
        n = tl.multiple_of(n // 2, 2)
        if n > 4:
            tl.atomic_add(x, tl.sum(tl.dot(tile, tile)), sem="release")


def test_every_operation_of_a_real_kernel_gets_one_line(parse_kernel):
    module = parse_kernel(kernel, "*fp32", "i32")
    for root in (module, simplify(module)):
        lines = [line for line in str(root).splitlines() if "^" not in line and "func" not in line]
        ops = list(root.walk())
        assert len(lines) == len(ops)
        assert all(op.name in line for op, line in zip(ops, lines, strict=True))
    assert "access=atomic_update fadd releases through a pointer" in str(root)
