"""What the tests of Gluon kernels share."""

import linecache

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import tilewright
from tilewright.compat.versions import triton_release

needs_3_9 = pytest.mark.skipif(triton_release() < (3, 9), reason="older Gluon lacks this")

# Triton 3.6 has only the longer names.
copy = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)

LINE = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
ROWS = gl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(128, 16, rank=2))


@gluon.jit
def offsets(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr = ROWS):
    down = gl.arange(0, rows, gl.SliceLayout(1, layout))
    return down[:, None] * columns + gl.arange(0, columns, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def barrier(count: gl.constexpr = 1):
    made = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(made, count=count)
    return made


def integers(*shape, dtype=torch.float16):
    """Small ones, whose sums of products are exact."""
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def described(tensor, *block, layout=SWIZZLED.value):
    return TensorDescriptor.from_tensor(tensor, list(block), layout)


def checked(launch, target="sm_90", **settings):
    with tilewright.check(target, **{"compile": False, **settings}) as report:
        launch()
    assert report.launches and not report.unchecked, str(report)
    return report


def text_at(frame):
    return linecache.getline(frame.file, frame.line).strip()


def assert_finds(report, kind, marked, *words, severity="error"):
    """There is one finding, on a line with this comment, and its text has these words."""
    assert [(each.kind, each.severity) for each in report.findings] == [(kind, severity)], str(
        report
    )
    (found,) = report.findings
    assert text_at(found.frames[0]).endswith(f"# {marked}"), str(report)
    text = " ".join([found.message, found.help, *found.notes, *(x.note for x in found.related)])
    assert [word for word in words if word not in text] == [], text
    return found
