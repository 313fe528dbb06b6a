"""Every documented Python name is still there, and takes the calls that it took."""

import inspect
from importlib import metadata
from inspect import Parameter
from operator import attrgetter

import pytest
import torch
import triton
import triton.language as tl

import tilewright

ANY = object()
"""A default whose value is not compared."""


class Released:
    """The signatures of 0.1.0, each under the name of its function, class or method."""

    def autotune(
        configs=None,
        key=(),
        prune_configs_by=None,
        reset_to_zero=None,
        restore_value=None,
        pre_hook=None,
        post_hook=None,
        warmup=None,
        rep=None,
        use_cuda_graph=False,
        do_bench=None,
        cache_results=False,
        *,
        space=None,
        constraints=(),
        reference=None,
        measure=None,
        budget=24,
    ): ...
    def check(
        target="sm_90",
        *,
        threads=None,
        strict=False,
        compile=True,
        kernel=None,
        configs="all",
        nan=False,
        hang_seconds=None,
        baseline=None,
    ): ...
    def enable(*, include=None, exclude=()): ...
    def pointwise(function=None, /, *, promotion_methods=None, is_tensor=None, tiling=None): ...
    def prove(function, *example_args, max_elements=2**31 - 1, timeout=20): ...
    def target(name): ...
    def validate(kernel): ...
    def Backend(
        *,
        name,
        detect=ANY,
        device="cuda",
        dispatch_key="CUDA",
        warp_size=32,
        max_threads=1024,
        max_programs=2**31 - 1,
        dtypes=ANY,
        tiling=ANY,
        compiler_options=ANY,
        overrides=None,
    ): ...
    def Tiling(
        *, tile_bytes=2048, row_bytes=512, warps=4, transposed_elements=8192, transposed_warps=8
    ): ...
    def Member(target): ...
    def matmul(a, b): ...
    def close(): ...
    def why(config=None, /, **settings): ...
    def export(): ...
    def source(*args, **kwargs): ...
    def disable(): ...


FUNCTIONS = ("autotune", "check", "enable", "pointwise", "prove", "target", "validate")
CLASSES = ("ops.Backend", "ops.Tiling", "engine.Member")
OPERATORS_WITH_AN_IN_PLACE_FORM = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp
    clamp_max clamp_min copysign cos cosh deg2rad div elu eq erf erfc erfinv exp exp2 expm1
    floor floor_divide fmod frac ge gelu gt hardsigmoid hardswish hardtanh heaviside hypot i0 le
    leaky_relu lerp lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor
    logit lt mish mul nan_to_num ne neg pow rad2deg reciprocal relu remainder round rsqrt sgn
    sigmoid sign silu sin sinc sinh sqrt sub tan tanh threshold trunc xlogy
"""
OTHER_OPERATORS = """
    fmax fmin gelu_backward hardshrink isinf isnan isneginf isposinf logaddexp logaddexp2
    maximum minimum rsub sigmoid_backward signbit silu_backward softplus softshrink
    tanh_backward threshold_backward where
"""
# Each architecture, then its products. The first product is what the architecture's name gives.
TARGETS = """
    sm_80:a100 sm_86:a10,rtx3090 sm_89:l40s,l4,rtx4090 sm_90:h100,h200 sm_100:b200 sm_120:rtx5090
    gfx90a:mi210,mi250x gfx942:mi300x,mi325x gfx950:mi355x,mi350x gfx1100:rx7900xtx gfx1201:rx9070xt
"""
TARGET_FIELDS = """
    name backend arch capability warp_size shared_bytes_per_block shared_bytes_per_multiprocessor
    registers_per_multiprocessor max_threads_per_block max_threads_per_multiprocessor
    max_blocks_per_multiprocessor max_grid max_threads_per_grid_axis register_granule
    reserved_shared_bytes_per_block tensor_memory_columns max_cluster_size has_tma has_fnuz_fp8
    product multiprocessors memory_bytes l2_bytes
"""
FINDING_FIELDS = """
    kind severity message kernel file line frames related notes help tensor program lane count
