"""Elements that a recording computes from slices and programs, against whole calls."""

import math
import resource

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from execute.scripts import define

from tilewright import execute, host
from tilewright.judge.lazy import Budget, ConvolvingInPieces, OutOfReach, Recording, Way, operators
from tilewright.targets import target

PLANES = (3, 4, 19, 23)


def in_place(x):
    y = torch.zeros(3, 4, 30, 23)
    y[:, :, 5:24].copy_(x).mul_(2)
    return y.add_(1).transpose(1, 3)


def into_out(x):
    out = torch.empty(12 * 19, 12 * 19)
    return torch.mm(x.view(-1, 23), x.view(-1, 23).T, out=out)


def weight(*shape):
    return torch.arange(math.prod(shape)).view(shape).sin()


CALLS = {
    "broadcast": lambda x: F.gelu(x * x[:1, :, :1] + x[0, 0, 0]),
    "permuted": lambda x: x.permute(2, 0, 3, 1).reshape(19, -1)[::2, 3:].clone(),
    "in place": in_place,
    "out": into_out,
    "reductions": lambda x: x.sum((0, 2)) + x.max(2, keepdim=True)[0].mean((0, 2)) + x.var(),
    "argmax": lambda x: x.argmax(-2),
    "along": lambda x: torch.cat([x.softmax(1), x.cumsum(2).flip(3)], 2),
    "triangle": lambda x: x.triu(2) - x.tril(-3),
    "padding": lambda x: F.pad(x, (1, 2, 3, 0)) + torch.ones(22, 1),
    "products": lambda x: F.linear(x @ x.transpose(2, 3), weight(7, 19), weight(7)),
    "norms": lambda x: F.group_norm(F.layer_norm(x, [23], weight(23)), 2, weight(4), weight(4)),
    "batch norm": lambda x: F.instance_norm(F.batch_norm(x, None, None, weight(4), training=True)),
    "eval": lambda x: F.batch_norm(x, weight(4), weight(4) + 2),
    "convolution": lambda x: F.conv2d(x, weight(5, 4, 3, 2), weight(5), (2, 3), (3, 1), (2, 1)),
    "groups": lambda x: F.conv2d(x, weight(6, 2, 3, 3), padding=1, groups=2),
    "transposed": lambda x: F.conv_transpose2d(x, weight(4, 5, 3, 4), None, (3, 2), 2, 1, 1, 2),
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1, 2, ceil_mode=True),
    "its indices": lambda x: F.max_pool2d(x, 3, return_indices=True)[1],
    "average": lambda x: F.avg_pool2d(x, 4, 3, 2, ceil_mode=True, count_include_pad=False),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "inference": torch.inference_mode()(lambda x: x.mT.reshape(-1).to(torch.float64)),
    "no rule": lambda x: x[:, torch.tensor([2, 0])],
    "a value read": lambda x: x * x[1, 2, 3].sum().item() + sum(x[0, 0, 0, :2].exp().tolist()),
}


def budget(elements=0):
    return Budget.of(elements, math.inf)


@pytest.mark.parametrize("name", CALLS)
def test_slices_give_what_the_whole_call_gives(name, monkeypatch):
    monkeypatch.setattr(operators, "_PIECE_ELEMENTS", 2000)
    x, recording, source = torch.randn(PLANES), Recording(2**22), np.random.default_rng(0)
    expected = CALLS[name](x).reshape(-1)
    with recording.active():
        result = CALLS[name](x + 0)
    count = len(expected)
    samples = [[0], [count - 1], range(count), *source.integers(count, size=(6, 3))]
    for places in map(np.unique, samples):
        for way in (Way(), Way(wide=True)):
            (got,) = recording.values([result], [places], budget(), way)
            torch.testing.assert_close(got, expected[places], rtol=1e-4, atol=1e-4)
    assert recording.guessed is None


def test_a_convolution_in_pieces_is_the_whole_one():
    x, kernel = torch.randn(2, 16, 200, 200).double(), torch.randn(4, 16, 3, 3).double()
    with ConvolvingInPieces():
        got = F.conv2d(x, kernel, padding=1)
    torch.testing.assert_close(got, F.conv2d(x, kernel, padding=1))


