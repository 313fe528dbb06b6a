"""Float64, `record`, `debug`, `compile`, `--symbolic` and the tuner take Gluon kernels."""

import io
import json
import sys
from pathlib import Path

import pytest
import torch
import triton
from gluon.kit import (
    LINE,
    PLAIN,
    ROWS,
    SWIZZLED,
    assert_finds,
    barrier,
    checked,
    described,
    offsets,
    tma_load,
)
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

import tilewright

CASES = Path(__file__).parents[1] / "cases"
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SCRIPT = """
import sys
sys.path.append({folder!r})
import gluon_kernels
gluon_kernels.SUBJECTS[{name!r}](2)[0]()
"""


@gluon.jit
def fetch_tiles(x, tile, filled, taken):
    for step in range(4):
        mbarrier.wait(taken, step % 2 ^ 1)
        mbarrier.expect(filled, 8192)
        tma_load(x, [step * 64, 0], filled, tile)


@gluon.jit
def add_tiles(tile, filled, taken, FACTOR: gl.constexpr):
    total = gl.zeros([64, 64], gl.float16, ROWS)
    for step in range(4):
        mbarrier.wait(filled, step % 2)
        total += tile.load(ROWS) * FACTOR  # factor
        gl.nvidia.hopper.fence_async_shared()
        mbarrier.arrive(taken, count=1)
    return total


@gluon.jit
def scaled_sum(x, out_ptr, FACTOR: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    filled, taken = barrier(), barrier()
    (total,) = gl.warp_specialize(
        [(sum_as_tuple, (tile, filled, taken, FACTOR)), (fetch_tiles, (x, tile, filled, taken))],
        [1],
        [24],
    )
    gl.store(out_ptr + offsets(64, 64), total)


@gluon.jit
def sum_as_tuple(tile, filled, taken, FACTOR: gl.constexpr):
    return (add_tiles(tile, filled, taken, FACTOR),)


def compare_sum(factor):
    torch.manual_seed(0)
    x = torch.randn(256, 64, device="cuda").half()
    scaled_sum[(1,)](described(x, 64, 64), out := x.new_empty(64, 64), factor)
    torch.testing.assert_close(out, x.view(4, 64, 64).sum(0) * 0.3, atol=0.05, rtol=0)


def test_float64_tells_rounding_from_a_wrong_formula():
    right = checked(lambda: compare_sum(0.3), float64=True)
    assert right.findings == [] and right.comparisons == 1
    wrong = checked(lambda: compare_sum(0.302), float64=True)
    assert_finds(wrong, "wrong-result", "factor", "1.006667 times", severity="warning")


def test_record_has_the_values_of_each_partition():
    with tilewright.check(compile=False):
        x = torch.ones(256, 64, device="cuda").half()
        with tilewright.record("scaled_sum", program=(0, 0, 0)) as recording:
            scaled_sum[(1,)](described(x, 64, 64), x.new_empty(64, 64), 2)
    assert [each[0, 0].item() for each in recording.values("add_tiles.total")] == [0, 2, 4, 6, 8]
    assert [int(each) for each in recording.values("fetch_tiles.step")] == [0, 1, 2, 3]
    assert repr(*recording.values("tile")) == "<shared_memory_descriptor of fp16[64, 64]>"
    (descriptor,) = recording.values("x")
    assert (list(map(int, descriptor.shape)), descriptor.block_shape) == ([256, 64], (64, 64))


@pytest.fixture
def subject(project):
    return lambda name: project("script.py", SCRIPT.format(folder=str(BENCHMARKS), name=name))


def test_the_debugger_steps_through_one_partition_at_a_time(subject, command, monkeypatch):
    lines = (BENCHMARKS / "gluon_kernels.py").read_text().splitlines()
    line = next(at for at, text in enumerate(lines, 1) if "row = (gl.program_id(0)" in text)
    typed = ["n", "p int(row)", "c", "c", "n", "p int(row)", "where", "q"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*typed, ""])))
    place = f"{BENCHMARKS / 'gluon_kernels.py'}:{line}"
    ran = command("debug", "--break", place, "--program", "1", subject("specialized_square"))
    answers = [each.partition("\n")[2].strip() for each in ran.out.split("(tilewright) ")[1:]]
    assert (answers[1], answers[5]) == ("256", "320")
    assert "fetch_rows" in answers[6] and "square_rows" not in answers[6]


def test_compile_gives_the_resources_for_each_target(subject, command):
    ran = command("compile", "--json", "out.json", subject("specialized_matmul"))
    assert ran.status == 0 and "wgmma.mma_async" in ran.out
    assert "specialized_matmul" in json.dumps(json.loads(Path("out.json").read_text()))


def test_a_kernel_that_the_prover_cannot_follow_is_run(command):
    ran = command("check", "--symbolic", "--no-compile", CASES / "gluon_staged_sum_bad.py")
    assert ran.status == 1 and "error[missing-wait]" in ran.err


@gluon.jit
def staged_double(x_ptr, out_ptr, BLOCK: gl.constexpr, SLOTS: gl.constexpr):
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, LINE)
    slots = gl.allocate_shared_memory(gl.float32, [SLOTS, BLOCK], PLAIN)
    slots.index(0).store(gl.load(x_ptr + at))
    gl.store(out_ptr + at, slots.index(0).load(LINE) * 2)


def test_the_tuner_leaves_out_a_config_that_does_not_fit():
    configs = [triton.Config({"BLOCK": 1024, "SLOTS": slots}) for slots in (128, 2)]
    kernel = tilewright.autotune(configs=configs, key=[])(staged_double)
    with tilewright.check() as report:
        x = torch.randn(4096, device="cuda")
        kernel[lambda meta: (4096 // meta["BLOCK"],)](x, out := torch.empty_like(x))
        assert torch.equal(out, 2 * x)
    assert report.ok and not report.unchecked and kernel.best_config.kwargs["SLOTS"] == 2
