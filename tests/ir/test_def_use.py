import pytest
import triton
import triton.language as tl

from tilewright import ir
from tilewright.ir.simplify import simplify


@triton.jit(noinline=True)
def pick(first, second, flag):
    if flag > 0:
        return first
    return second


@triton.jit
def kernel(out, x, y, flag, start, stop, unused):
    total = x
    for i in range(start, stop):
        for _ in range(stop):
            total = total * i
    tl.store(out, pick(total, y, flag))


@pytest.fixture(params=["parsed", "simplified"])
def analyzed(request, parse_kernel):
    """The kernel's chains, its parameters by name, and its operations by name."""
    root = parse_kernel(kernel, "*i32", *["i32"] * 6)
    parameters = root.entry.parameters
    if request.param == "simplified":
        root = simplify(root)
        parameters = root.arguments
    ops = {"store" if op.effect else op.name: op for op in root.walk()}
    return ir.DefUse(root), dict(zip(kernel.arg_names, parameters, strict=True)), ops


def names(parameters, values):
    return {name for name, value in parameters.items() if value in values}


def test_a_backward_slice_follows_data_through_loops_and_calls(analyzed):
    chains, parameters, ops = analyzed
    assert names(parameters, chains.backward_slice([ops["store"].value])) == {"x", "y", "start"}


def test_a_slice_follows_copies_but_no_operation_that_it_is_told_to_stop_at(analyzed):
    chains, parameters, ops = analyzed
    found = chains.backward_slice([ops["store"].value], through=lambda op: op.name != "arith.muli")
    assert names(parameters, found) == {"x", "y"}
    assert ops["arith.muli"].result in found


def test_definitions_users_and_depths(analyzed):
    chains, parameters, ops = analyzed
    product = ops["arith.muli"]
    assert chains.definitions[product.result] is product
    assert chains.users[parameters["out"]] == [ops["store"]]
    assert chains.users[parameters["unused"]] == []
    depths = map(chains.loop_depth, (ops["store"], product, product.lhs, product.rhs))
    assert list(depths) == [0, 2, 2, 1]
