"""Seeded launchers with flags, checks and contracts: what is `complete` never faults on any call."""
# ruff: noqa: E501

import contextlib
import os
import random
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch

import tilewright
from tilewright import execute, host
from tilewright.prover.verification import KINDS

SEEDS = int(os.environ.get("TILEWRIGHT_TEST_SEEDS", "60"))
HEAD = "import torch, triton, triton.language as tl\n"
# In each [a|b|c] the first is right. The others leave a check out, weaken it, or make a mistake.
ROWS = """
@triton.jit(do_not_specialize=["cols", "group", "pitch"])
def kernel(x, y, bias, out, cols, group, pitch, WHOLE: tl.constexpr, FLIP: tl.constexpr):
    row = tl.program_id(0)
    for first in range(0, cols, 8):
        col = first + tl.arange(0, 8)
        inside = col >= 0 if WHOLE else col < cols
        source = [cols - 1 - col|cols - col] if FLIP else col
        total = tl.load(x + row * cols + source, inside) + tl.load(y + [row // group|row] * pitch + col, inside)
        if bias is not None:
            total += tl.load(bias + [col|row + 0 * col], inside)
        else:
            total += tl.load(x + col + [0|1], inside)
        tl.store(out + row * [cols|pitch] + col, total + row, inside)

def launch(x, y, flip, bias=None, fast=False, extra=[False|0]):
    rows, cols = x.shape
    assert [rows % y.shape[0] == 0|rows == y.shape[0]|rows >= y.shape[0]|True]
    assert [y.shape[1] >= cols|y.shape[1] == cols|y.shape[1] in (1, cols)|True]
    if bias is not None and [bias.shape[0] != cols|bias.shape[0] < cols|bias.shape[0] > cols|False]:
        raise ValueError
    out = torch.zeros(rows, cols, device=x.device)
    whole = [fast and cols % 8 == 0|fast|fast and cols % 4 == 0|fast and flip and extra]
    kernel[(rows,)](x, y, bias, out, cols, rows // y.shape[0], y.stride(0), whole, flip)

requires = None
"""
SCATTER = """
@triton.jit(do_not_specialize=["cols"])
def kernel(rows, ids, table, cols, ADD: tl.constexpr):
    col, at = tl.arange(0, 8), tl.load(ids + tl.program_id(0))
    if at [>= 0|!= -1|> -2]:
        row = tl.load(rows + tl.program_id(0) * cols + col, col < cols)
        if ADD:
            tl.atomic_add(table + at * cols + col, row, col < cols)
        else:
            tl.store(table + (at + [0|1]) * cols + col, row, col < cols)

def launch(rows, ids, table, add=False):
    assert rows.shape[1] == table.shape[1] <= 8
    kernel[(len(rows),)](rows, ids, table, rows.shape[1], add)

def requires(rows, ids, table, add):
    assert [len(ids) == len(rows)|len(ids) >= len(rows)|len(ids) <= len(rows)|True]
    assert [ids.min() >= -1|(ids >= 0).all()|not (ids < -2).any()|True]
    assert [ids.max() < len(table)|(ids < len(table)).all()|int(ids[0]) < len(table)|ids.max() <= len(table)]
    return [add or ids.unique().numel() == len(ids)|(ids.diff() > 0).all()|(ids.diff() >= 0).all()|True]
"""
SEGMENTS = """
@triton.jit
def kernel(x, starts, out, CLOSED: tl.constexpr):
    begin, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    for at in range(begin, end + [0|CLOSED]):
        tl.store(out + at, tl.load(x + at) + tl.program_id(0))

def launch(x, starts, closed=False):
    kernel[(len(starts) - [1|0],)](x, starts, torch.zeros_like(x), int(closed))

def requires(x, starts):
    return (
        [starts[0] == 0|starts[0] >= 0|starts.min() >= 0|starts[0] <= 0],
        [starts[-1] == len(x)|starts[-1] <= len(x)|starts.max() <= len(x)|starts[-1] >= len(x)],
        [(starts[1:] >= starts[:-1]).all()|(starts.diff() > 0).all()|(starts[2:] >= starts[:-2]).all()|starts[0] <= starts[-1]],
    )
"""


def draw_rows(chance):
    rows, cols = chance.choice([1, 2, 3, 4, 6]), chance.choice([1, 3, 4, 8, 12, 16])
    other = chance.choice([1, 2, rows, rows, 5]), chance.choice([1, cols, cols, cols + 3, 7])
    bias = chance.choice(
        [None, *(torch.randn(n, device="cuda") for n in (cols, cols, 1, cols + 2))]
    )
    x, y = (torch.randn(shape, device="cuda") for shape in ((rows, cols), other))
    flip, fast, extra = (chance.random() < 0.5 for _ in range(3))
    return {"x": x, "y": y, "flip": flip, "bias": bias, "fast": fast, "extra": extra}


