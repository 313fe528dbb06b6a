"""Seeded, generated kernels and terms: nothing that is proved may ever fault."""
# ruff: noqa: E501

import itertools
import random
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch

import tilewright
from tilewright import execute, host
from tilewright.compat.versions import triton_release
from tilewright.prover import algebra, obligations
from tilewright.prover.facts import Facts
from tilewright.prover.rules.interpreter import interpret
from tilewright.prover.solver import Model, clock, solve
from tilewright.prover.symbolic_launch import of_launch
from tilewright.prover.terms import term, variable
from tilewright.prover.verification import KINDS

HEAD = "import torch, triton, triton.language as tl\n"
DEFINITION = """
@triton.jit(do_not_specialize=["rows", "cols", "pitch"])
def kernel(x_ptr, out_ptr, rows, cols, pitch):
    row = tl.program_id(0)"""
# In each [a|b|c] the first is right, and the others are mistakes, of which some do no harm.
ROW_KERNELS = [
    """
    for first in range([0|1|-1], [cols|cols + 1|cols - 1], [8|4|16]):
        col = first + tl.arange(0, 8)
        at = row * [pitch|cols|pitch + 1|rows] + col
        x = tl.load(x_ptr + at, mask=[col < cols|col <= cols|first < cols|at < rows * pitch])
        tl.store(out_ptr + row * [cols|cols - 1|8|0] + col, x + [row|0], mask=[col < cols|col < 8])
    """,
    """
    col = tl.arange(0, 8)
    source, target = x_ptr + row * pitch + col, out_ptr + row * cols + col
    for step in range([tl.cdiv(cols, 8)|cols // 8|cols // 8 + 1]):
        inside = col < cols - step * [8|7|9]
        tl.store(target, tl.load(source, mask=inside) + row, mask=[inside|col < cols])
        source += [8|9|-8]
        target += [8|16|0]
    """,
    """
    first, col = 0, tl.arange(0, 8)
    while first [<|<=] cols:
        first += 8
        if row [>= rows|> rows|== 2]:
            x = tl.zeros((8,), tl.float32)
        else:
            back = [cols - 1 - col|cols - col|col ^ 1|col % cols|(col + 1) % cols|(col - 3) % cols]
            x = tl.load(x_ptr + row * pitch + back, mask=col < cols)
            tl.store(out_ptr + row * cols + ([col|col & -2|col >> 1|col + (col & 4)]), x + row, mask=col < cols)
        col += [8|16|-8]
    """,
    """
    if row [>=|>] rows:
        return
    pair = tl.arange(0, 4)
    at = [tl.interleave(2 * pair, 2 * pair + 1)|tl.interleave(pair, pair + 5)|tl.interleave(pair, -pair)]
    tile = tl.reshape(at, (2, 4))
    moved = [tl.reshape(tl.trans(tile), (8,))|at]
    same = tl.reshape(tl.trans(tl.arange(0, 2)[:, None] * 4 + pair[None, :]), (8,))
    x = tl.load(x_ptr + row * pitch + moved, mask=[same|moved|tl.arange(0, 8)] < cols)
    even, odd = tl.split(tl.reshape(at, (4, 2)))
    tl.store(out_ptr + row * cols + [odd|even|odd + 1], tl.sum(x) + row, mask=[odd|even] < cols)
    """,
    """
    flat = (row * 8 + tl.arange(0, 8))[.to(tl.int32)|.to(tl.int8)| - 1|.to(tl.int64)]
    inside = flat < [rows * cols|rows * pitch|rows * cols + 1]
    at = flat // cols * [pitch|cols] + [flat % cols|flat % 8|tl.minimum(flat, cols - 1)|tl.minimum(flat, cols)]
    x = tl.load(x_ptr + tl.where([inside|flat >= 0], at, 0))
    tl.[store|atomic_add](out_ptr + [flat|flat // 2|tl.maximum(flat - 1, 0)], x + row, mask=inside)
    """,
]
LAUNCH = """
def launch(x):
    rows, cols = x.shape
    out = torch.zeros(rows, cols, device=x.device)
    kernel[([rows|rows + 1|triton.cdiv(rows * cols, 8)],)](x, out, rows, cols, x.stride(0))
"""
SHAPES = [(1, 1), (1, 9), (2, 1), (2, 8), (3, 5), (3, 16), (4, 17), (5, 7), (9, 2), (19, 23)]


