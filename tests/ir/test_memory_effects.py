from dataclasses import replace

import pytest
import triton
import triton.language as tl
from effect_kernels import branching_inside, called, carried, chosen, swapped

from tilewright import ir


@triton.jit
def carried_by_while(a, b, c, count):
    while count > 0:
        tl.store(b, tl.load(a))
        a, b, count = a + 1, b + count, count - 1


@triton.jit
def through_a_descriptor(a, b, c, count):
    out = tl.make_tensor_descriptor(b, [count], [1], [4])
    out.store([0], tl.load(a + tl.arange(0, 4)))


@triton.jit
def indexed_by_data(a, b, c, count):
    tl.store(b + tl.load(a), 0)


@triton.jit
def through_a_loaded_address(a, b, c, count):
    tl.store(tl.load(a).to(tl.pointer_type(tl.int32)), 0)


@triton.jit
def assembly_on_a_pointer(a, b, c, count):
    tl.inline_asm_elementwise("st.global.u32 [$1], 0;", "=r,l", [b], tl.int32, False, 1)


@triton.jit
def assembly_on_an_address(a, b, c, count):
    address = c.to(tl.int64) + 8
    tl.inline_asm_elementwise("opaque $1;", "=r,l", [address], tl.int32, False, 1)


@triton.jit
def assembly_on_a_loaded_address(a, b, c, count):
    tl.inline_asm_elementwise("opaque $1;", "=r,l", [tl.load(a)], tl.int32, False, 1)


@triton.jit
def assembly_that_only_loads(a, b, c, count):
    tl.store(
        b, tl.inline_asm_elementwise("ld.global.u64 $0, [$1];", "=l,l", [a], tl.int64, True, 1)
    )


@triton.jit
def pure_assembly(a, b, c, count):
    tl.store(b, tl.inline_asm_elementwise("mov.b64 $0, $1;", "=l,l", [a], tl.int64, True, 1))


@triton.jit
def assembly_without_an_address(a, b, c, count):
    tl.store(b, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [count], tl.int32, False, 1))


def points_to(module):
    """Spell the reads, writes and updates as parameters' names, with `?` for other memory."""
    effects = ir.memory_effects(module)
    return tuple(
        "".join("abcn"[position] for position in sorted(each.parameters)) + "?" * each.other_memory
        for each in (effects.reads, effects.writes, effects.updates)
    )


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (carried, ("a", "b", "")),
        (carried_by_while, ("a", "b", "")),
        (swapped, ("ab", "ab", "")),
        (chosen, ("abc", "bc", "bc")),
        (called, ("a", "c", "")),
        (branching_inside, ("a", "b", "")),
        (through_a_descriptor, ("a", "b", "")),
        (indexed_by_data, ("a", "b", "")),
        (through_a_loaded_address, ("a", "?", "")),
        (assembly_on_a_pointer, ("b", "b", "b")),
        (assembly_on_an_address, ("c", "c", "c")),
        (assembly_on_a_loaded_address, ("a?", "?", "?")),
        (assembly_that_only_loads, ("a", "b", "")),
        (pure_assembly, ("", "b", "")),
        (assembly_without_an_address, ("", "b", "")),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_effects_name_the_parameters_that_can_reach_an_access(parse_kernel, kernel, expected):
    assert points_to(parse_kernel(kernel, "*i64", "*i64", "*i64", "i32")) == expected


def test_an_unknown_operation_may_do_anything(parse_kernel):
    entry = parse_kernel(carried, "*i64", "*i64", "*i64", "i32").entry
    (block,) = entry.body
    unknown = ir.Op("tt.not_yet_invented", entry.parameters[2:], (), {})
    body = (replace(block, ops=(unknown, *block.ops)),)
    assert points_to(ir.Module({"k": replace(entry, body=body)})) == ("ac?", "bc?", "c?")
