"""The launcher for a real GPU, with stand-ins for the driver's calls."""

from types import SimpleNamespace

import pytest
import torch
import triton
from triton import knobs
from triton.backends.nvidia.driver import CudaLauncher

from tilewright.ops import relaunch, shortcuts


@pytest.fixture
def gpu_1(monkeypatch):
    """A launch on device 1, and what then reaches the driver and Triton."""
    seen = SimpleNamespace(device=1, by_driver=[], by_triton=[])
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: seen.device, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", "stream {}".format, raising=False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    seen.compiled = SimpleNamespace(
        run=lambda *args: seen.by_driver.append(args), function="code", packed_metadata="metadata"
    )
    kernel = {(7,): lambda *args, **options: seen.by_triton.append((args, options))}
    device = torch.device("cuda:1")
    seen.launched = relaunch.Launched(kernel, {"num_warps": 2}, seen.compiled, device, 7, (30,))
    return seen


def test_a_repeated_launch_hands_addresses_to_the_driver(gpu_1):
    launcher = relaunch.again(gpu_1.launched)
    launcher.launch(16, 32)
    assert launcher.by_address and not gpu_1.by_triton
    assert gpu_1.by_driver == [
        (7, 1, 1, "stream 1", "code", "metadata", None, None, None, 16, 32, 30)
    ]


@pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="others keep the wrapper")
def test_skipping_the_wrapper_of_triton_3_6_changes_no_argument(gpu_1):
    wrapper = object.__new__(CudaLauncher)
    vars(wrapper).update(launch=gpu_1.compiled.run, launch_cooperative_grid="no", launch_pdl="off")
    for kind in ("global", "profile"):
        vars(wrapper).update({f"{kind}_scratch_size": 0, f"{kind}_scratch_align": 1})
    gpu_1.compiled.run = wrapper
    relaunch.again(gpu_1.launched).launch(16)
    wrapper(7, 1, 1, "stream 1", "code", "metadata", None, None, None, 16, 30)
    ours, theirs = gpu_1.by_driver
    assert ours == theirs


@pytest.mark.parametrize("reason", ["another current device", "a profiler"])
def test_it_goes_through_triton_for_as_long_as_it_must(gpu_1, monkeypatch, reason):
    direct = relaunch.again(gpu_1.launched)
    with monkeypatch.context() as meanwhile:
        if reason == "a profiler":
            meanwhile.setattr(knobs.runtime.launch_enter_hook, "calls", [print])
        else:
            meanwhile.setattr(gpu_1, "device", 0)
        stock = relaunch.again(gpu_1.launched)
        assert (direct.ready(), stock.ready()) == (False, True)
        stock.launch("x", "out")
    assert (direct.ready(), stock.ready()) == (True, False)
    assert gpu_1.by_triton == [(("x", "out", 30), {"num_warps": 2})]


@pytest.mark.parametrize(
    ("number", "peers"),
    [(127, (0, 127)), (128, (128, 255)), (-128, (-128, -1)), (2**31, (2**31, 2**63 - 1))],
)
def test_a_plan_serves_the_integers_that_fit_the_same_dtypes(number, peers):
    assert shortcuts._peers(number) == peers