def generate(seed, folder):
    chance = random.Random(seed)

    def pick(choices):
        options = re.split(r"\|", choices[1])
        return chance.choice(options[1:]) if chance.random() < 0.17 else options[0]

    text = HEAD + DEFINITION + ROW_KERNELS[seed % len(ROW_KERNELS)].rstrip(" ") + LAUNCH
    path = Path(folder) / f"generated_{seed}.py"
    path.write_text(re.sub(r"\[([^\[\]]*\|[^\[\]]*)\]", pick, text))
    return runpy.run_path(str(path))["launch"]


class Both:
    """Gives each launch to the prover and to the executor."""

    def __init__(self):
        self.results = []

    def launch(self, launch):
        deadline = clock() + 20
        open_conditions = obligations.open_conditions(interpret(of_launch(launch), deadline))
        cleared = not any(each.witness((), deadline) for each in open_conditions)
        outcome = execute.run(launch, execute.Options(threads=1))
        assert not outcome.unchecked
        self.results.append((cleared, [it.kind for it in outcome.findings if it.kind in KINDS]))


def hold_against_executor(seed, folder):
    launch, gap = generate(seed, folder), 3 * (seed % 2)
    proof = tilewright.prove(launch, torch.empty(4, 16 + gap)[:, :16], max_elements=2**20)
    shapes = SHAPES + ([proof.counterexample.shapes["x"]] if proof.counterexample else [])
    both = Both()
    with host.emulate(tilewright.target("sm_90"), both):
        for rows, cols in shapes:
            launch(torch.randn(rows, cols + gap, device="cuda")[:, :cols])
    for shape, (cleared, faults) in zip(shapes, both.results, strict=True):
        assert not (faults and cleared), (seed, shape, faults)
        assert not (faults and proof.verdict == "proved"), (seed, shape, faults)
    return proof.verdict


def test_nothing_that_is_proved_faults_at_sampled_shapes(tmp_path):
    verdicts = Counter(hold_against_executor(seed, tmp_path) for seed in range(15))
    assert verdicts["proved"] >= 4
    assert verdicts["refuted"] >= 4


