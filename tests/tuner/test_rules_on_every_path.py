"""`constraints` and `reference` hold however a config comes to be chosen."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.runtime.interpreter import InterpretedFunction
from tuner.tuner_samples import FakeMeasure

import tilewright
from tilewright.checker import Settings, make_checker
from tilewright.checker.symbolic import Decide
from tilewright.errors import UsageError
from tilewright.tuner import context, decorator

BLOCKS = [64, 256, 1024]
COVERS = {"constraints": lambda meta: meta["BLOCK"] >= meta["n"]}
SUMS = {"reference": lambda named: named["x"].sum(1)}
either_rule = pytest.mark.parametrize("rule", [COVERS, SUMS], ids=["constraints", "reference"])


@triton.jit
def row_sum(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * n + at, at < n, 0.0)))


def summed(kernel, n=1000, device="cuda"):
    out = torch.zeros(2, device=device)
    kernel[(2,)](torch.ones(2, n, device=device), out, n)
    return out.tolist()


def listing(blocks, kernel=row_sum, **options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return tilewright.autotune(configs, **options)(kernel)


def first_is_fastest():
    times = iter(range(1, 100))
    return lambda call, quantiles: [next(times)] * 3


@pytest.fixture
def unlisted_gpu(emulated, monkeypatch):
    monkeypatch.setattr(decorator.host, "emulated_target", lambda: None)
    monkeypatch.setattr(decorator.jit, "current_gpu", lambda: gpu)
    gpu = triton.backends.compiler.GPUTarget("cuda", 70, 32)
    with pytest.warns(UserWarning, match="Triton's own autotuner is used"):
        yield


@either_rule
def test_on_an_unlisted_gpu(unlisted_gpu, rule):
    kernel = listing([*BLOCKS, 2048], key=["n"], **rule)
    assert summed(kernel) == summed(kernel) == [1000, 1000]
    assert summed(kernel, 50) == [50, 50]
    assert [each.kwargs["BLOCK"] for each in kernel.export()] == [1024, 64]


def test_measure_still_chooses_on_an_unlisted_gpu(unlisted_gpu):
    kernel = listing([64, 1024, 2048], measure=(measure := FakeMeasure(4096)), **COVERS)
    assert summed(kernel) == [1000, 1000]
    assert kernel.best_config.kwargs == {"BLOCK": 2048} and measure.asked == [1024, 2048]


@pytest.mark.parametrize(
    ("rule", "said"),
    [(COVERS, "no config left: constraint"), (SUMS, "works: wrong: 2 of the 2 elements of `out`")],
)
def test_a_single_config_that_breaks_a_rule_is_refused(emulated, rule, said):
    kernel = listing([64], key=["n"], **rule)
    assert summed(kernel, 64) == [64, 64]
    with pytest.raises(UsageError, match=said):
        summed(kernel, 65)


@either_rule
@pytest.mark.parametrize("configs", ["first", "all"])
def test_under_a_check(rule, configs):
    with tilewright.check(compile=False, configs=configs):
        space = {"BLOCK": [2**n for n in range(3, 11)]}
        assert summed(tilewright.autotune(space=space, **rule)(row_sum)) == [1000, 1000]


@triton.jit
def whole_tiles(out, n, BLOCK: tl.constexpr):
    for tile in range(n // BLOCK):
        tl.store(out + tile * BLOCK + tl.arange(0, BLOCK), 1.0)


@pytest.mark.parametrize("measure", [None, FakeMeasure(1024)])
def test_a_config_that_writes_nothing_loses(measure):
    with tilewright.check(compile=False, configs="first"):
        out, ones = torch.zeros(64, device="cuda"), lambda named: torch.ones(64)
        listing([1024, 256, 64], whole_tiles, reference=ones, measure=measure)[(1,)](out, 64)
        assert out.eq(1).all()


def test_a_shortlist_has_only_configs_that_match_the_reference(emulated, monkeypatch):
    monkeypatch.setattr(context.current(), "shortlist", 2)
    monkeypatch.setattr(context.current(), "tunings", tunings := [])
    assert summed(listing([64, 256, 1024, 2048], **SUMS)) == [1000, 1000]
    listed = {tunings[0].configs[at].kwargs["BLOCK"] for at in tunings[0].shortlist}
    assert listed == {1024, 2048}


def test_a_constraint_holds_for_sizes_that_are_not_in_the_key(emulated):
    asked = []

    def covers(meta):
        asked.append(meta["BLOCK"])
        return (lambda x, BLOCK, **_: x.shape[1] <= BLOCK)(**meta)

    kernel = listing(BLOCKS, constraints=covers, measure=FakeMeasure(64))
    for n, block in ((50, 64), (1000, 1024), (60, 64), (900, 1024)):
        assert summed(kernel, n) == [n, n] and kernel.best_config.kwargs == {"BLOCK": block}
    asked.clear()
    assert summed(kernel, 900) == [900, 900] and not asked


@pytest.mark.parametrize("budget", [24, 23], ids=["finished", "resumed"])
def test_a_stored_winner_is_compared_with_the_reference_again(emulated, budget):
    assert summed(listing(BLOCKS, measure=FakeMeasure(64), **SUMS), 50) == [50, 50]
    assert summed(listing(BLOCKS, measure=FakeMeasure(64), budget=budget, **SUMS)) == [1000, 1000]


def test_a_kernel_that_the_check_does_not_run_is_not_called_wrong():
    with make_checker(Settings.parse(compile=False), runner=Decide()).active():
        for blocks in ([1024], [1024, 2048]):
            with pytest.warns(UserWarning, match="was not compared with its reference"):
                assert summed(listing(blocks, **SUMS)) == [1000, 1000]


@gluon.jit
def gluon_row_sum(x, out, n, BLOCK: gl.constexpr):
    at = gl.arange(0, BLOCK, layout=gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(out + gl.program_id(0), gl.sum(gl.load(x + gl.program_id(0) * n + at, at < n, 0.0), 0))


def test_gluon_keeps_to_the_constraints():
    with tilewright.check(compile=False) as report:
        assert summed(kernel := listing(BLOCKS, gluon_row_sum, **COVERS, **SUMS)) == [1000, 1000]
    assert kernel.best_config.kwargs == {"BLOCK": 1024} and not report.unchecked


@either_rule
def test_where_there_is_no_ir(rule):
    kernel = listing([*BLOCKS, 2048], InterpretedFunction(store_n.fn), do_bench=first_is_fastest())
    assert counted(kernel) == 64
    rule = {"reference": lambda named: torch.ones(1000)} if rule is SUMS else rule
    options = {**rule, "do_bench": first_is_fastest()}
    assert counted(listing([*BLOCKS, 2048], InterpretedFunction(store_n.fn), **options)) == 1000


@triton.jit
def store_n(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at, at < n), 1.0), at < n)


def counted(kernel):
    x, out = torch.zeros(1000), torch.zeros(1000)
    kernel[(1,)](x, out, 1000)
    assert not x.any()
    return out.sum()


def test_without_ir_an_output_that_is_right_already_neither_hides_a_fault_nor_makes_one():
    def kernel():
        reference = lambda named: {"out": torch.ones(1000)}  # noqa: E731
        function = InterpretedFunction(store_n.fn)
        return listing([64, 1024], function, reference=reference, do_bench=first_is_fastest())

    (apart := kernel())[(1,)](torch.zeros(1000), torch.ones(1000), 1000)
    assert apart.best_config.kwargs == {"BLOCK": 1024}
    kernel()[(1,)](both := torch.ones(1000), both, 1000)
    assert both.eq(1).all()
