"""Each kernel asserts, as it compiles in a worker, that what it names has arrived."""

import dataclasses
import enum
import importlib.util
import math
import sys
import threading
import types
from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.libdevice import rsqrt
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.targets import target
from tilewright.targets.serialization import serialize

X = torch.zeros(64)
WIDTH = tl.constexpr(16)
KINDS = tl.constexpr((tl.float16, tl.int8))
TABLE = {"small": 2, "large": 8}
LOCK = threading.Lock()
exp = tl.exp


@pytest.fixture
def failure(builder):
    def of(kernel, *args, on="sm_90", **kwargs):
        return (
            builder.build(serialize(kernel, args, kwargs), target(on), "front end").result().failure
        )

    return of


def plain_helper(size):
    return int(math.log2(size)) * TABLE["large"]


@triton.constexpr_function
def derived(size, extra=3):
    return plain_helper(size) + extra


@triton.jit
def depth(N: tl.constexpr, START: tl.constexpr = WIDTH):
    return START if N == 0 else depth(N - 1) + 1


@triton.jit
def twice(x):
    return x * 2


@triton.jit
def uses_globals(x, EXPECTED: tl.constexpr):
    tl.static_assert(derived(WIDTH) == EXPECTED)
    tl.static_assert(KINDS[1] == tl.int8)
    tl.store(x, exp(rsqrt(tl.load(x))) + triton.cdiv(WIDTH, 3) + depth(2))


def test_constants_helpers_and_libdevice_aliases_are_sent(failure):
    assert failure(uses_globals, X, 35) is None
    wrong = failure(uses_globals, X, 36)
    assert (wrong.message, wrong.skippable) == ("static_assert failed", True)


def test_a_closure_is_sent(failure):
    def make(size, function):
        @triton.jit
        def kernel(x):
            tl.store(x + tl.arange(0, size), function(1.0))

        return kernel

    assert failure(make(tl.constexpr(4), twice), X) is None
    assert "power of 2" in failure(make(tl.constexpr(5), twice), X).message


class Mode(enum.IntEnum):
    FAST = 1
    EXACT = 2


class Pair(NamedTuple):
    pointer: object
    size: object = 4


@dataclasses.dataclass(frozen=True)
class Plan:
    size: int
    mode: Mode

    @property
    def double(self):
        return self.size * 2


@triton.jit
def takes_objects(
    pair, nested, F: tl.constexpr, T: tl.constexpr, P: tl.constexpr, N: tl.constexpr, nothing=None
):
    tl.static_assert(P.double == N)
    tl.static_assert(P.mode == 2)
    tl.static_assert(nothing is None)
    tl.store(pair.pointer + tl.arange(0, pair.size), F(nested[1][0]).to(T))


def test_tuples_types_functions_and_objects_are_sent_as_arguments(failure):
    args = Pair(X, tl.constexpr(4)), (X, (2.5, 7)), twice, tl.bfloat16, Plan(3, Mode.EXACT)
    assert failure(takes_objects, *args, np.int64(6)) is None
    assert failure(takes_objects, *args, 7).skippable


@tl.core._aggregate
class Span:
    start: tl.tensor
    size: tl.constexpr

    @triton.constexpr_function
    def __init__(self, start, size):
        self.start = start
        self.size = tl.constexpr(size)

    @triton.jit
    def offsets(self):
        return self.start + tl.arange(0, self.size)


@tl.core.builtin
def halve(x, _semantic=None):
    return _semantic.truediv(x, 2.0)


def test_aggregates_and_builtins_are_sent(failure):
    @triton.jit
    def kernel(x):
        tl.store(x + Span(tl.program_id(0), 8).offsets(), halve(tl.load(x)))

    assert failure(kernel, X) is None


def test_a_library_module_and_its_patch_of_triton_are_sent_and_leave_no_trace(failure, monkeypatch):
    shim = types.ModuleType("not_importable")
    shim.inner = types.ModuleType("not_importable.inner")
    shim.inner.twice, shim.device, shim.lock = twice, tl.extra.cuda.libdevice, LOCK

    @triton.jit
    def kernel(x):
        tl.store(x, tl.math.added(shim.inner.twice(shim.device.tanh(tl.load(x)))))

    with monkeypatch.context() as patch:
        patch.setattr(tl.math, "added", twice, raising=False)
        assert failure(kernel, X) is None
    assert "added" in failure(kernel, X).message


def test_a_generated_file_is_not_needed_and_errors_keep_their_lines(failure, tmp_path):
    path = tmp_path / "generated.py"
    path.write_text(
        "import triton, triton.language as tl\n"
        "if True:\n"
        "    @triton.jit\n"
        "    def inner(N: tl.constexpr):\n"
        "        return tl.arange(0, N)\n"
        "@triton.jit\n"
        "def outer(x, N: tl.constexpr):\n"
        "    tl.store(x + inner(N), 0)\n"
    )
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.unlink()
    assert "generated" not in sys.modules
    assert failure(module.outer, X, 4) is None
    frames = failure(module.outer, X, 3).frames
    assert [dataclasses.astuple(at) for at in frames] == [(str(path), 5, 16), (str(path), 8, 18)]


@triton.constexpr_function
def asks_outside(really):
    return LOCK.locked() or torch.cuda.is_available() if really else False


def test_what_cannot_be_serialized_matters_only_if_it_is_used(failure):
    @triton.jit
    def kernel(REALLY: tl.constexpr):
        tl.static_assert(not asks_outside(REALLY))

    assert failure(kernel, False) is None
    lost = failure(kernel, True)
    assert lost.inconclusive and "`LOCK`" in lost.message


def test_the_front_end_sees_the_target(failure):
    @triton.jit
    def kernel():
        tl.static_assert(tl.target_info.is_hip())

    assert failure(kernel, on="gfx942") is None
    assert failure(kernel, on="sm_90").skippable


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        (32, 4096, True),
        (3, -7, True),
        (0, 16, True),
        (1.5, 2.5, True),
        (X, X[4:], True),
        (1, 3, False),
        (16, 17, False),
        (2**31 - 16, 2**31, False),
        (-(2**31), -(2**31) - 16, False),
        (2**63 - 16, 2**63, False),
        (X, X[1:], False),
        (X, X.half(), False),
        (X, torch.empty(2**29, device="meta"), False),
        (*(TensorDescriptor(X, [size], [1], [8]) for size in (32, 64)), True),
        (*(TensorDescriptor(X, [64], [1], [size]) for size in (8, 16)), False),
    ],
)
def test_serialized_calls_are_equal_when_triton_would_compile_once(first, second, alike):
    assert (serialize(twice, (first,), {}) == serialize(twice, (second,), {})) is alike


def test_a_change_in_a_helper_s_global_changes_the_serialized_kernel(monkeypatch):
    before = serialize(uses_globals, (X, 35), {})
    monkeypatch.setitem(TABLE, "large", 9)
    assert serialize(uses_globals, (X, 35), {}) != before
