"""Generated code and the C runtime agree on the functions for Gluon kernels."""

import torch
from execute.test_abi import called_functions, defined_functions
from gluon.kit import ROWS, checked, described, integers, needs_3_9, offsets
from gluon.test_gluon_values import count_and_look_up, steal_work
from gluon.test_missing_wait import handoff, products
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilewright.execute.compiled import Variant
from tilewright.host import Session


@gluon.jit
def uses_scratch(x_ptr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    tile.store(gl.load(x_ptr + offsets(64, 64)))
    gl.store(x_ptr, gl.sum(tile.load(ROWS)))


@needs_3_9
def test_each_function_is_called_with_the_types_that_c_gives_it():
    called = set()

    def note(launch):
        variant = Variant(tracks_taint=True, finds_nans=False, fuses=True, flushes=False)
        called.update(called_functions(launch.kernel.module, variant))

    def on_hopper():
        x, keys = integers(256, 64), torch.zeros(128, dtype=torch.int32, device="cuda")
        with Session.current.hooks.launching.calling(note):
            for kernel in (handoff, products):
                kernel[(1,)](x, x.clone(), described(x, 64, 64), described(x, 64, 64), "")
            count_and_look_up[(1,)](keys, keys.clone())
            uses_scratch[(1,)](x)

    def on_blackwell():
        with Session.current.hooks.launching.calling(note):
            steal_work[(1, 1)](torch.empty(1, dtype=torch.int32, device="cuda"))

    checked(on_hopper)
    checked(on_blackwell, "sm_100")
    assert called - defined_functions(for_gluon=False) == defined_functions(for_gluon=True)