"""
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def assert_takes_the_released_calls(function, name):
    """Parameters may be added, if they have a default and move no released one."""
    today = list(inspect.signature(function).parameters.values())
    positional = [each for each in today if each.kind in POSITIONAL]
    kept = []
    for at, old in enumerate(inspect.signature(getattr(Released, name)).parameters.values()):
        if old.kind in VARIADIC:
            assert old.kind in [each.kind for each in today], f"{name} lost {old}"
            assert old.kind is Parameter.VAR_KEYWORD or len(positional) == at
            continue
        found = positional[at : at + 1] if old.kind in POSITIONAL else today
        if old.kind in NAMED:
            found = [each for each in found if each.name == old.name and each.kind in NAMED]
        assert found, f"{name} lost or moved {old.name}"
        if old.default is ANY:
            assert found[0].default is not Parameter.empty
        elif old.default is not Parameter.empty:
            assert found[0].default == old.default, f"{name} has another default for {old.name}"
        kept.append(found[0].name)
    required = [it.name for it in today if it.default is it.empty and it.kind not in VARIADIC]
    assert set(required) <= set(kept)


def missing(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


@triton.jit
def fill(x_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


@triton.jit
def read_by_assembly(x_ptr):
    tl.inline_asm_elementwise("ld.global.b32 $0, [$1];", "=r,l", [x_ptr], tl.int32, False, 1)


def test_the_package_exports_the_released_names():
    assert {*FUNCTIONS, "engine", "ops"} <= set(tilewright.__all__) & set(dir(tilewright))
    assert "Member" in tilewright.engine.__all__


@pytest.mark.parametrize("path", FUNCTIONS + CLASSES)
def test_a_function_or_class_takes_the_released_calls(path):
    assert_takes_the_released_calls(attrgetter(path)(tilewright), path.rpartition(".")[2])


def test_the_library_has_every_released_operator():
    both = OPERATORS_WITH_AN_IN_PLACE_FORM.split()
    names = {*both, *(f"{name}_" for name in both), *OTHER_OPERATORS.split(), "Backend", "Tiling"}
    assert names <= set(tilewright.ops.__all__)
    assert all(callable(getattr(tilewright.ops, name)) for name in names)


def test_a_backend_and_a_tiling_have_their_arguments_as_attributes():
    for made in (tilewright.ops.Backend(name="acme"), tilewright.ops.Tiling()):
        released = getattr(Released, type(made).__name__)
        assert not missing(made, " ".join(inspect.signature(released).parameters))


@pytest.mark.parametrize("row", TARGETS.split())
def test_a_target_is_found_by_its_architecture_and_by_each_product(row):
    architecture, _, products = row.partition(":")
    found = [tilewright.target(product) for product in products.split(",")]
    assert {target.name for target in found} == {architecture}
    assert tilewright.target(architecture) == found[0]
    assert not missing(found[0], TARGET_FIELDS)


def test_a_report_and_its_findings_have_the_released_attributes():
    with tilewright.check(compile=False) as report:
        fill[(2,)](torch.zeros(19, device="cuda"), BLOCK=16)
        read_by_assembly[(1,)](torch.zeros(1, device="cuda"))
    (finding,), (unchecked,) = report.findings, report.unchecked
    assert isinstance(report.findings, list) and isinstance(report.unchecked, list)
    assert report.launches >= 1 and report.ok is False and "error[out-of-bounds]" in str(report)
    assert not missing(finding, FINDING_FIELDS)
    assert (finding.program, finding.lane, finding.count) == ((1, 0, 0), (3,), 13)
    assert (finding.kernel, finding.severity, finding.file) == ("fill", "error", __file__)
    assert not missing(finding.tensor, "name dtype shape strides")
    assert unchecked.kernel == "read_by_assembly" and unchecked.reason


def test_a_proof_has_the_released_attributes():
    def launch(x):
        fill[(triton.cdiv(x.numel(), 16),)](x, BLOCK=16)

    proof = tilewright.prove(launch, torch.zeros(32))
    assert not missing(proof, "function assumptions reasons")
    assert (proof.verdict, list(proof.kernels)) == ("refuted", ["fill"])
    assert proof.counterexample.shapes == {"x": (1,)}
    assert proof.counterexample.call.startswith("launch(")
    assert not missing(proof.findings[0], FINDING_FIELDS)


def test_a_tuned_kernel_has_the_released_attributes(released_files):
    configs = [triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})]
    kernel = tilewright.autotune(configs, measure=lambda config: config.kwargs["BLOCK"])(fill)
    with tilewright.check(compile=False):
        kernel[lambda meta: (64 // meta["BLOCK"],)](torch.zeros(64, device="cuda"))
    assert [kernel.best_config] == list(kernel.cache.values()) == kernel.export() == configs[:1]
    assert list(kernel.configs_timings) == configs
    for method in ("why", "export"):
        assert_takes_the_released_calls(getattr(kernel, method), method)


@pytest.mark.parametrize(
    "kind",
    ["DEFAULT", "COMPLEX_TO_FLOAT", "NO_OPMATH", "INT_TO_FLOAT", "BOOL_TO_LONG", "ALWAYS_BOOL"],
)
def test_pointwise_knows_each_kind_of_promotion(kind):
    @tilewright.pointwise(promotion_methods=[(0, kind)])
    def negate(x):
        return -x

    assert_takes_the_released_calls(negate.source, "source")


def test_a_pointwise_function_takes_its_outputs_in_both_spellings():
    @tilewright.pointwise
    def both(x):
        return x + 1, x - 1

    with tilewright.check(compile=False):
        x, *outs = (torch.zeros(4, device="cuda") for _ in range(5))
        both(x, out=(outs[0], outs[1]))
        both(x=x, out0=outs[2], out1=outs[3])
        assert [out[0].item() for out in outs] == [1, -1, 1, -1]


def test_enable_returns_a_switch_that_is_also_a_context_manager():
    with tilewright.check(compile=False), tilewright.enable(include=["neg"]) as switch:
        assert_takes_the_released_calls(switch.disable, "disable")


@pytest.mark.parametrize("target", ["simulator", "trn1", "trn2", "trn3", "sm_90", "h100"])
def test_a_member_has_the_released_targets_and_methods(target):
    with tilewright.engine.Member(target) as member:
        for method in ("matmul", "close"):
            assert_takes_the_released_calls(getattr(member, method), method)


@pytest.mark.parametrize("chip", ["trn1", "trn2", "trn3", "inf2", "gen2", "gen3", "gen4"])
def test_a_check_for_each_chip_provides_nki(chip):
    with tilewright.check(target=chip, compile=False):
        import nki

        assert not missing(nki, "jit simulate")


@pytest.mark.parametrize(
    ("group", "released"),
    [("console_scripts", "tilewright.cli:main"), ("pytest11", "tilewright.pytest_plugin")],
)
def test_an_entry_point_loads_from_where_installed_copies_look(group, released):
    (declared,) = metadata.entry_points(group=group, name="tilewright")
    assert declared.load() is metadata.EntryPoint("tilewright", released, group).load()