def draw_scatter(chance):
    count, slots, cols = chance.randint(1, 4), chance.randint(1, 6), chance.randint(1, 8)
    ids = [chance.randint(-2, slots) for _ in range(chance.choice([count, count, count, 1, 5]))]
    ids = torch.tensor(sorted(ids) if chance.random() < 0.5 else ids, device="cuda")
    rows, table = (torch.randn(n, cols, device="cuda") for n in (count, slots))
    return {"rows": rows, "ids": ids, "table": table, "add": chance.random() < 0.5}


def draw_segments(chance):
    length = chance.randint(1, 9)
    inner = [chance.randint(-1, length + 1) for _ in range(chance.randint(0, 3))]
    inner = sorted(inner) if chance.random() < 0.6 else inner
    starts = [chance.choice([0, 0, 0, -1, 1]), *inner, length + chance.choice([0, 0, 0, -1, 1])]
    x, closed = torch.randn(length, device="cuda"), chance.random() < 0.5
    return {"x": x, "starts": torch.tensor(starts, device="cuda"), "closed": closed}


empty = torch.empty
FAMILIES = [
    (ROWS, draw_rows, lambda: (empty(4, 16), empty(4, 16), False, empty(16))),
    (SCATTER, draw_scatter, lambda: (empty(3, 8), torch.tensor([1, 2, 4]), empty(7, 8))),
    (SEGMENTS, draw_segments, lambda: (empty(9), torch.tensor([0, 2, 7, 9]))),
]
CHOICES = re.compile(r"\[((?:[^\[\]|]|\[[^\[\]|]*\])*(?:\|(?:[^\[\]|]|\[[^\[\]|]*\])*)+)\]")


class Faults(list):
    def launch(self, launch):
        outcome = execute.run(launch, execute.Options(threads=1))
        assert not outcome.unchecked
        self += [it.kind for it in outcome.findings if it.kind in KINDS and it.severity == "error"]


def faults_of(made, *args, **kwargs):
    """Return None for a call that the launcher or its contract refuses."""
    given = dict(zip(made["launch"].__code__.co_varnames, args, strict=False)) | kwargs
    with contextlib.suppress(AssertionError, ValueError):
        if requires := made["requires"]:
            names = requires.__code__.co_varnames[: requires.__code__.co_argcount]
            met = requires(*(given.get(name, False) for name in names))
            if not all(met if isinstance(met, tuple) else [met]):
                return None
        made["faults"].clear()
        made["launch"](*args, **kwargs)
        return list(made["faults"])
    return None


def hold_against_calls(seed, folder):
    chance, (text, draw, example) = random.Random(seed), FAMILIES[seed % len(FAMILIES)]

    def pick(choices):
        right, *others = choices[1].split("|")
        return chance.choice(others) if chance.random() < 0.2 else right

    path = Path(folder) / f"launcher_{seed}.py"
    path.write_text(HEAD + CHOICES.sub(pick, text))
    made = runpy.run_path(str(path)) | {"faults": Faults()}
    proof = tilewright.prove(
        made["launch"], *example(), requires=made["requires"], max_elements=2**16
    )
    with host.emulate(tilewright.target("sm_90"), made["faults"]):
        if proof.verdict == "refuted":
            names = {"torch": torch, "launch": lambda *a, **k: faults_of(made, *a, **k)}
            assert eval(proof.counterexample.call, names), (seed, str(proof))
        if not proof.complete:
            return proof.verdict
        calls = [draw(chance) for _ in range(150)]
        accepted = [(it, found) for it in calls if (found := faults_of(made, **it)) is not None]
    assert len(accepted) >= 5, seed
    assert not [pair for pair in accepted if pair[1]], (seed, str(proof))
    return "complete"


@pytest.mark.parametrize(
    "seeds", [range(1, 10), pytest.param(range(10, SEEDS), marks=pytest.mark.slow)]
)
def test_a_complete_proof_never_faults_and_a_refutation_is_a_call_that_is_allowed(seeds, tmp_path):
    outcomes = Counter(hold_against_calls(seed, tmp_path) for seed in seeds)
    print(outcomes)
    assert min(outcomes["complete"], outcomes["refuted"]) >= len(seeds) // 5