def random_term(chance, leaves, depth):
    """Return a term, and what Python makes of it."""
    if depth == 0:
        at, number = chance.randrange(len(leaves) + 1), chance.randint(-4, 6)
        return (
            (leaves[at], lambda xs: xs[at])
            if at < len(leaves)
            else (term(number), lambda _: number)
        )
    (a, f), (b, g) = (random_term(chance, leaves, chance.randrange(depth)) for _ in range(2))
    return chance.choice(
        [
            (a + b, lambda xs: f(xs) + g(xs)),
            (a - b, lambda xs: f(xs) - g(xs)),
            (a * b, lambda xs: f(xs) * g(xs)),
            (algebra.quotient(a, b), lambda xs: f(xs) // max(g(xs), 1)),
            (algebra.remainder(a, b), lambda xs: f(xs) % max(g(xs), 1)),
            (algebra.minimum(a, b), lambda xs: min(f(xs), g(xs))),
            (algebra.maximum(a, b), lambda xs: max(f(xs), g(xs))),
            (algebra.choose(algebra.less(a, 1), b, a), lambda xs: g(xs) if f(xs) < 1 else f(xs)),
            (algebra.differ(a, b), lambda xs: int(f(xs) != g(xs))),
        ]
    )


def test_the_facts_and_the_solver_agree_with_trying_every_value():
    ranges, quick = [range(-2, 4), range(5), range(1, 6)], 0
    points = list(itertools.product(*ranges))
    for seed in range(300):
        chance = random.Random(seed)
        leaves = [variable(each[0], each[-1]) for each in ranges]
        made = [random_term(chance, leaves, 3) for _ in range(3)]
        *given, fault = conditions = [algebra.nonnegative(value) for value, _ in made]
        possible = any(all(meaning(at) >= 0 for _, meaning in made) for at in points)
        point = chance.choice(points)
        model = Model({leaf.atom: value for leaf, value in zip(leaves, point, strict=True)})
        assert [model[value] for value, _ in made] == [meaning(point) for _, meaning in made]
        assert bool(solve(conditions, clock() + 20)) == possible, seed
        if Facts(given).exclude(fault):
            assert not possible, seed
            quick += 1
    assert quick > 30


# Each body is safe where S is 0, and at fault where it is 1. `x` has 64 items, and there are 4 programs.
RULE_CASES = {
    "scan": "tl.load(x + 47 + S + tl.cumsum((i >= 0).to(tl.int32), 0), volatile=True)",
    "maximum": "tl.load(x + tl.max(p * 16 + i) + S, volatile=True)",
    "argmax": "tl.load(x + 48 + S + tl.argmax(i.to(tl.float32), 0), volatile=True)",
    "sum": "tl.load(x + 47 + S + tl.sum((i >= 0).to(tl.int32)), volatile=True)",
    "gather": "tl.load(x + tl.gather(i * 4 + 3 + S, 15 - i, 0), volatile=True)",
    "shift": "tl.load(x + (p << 4 | i) + S, volatile=True)",
    "unsigned": "tl.load(x + i, mask=i.to(tl.uint32) - S < 99, volatile=True)",
    "narrow": "tl.load(x + i, mask=(i * 8 + 7 + S).to(tl.int8) >= 0, volatile=True)",
    "hash": "h = (i + 7) * 1640531527\n    tl.load(x + (h if S else h & 63), volatile=True)",
    "remainder": "tl.load(x + (i - S) % 7, volatile=True)",
    "same value": "tl.store(out + i, tl.load(x + i + S * p) * 2)",
    "in place": "tl.store(x + p * 16 + i, tl.load(x + (p * 16 + i + S) % 64) + 1)",
    "atomic": "tl.atomic_add(out + i, 1.0, sem='relaxed')\n    tl.store(x + p, tl.load(out + 16 - S))",
    "wider": "tl.store(out.to(tl.pointer_type(tl.int64)) + p * 8 + i + S, p, mask=i < 8)",
    "either": "tl.load(tl.where(p < 2, x + 48, out + 48 + S) + i, volatile=True)",
    "nested": "q = x\n    for a in range(n):\n        for b in range(n):\n            q += 4\n    tl.load(q - 1 + S, volatile=True)",
    "carried wrap": "k = 0\n    for a in range(n):\n        k += 2**29 - 1 + S\n    tl.load(x + i, mask=i < k, volatile=True)",
    "binary search": "lo, hi = 0, 64 + S\n    while lo < hi:\n        mid = (lo + hi) // 2\n        if tl.load(x + mid) < 99:\n            lo = mid + 1\n        else:\n            hi = mid\n    tl.store(out + p, lo)",
    "after a search": "lo, hi = 0, 63 + S\n    while lo < hi:\n        mid = (lo + hi) // 2\n        if tl.load(x + mid) < 99:\n            lo = mid + 1\n        else:\n            hi = mid\n    tl.store(out + p, tl.load(x + lo))",
    "call": "tl.store(apart(out, p + S) + i, p)",
    "descriptor": "d = tl.make_tensor_descriptor(out, [n + S, 16], [16, 1], [2, 16])\n    d.store([2 * p, 0], tl.zeros((2, 16), tl.float32))",
    "descriptor from below zero": "d = tl.make_tensor_descriptor(out - 16 * S, [n, 16], [16, 1], [2, 16])\n    d.store([2 * p - 3, 0], tl.zeros((2, 16), tl.float32))",
    "block pointer": "b = tl.make_block_ptr(x, (64 + S,), (1,), (0,), (32,), (0,))\n    for a in range(n):\n        tl.store(out + p, tl.sum(tl.load(b, boundary_check=(0,))))\n        b = tl.advance(b, (32,))",
}  # fmt: skip


@pytest.mark.parametrize("name", RULE_CASES)
def test_a_rule_is_exact_on_both_sides_of_the_boundary(name, tmp_path):
    if name == "block pointer" and triton_release() >= (3, 9):
        pytest.skip("Triton 3.9 has no block pointers")
    path = tmp_path / "rule.py"
    path.write_text(
        f"{HEAD}@triton.jit(noinline=True)\ndef apart(out, p):\n    return out + 16 * p\n"
        "@triton.jit\ndef kernel(x, out, n, S: tl.constexpr):\n"
        f"    p, i = tl.program_id(0), tl.arange(0, 16)\n    {RULE_CASES[name]}\n"
    )
    kernel, both = runpy.run_path(str(path))["kernel"], Both()
    with host.emulate(tilewright.target("sm_90"), both):
        for mistake in (0, 1):
            kernel[(4,)](torch.randn(64, device="cuda"), torch.zeros(64, device="cuda"), 4, mistake)
    assert [(cleared, bool(faults)) for cleared, faults in both.results] == [
        (True, False),
        (False, True),
    ]