def test_tensors_far_larger_than_the_machine_take_no_memory_and_draw_alike():
    def sample(dtype):
        torch.manual_seed(3)
        with (recording := Recording(2**22)).active():
            x = torch.rand(2**17, 2**17).to(dtype)
            y = (x * 2).softmax(1)
        places = np.arange(2**34 - 2**17, 2**34)
        return recording.values([x, y], [places, places], budget())

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    (row, result), (narrow, _) = sample(torch.float32), sample(torch.bfloat16)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19
    assert row.mean() == pytest.approx(0.5, abs=0.01) and torch.equal(narrow, row.bfloat16())
    torch.testing.assert_close(result, (row * 2).softmax(0))


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: ((x * x[0, 0] - y) ** 2).mean(),
        F.smooth_l1_loss,
        lambda x, y: (x * y[0]).clamp(min=0.5).sum() + x.norm() + y.max(),
        lambda x, y: F.cross_entropy(x, torch.arange(len(x)) * 7 % x.shape[1]),
    ],
    ids=["repeating", "a loss", "in turns", "labels"],
)
def test_a_reduction_of_more_than_can_be_held_is_that_of_the_whole(loss):
    with (recording := Recording(2**22)).active():
        x, y = torch.rand(4100, 4100), torch.randn(4100, 4100)
        result = loss(x, y)
    recording.replay([x, y], budget())
    expected = loss(x.double(), y.double())
    small = Budget(100 << 20, math.inf, math.inf, has_turns=True)
    (got,) = recording.values([result], [np.zeros(1, int)], small)
    assert got.item() == pytest.approx(expected.item(), rel=1e-5)


def test_a_sort_of_everything_is_out_of_reach():
    with (recording := Recording(2**22)).active():
        values = torch.rand(2**30).sort()[0]
    with pytest.raises(OutOfReach, match="`sort` takes"):
        recording.values([values], [np.zeros(1, int)], budget())


KERNELS = """
    @triton.jit
    def gather_rows(x_ptr, rows_ptr, out_ptr, n, BLOCK: tl.constexpr):
        source = tl.load(rows_ptr + tl.program_id(0))
        for start in range(0, n, BLOCK):
            at = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + source * n + at, at < n)
            tl.store(out_ptr + at * tl.num_programs(0) + tl.program_id(0), x, at < n)

    @triton.jit
    def add_up(x_ptr, out_ptr, m, BLOCK: tl.constexpr):
        at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        if tl.program_id(0) != 1:
            x = tl.load(x_ptr + tl.program_id(0) * m + at, at < m, 0)
            tl.atomic_add(out_ptr + tl.program_id(0), tl.sum(x))

    @triton.jit
    def ticket(out_ptr):
        tl.store(out_ptr + 1 + tl.atomic_add(out_ptr, 1), tl.program_id(0))
"""


class Deferring:
    def __init__(self, recording):
        self.launch = lambda launch: recording.launch(launch, execute.Options(bounds="storage"))


@pytest.fixture
def recording():
    made = Recording(2**22)
    with host.emulate(target("sm_90"), Deferring(made)) as session:
        session.follows_writes = False
        yield made


def test_only_the_programs_that_some_elements_need_are_run(recording, monkeypatch):
    kernels, x, order = define(KERNELS), torch.randn(300, 70), torch.randperm(300)
    with recording.active():
        turned, sums = torch.empty(70, 300, device="cuda"), torch.zeros(70, device="cuda")
        kernels["gather_rows"][(300,)](x.cuda(), 299 - order.cuda(), turned, 70, 32)
        kernels["add_up"][(70, 5)](turned, sums, 300, 64)
    counts, run = [], execute.run
    monkeypatch.setattr(execute, "run", lambda x, y: counts.append(len(y.programs)) or run(x, y))

    (got,) = recording.values([turned], [np.array([5 * 300 + 7])], budget())
    assert got == x[299 - order[7], 5] and sum(counts) == 2  # The last program always runs.
    (got,) = recording.values([sums], [np.array([0, 1, 40])], budget())
    torch.testing.assert_close(got, x.sum(0)[[0, 1, 40]] * torch.tensor([1, 0, 1]))
    assert not recording.findings


def test_what_no_program_writes_is_poison_and_a_stray_program_is_found(recording):
    kernel = define(KERNELS)["gather_rows"]
    with recording.active():
        x, rows = torch.ones(9, 8, device="cuda"), torch.arange(9, device="cuda")
        long, short = torch.empty(80, device="cuda"), torch.empty(70, device="cuda")
        kernel[(9,)](x, rows, long, 8, 8)
        kernel[(9,)](x, rows, short, 8, 8)
    (got,) = recording.values([long], [np.array([71, 72])], budget())
    assert got[0] == 1 and got[1].isnan() and not recording.findings
    assert not recording.is_end_touched(long, 0, budget(), writes=True)
    assert recording.is_end_touched(x, 0, budget(), writes=False)
    recording.values([short], [np.array([0])], budget())
    assert {each.kind for each in recording.findings} == {"out-of-bounds"}


def test_programs_that_depend_on_each_other_are_not_sampled(recording):
    with recording.active():
        define(KERNELS)["ticket"][(4,)](out := torch.zeros(5, dtype=torch.int32, device="cuda"))
    with pytest.raises(OutOfReach, match="`ticket`"):
        recording.values([out], [np.array([2])], budget())
