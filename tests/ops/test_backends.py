import pytest
import torch

import tilewright
from tilewright import ops
from tilewright.errors import UsageError
from tilewright.ops import backends


def twos(*shape, dtype=torch.float32):
    return torch.full(shape, 2, dtype=dtype, device="cuda")


@pytest.mark.parametrize(("target", "label"), [("sm_90", "NVIDIA"), ("gfx942", "AMD")])
def test_the_back_end_follows_the_emulated_gpu(calls, target, label):
    with tilewright.check(target, compile=False):
        assert [ops.reciprocal(twos(1)).item() for _ in range(2)] == [0.5, 0.5]
    assert calls() == [f"TILEWRIGHT_{label} RECIPROCAL"] * 2


def test_iluvatar_is_detected_although_it_reports_a_cuda_version(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "10.2")
    assert backends._detected.__wrapped__().name == "nvidia"
    monkeypatch.setattr(torch, "corex", True, raising=False)
    assert backends._detected.__wrapped__().name == "iluvatar"


def test_a_named_back_end_has_its_overrides_above_the_generic_operators(
    checked, calls, monkeypatch
):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "iluvatar")
    x = twos(2)
    assert "library.iluvatar.reciprocal" in ops.reciprocal_.source(x)
    assert "library.arithmetic.neg" in ops.neg.source(x)
    with tilewright.enable(include=["reciprocal", "neg"]):
        assert x.reciprocal_().neg().tolist() == [-0.5, -0.5]
        assert twos(1, dtype=torch.int32).reciprocal().item() == 0.5
    names = ("RECIPROCAL_", "NEG", "RECIPROCAL")
    assert calls() == [f"TILEWRIGHT_ILUVATAR {name}" for name in names]


def test_a_dtype_that_the_back_end_lacks_is_left_to_pytorch(checked, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "iluvatar")
    assert ops.reciprocal(twos(1, dtype=torch.float64)).item() == 0.5
    assert checked.launches == 0


def test_an_unknown_back_end_is_an_error(checked, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "nvidya")
    with pytest.raises(UsageError, match="'nvidya': choose from amd, iluvatar, nvidia"):
        ops.neg(twos(1))


def test_a_plugin_sets_the_limits_and_tiling(checked, calls, project, monkeypatch):
    project("acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    project("acme-1.dist-info/entry_points.txt", "[tilewright.backends]\nacme = acme_gpu:ACME\n")
    module = project(
        "acme_gpu.py",
        """
        from tilewright.ops import Backend, Tiling
        ACME = Backend(name="acme", max_programs=3, max_threads=64, tiling=Tiling(tile_bytes=512))
        """,
    )
    monkeypatch.syspath_prepend(module.parent)
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "acme")
    x = torch.randn(70, 100, device="cuda")
    assert "tl.num_programs" in ops.neg.source(x) and "tl.arange(0, 128)" in ops.neg.source(x)
    assert torch.equal(ops.neg(x[:69, :99].clone()), -x[:69, :99])
    assert torch.equal(ops.sub(x, x[0]), x - x[0])
    assert calls() == ["TILEWRIGHT_ACME NEG", "TILEWRIGHT_ACME SUB"]


OVERRIDE = """
    import tilewright
    BACKEND = {backend!r}

    @tilewright.pointwise(tiling=tilewright.ops.Tiling(tile_bytes=256))
    def {name}({parameters}):
        return x + 100
"""


@pytest.mark.parametrize(("backend", "value"), [("nvidia", 102), ("amd", -2)])
def test_an_override_module_serves_all_forms_on_its_back_end(
    checked, project, monkeypatch, backend, value
):
    module = project("tuned/neg.py", OVERRIDE.format(backend=backend, name="neg", parameters="x"))
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(module.parent))
    assert ops.neg(twos(1)).item() == ops.neg_(twos(1)).item() == value
    assert ("tl.arange(0, 64)" in ops.neg.source(twos(5000))) == (backend == "nvidia")


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("negate", "x", "negate does not have the name of an operator"),
        ("neg", "x, y", r"neg must take \(x\)"),
        ("neg", "x y", "cannot be loaded: SyntaxError"),
    ],
)
def test_a_wrong_override_is_an_error(checked, project, monkeypatch, name, parameters, words):
    module = project(
        "wrong.py", OVERRIDE.format(backend="nvidia", name=name, parameters=parameters)
    )
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(module))
    with pytest.raises(UsageError, match=words):
        ops.neg(twos(1))


def test_every_kind_of_tiling_compiles_for_both_vendors():
    with tilewright.check(["sm_90", "gfx942"]) as report:
        x = twos(70, 70)
        ops.reciprocal(x), ops.add(x, x.t()), ops.gelu(x[:, 1:].bfloat16()[:3])
        ops._foreach_neg([x, x[0]]), ops.cumsum(x, 0), ops.softmax(twos(9, 1027), 1)
    assert (report.launches, report.ok) == (6, True), str(report)


ADDITIONS = """
    import triton.language as tl
    import tilewright

    @tilewright.pointwise
    def hardtanh_backward(grad_output, x, min_val, max_val):
        return tl.where((x > min_val) & (x < max_val), grad_output, 0)

    @tilewright.rowwise
    def _nansum(x):
        return tl.sum(tl.where(x == x, x, 0))

    @tilewright.ops.register
    def nansum(x, dim=None, keepdim=False, *, dtype=None):
        return _nansum(x, dim=dim, keepdim=keepdim) if dtype is None else NotImplemented

    @tilewright.rowwise
    def softmax(x):
        return x / tl.sum(x)
"""


def test_a_back_end_adds_operators_and_overrides_a_row_function(checked, project, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(project("added.py", ADDITIONS)))
    x = torch.tensor([0.5, 1.5], device="cuda", requires_grad=True)
    with tilewright.enable(include=["hardtanh_backward", "nansum", "softmax"], report=True) as on:
        torch.nn.functional.hardtanh(x).nansum().backward()
        assert x.detach().nansum(dtype=torch.float64).item() == ops.nansum(x.detach()).item() == 2
        assert x.detach().softmax(0).tolist() == [0.25, 0.75]
    assert x.grad.tolist() == [1, 0]
    assert on.report.taken == {"nansum": 1, "hardtanh_backward": 1, "_softmax": 1}
    assert on.report.fell_back["nansum", "the back end's function returned NotImplemented"] == 1


@pytest.mark.parametrize(
    ("decorator", "header", "words"),
    [
        (
            "ops.register",
            "nansum(x, y, z, w)",
            r"would never run: PyTorch calls it as aten::nansum",
        ),
        ("ops.register", "square(x)", "would never run: PyTorch composes it"),
        ("ops.register", "sum(x)", "is in the library: override its formula"),
        ("ops.register", "nansumm(x)", "is not in ATen"),
        ("rowwise", "nansum(x)", "from one with @tilewright.ops.register"),
        ("pointwise", "sum(x)", "must be a rowwise function"),
    ],
)
def test_a_wrong_addition_is_an_error(project, monkeypatch, decorator, header, words):
    text = f"import tilewright\n@tilewright.{decorator}\ndef {header}:\n    return x\n"
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(project("wrong.py", text)))
    with pytest.raises(UsageError, match=words):
        tilewright.enable()
