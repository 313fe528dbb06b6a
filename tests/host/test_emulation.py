import multiprocessing
import subprocess
import sys
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import tilewright
from tilewright import host
from tilewright.errors import UsageError
from tilewright.targets import target


@triton.jit
def store_one(out):
    tl.store(out, 1)


def launch():
    store_one[(1,)](torch.empty(1, device="cuda"))


def everything():
    """Map each attribute of torch's and Triton's modules, and of their classes, to its value."""
    owners = [threading.Thread, subprocess.Popen, triton.runtime.driver, triton.knobs.runtime]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("torch", "triton") and type(module) is type(sys):
            owners += [module, *(value for value in vars(module).values() if type(value) is type)]
    owners += [*torch.autograd.Function.__mro__, torch.UntypedStorage, torch.backends.cudnn]
    return {(id(owner), name): value for owner in owners for name, value in vars(owner).items()}


def test_leaving_restores_torch_and_triton_even_after_an_exception(recorder):
    with host.emulate(target("sm_90"), recorder):
        launch()
    before = everything()
    with pytest.raises(ZeroDivisionError), host.emulate(target("sm_90"), recorder):
        assert everything().keys() != before.keys()
        torch.set_default_device("cuda")
        kept = torch.ones(1)
        launch()
        raise ZeroDivisionError
    after = everything()
    assert after.keys() == before.keys()
    assert [key[1] for key in before if after[key] is not before[key]] == []
    assert torch.overrides._get_current_function_mode_stack() == []
    assert kept.device.type == torch.ones(1).device.type == "cpu"
    with host.emulate(target("sm_90"), recorder):
        assert kept.is_cuda


def test_a_function_imported_meanwhile_follows_the_current_state(recorder):
    outside = torch.cuda.is_available()
    with host.emulate(target("sm_90"), recorder):
        from torch.cuda import get_device_capability, is_available
    assert is_available() == outside
    with host.emulate(target("sm_80"), recorder):
        assert get_device_capability() == (8, 0)


def test_the_innermost_emulation_gets_the_launches(recording_gpu):
    inner = type(recording_gpu)()
    with host.emulate(target("sm_80"), inner):
        assert torch.cuda.get_device_capability() == (8, 0)
        launch()
    assert torch.cuda.get_device_capability() == (9, 0)
    launch()
    arches = [
        [one.kernel.options["arch"] for one in seen.launches] for seen in (inner, recording_gpu)
    ]
    assert arches == [["sm80"], ["sm90"]]


@pytest.mark.parametrize("version", ["3.5.1", "3.10.0+git"])
def test_an_unsupported_triton_is_named(recorder, monkeypatch, version):
    monkeypatch.setattr(triton, "__version__", version)
    refused = pytest.raises(UsageError, match=r"triton 3\.\S+ is not supported.* 3\.6 to 3\.9")
    with refused, host.emulate(target("sm_90"), recorder):
        pass


INTERPRETED = """
import torch, triton, triton.language as tl
import tilewright
from tilewright import host, targets

@triton.jit
def total(x):
    tl.store(x, tl.load(x + tl.arange(0, 2)).sum() + tl.max(tl.arange(0, 2)))

class Observer:
    def launch(self, launch):
        print("checked", launch.kernel.name)

with host.emulate(targets.target("sm_90"), Observer()):
    total[(1,)](torch.ones(2, device="cuda"))
    triton.jit(total.fn)[(1,)](torch.ones(2, device="cuda"))
print(type(total).__name__)
"""


def test_the_interpreter_does_not_take_kernels_away(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (script := tmp_path / "script.py").write_text(INTERPRETED)
    printed = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True).stdout
    assert printed.splitlines() == ["checked total", "checked total", "InterpretedFunction"]


def test_kernels_under_torch_compile_are_checked(recording_gpu):
    torch.compile(launch, fullgraph=True)()
    torch.compile(mode="max-autotune")(launch)()
    assert len(recording_gpu.launches) == 2


@gluon.jit
def in_gluon(out):
    gl.store(out, 1)


def test_a_gluon_kernel_is_a_launch_like_any_other(recording_gpu):
    in_gluon[(1,)](torch.empty(1, device="cuda"))
    (launch,) = recording_gpu.launches
    assert launch.kernel.is_gluon and not recording_gpu.skipped


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("work", "kernels"), [(launch, ["store_one"]), (int, [])])
def test_launches_in_a_forked_child_are_unchecked(recording_gpu, work, kernels):
    launch()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0 and [one.kernel for one in recording_gpu.skipped] == kernels


@pytest.mark.parametrize(("command", "count"), [([sys.executable, "-c", ""], 1), (["true"], 0)])
def test_a_python_child_is_unchecked(recording_gpu, command, count):
    subprocess.run(command, check=True)
    assert [one.frames[0].file for one in recording_gpu.skipped] == [__file__] * count


def test_a_seed_reaches_the_device_in_a_child_that_a_cuda_build_calls_badly_forked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    with tilewright.check(compile=False):
        torch.manual_seed(41)
        assert torch.cuda.initial_seed() == 41
