"""The launcher for a real GPU, with fakes for the driver's calls."""

from types import SimpleNamespace

import pytest
import torch
from triton import knobs
from triton.backends.nvidia.driver import CudaLauncher

from tilewright.compat.versions import triton_release
from tilewright.ops import fast_path
from tilewright.ops.launchers import TritonLaunch


@pytest.fixture
def fake_driver(monkeypatch):
    """Makes launchers for device 1, and records what reaches the driver and Triton."""
    seen = SimpleNamespace(device=1, by_driver=[], by_triton=[])
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: seen.device, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", "stream {}".format, raising=False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    seen.compiled = SimpleNamespace(
        run=lambda *args: seen.by_driver.append(args), function="code", packed_metadata="metadata"
    )
    kernel = {(7,): lambda *args, **options: seen.by_triton.append((args, options))}
    device = torch.device("cuda:1")
    launch = TritonLaunch(kernel, {"num_warps": 2}, device, 7, (30,))
    seen.new_launcher = lambda: launch.cached(seen.compiled)
    return seen


def test_a_repeated_launch_hands_addresses_to_the_driver(fake_driver):
    launcher = fake_driver.new_launcher()
    launcher.launch(16, 32)
    assert launcher.by_address and not fake_driver.by_triton
    assert fake_driver.by_driver == [
        (7, 1, 1, "stream 1", "code", "metadata", None, None, None, 16, 32, 30)
    ]


@pytest.mark.skipif(triton_release() != (3, 6), reason="others keep the wrapper")
def test_skipping_the_wrapper_of_triton_3_6_changes_no_argument(fake_driver):
    wrapper = object.__new__(CudaLauncher)
    vars(wrapper).update(
        launch=fake_driver.compiled.run, launch_cooperative_grid="no", launch_pdl="off"
    )
    for kind in ("global", "profile"):
        vars(wrapper).update({f"{kind}_scratch_size": 0, f"{kind}_scratch_align": 1})
    fake_driver.compiled.run = wrapper
    fake_driver.new_launcher().launch(16)
    wrapper(7, 1, 1, "stream 1", "code", "metadata", None, None, None, 16, 30)
    ours, theirs = fake_driver.by_driver
    assert ours == theirs


@pytest.mark.parametrize("reason", ["another current device", "a profiler"])
def test_it_goes_through_triton_for_as_long_as_it_must(fake_driver, monkeypatch, reason):
    direct = fake_driver.new_launcher()
    with monkeypatch.context() as meanwhile:
        if reason == "a profiler":
            meanwhile.setattr(knobs.runtime.launch_enter_hook, "calls", [print])
        else:
            meanwhile.setattr(fake_driver, "device", 0)
        indirect = fake_driver.new_launcher()
        assert (direct.ready(), indirect.ready()) == (False, True)
        indirect.launch("x", "out")
    assert (direct.ready(), indirect.ready()) == (True, False)
    assert fake_driver.by_triton == [(("x", "out", 30), {"num_warps": 2})]


@pytest.mark.parametrize(
    ("number", "bounds"),
    [(127, (0, 127)), (128, (128, 255)), (-128, (-128, -1)), (2**31, (2**31, 2**63 - 1))],
)
def test_a_fast_path_takes_the_integers_that_fit_the_same_dtypes(number, bounds):
    assert fast_path._equivalent_integers(number) == bounds
