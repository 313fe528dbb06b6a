"""Try the NKI checks on a checkout of AWS's nki-library (github.com/aws-neuron/nki-library).

    python benchmarks/engine_library.py CHECKOUT [NAME ...]

It applies the `compile` rules to every kernel there, and then simulates some kernels for trn2 and
compares their results with the library's torch references, or with plain torch where it has none
that runs without AWS's packages.
"""

import contextlib
import importlib
import io
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import tilewright
from tilewright.engine import frontend
from tilewright.engine.simulator.kernel import NkiKernel

PACKAGE = "nkilib_src.nkilib"


def load(name):
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"{PACKAGE}.{module}"), function)


def read_all(source):
    """Check each function that has `nki.jit` or a torch reference, or uses `nisa` or a tile."""
    files = sorted((source / PACKAGE.replace(".", "/")).rglob("[!_]*.py"))
    references = "".join(file.read_text() for file in files if "torch" in file.name)
    kernels = {}
    for file in (file for file in files if "torch" not in file.name):
        name = ".".join(file.relative_to(source).with_suffix("").parts)
        try:
            module = importlib.import_module(name)
        except (ImportError, SyntaxError) as error:
            print(f"not read: {name} ({type(error).__name__}: {error})")
            continue
        for key, value in vars(module).items():
            names = set(getattr(getattr(value, "__code__", None), "co_names", ()))
            on_device = "nisa" in names or {"nl", "ndarray"} <= names
            if on_device or isinstance(value, NkiKernel) or f"def {key}_torch_ref(" in references:
                kernels[id(value)] = value
    functions, findings = set(), {}
    for kernel in kernels.values():
        graph = frontend.CallGraph(kernel, ())
        functions |= {function.python for function in graph.functions}
        for finding in (*frontend.dialect.old_uses(graph), *frontend.check(graph, {})):
            findings[finding.frames[0]] = finding
    for place, finding in findings.items():
        print(f"{finding.severity}: {place.file}:{place.line}: {finding.message}")
    print(f"{len(findings)} findings in the {len(functions)} functions that kernels reach")
    return all(finding.severity == "warning" for finding in findings.values())


def trials():
    """Yield a kernel, its cores, its arguments, and its reference: a name or the results."""

    def half(*shape, scale=1.0):
        return (torch.randn(shape) * scale).bfloat16()

    r = torch.randn
    yield "core.cumsum.cumsum.cumsum", 1, [r(130, 2100)], "_torch.cumsum_torch_ref"
    rope = [r(128, 2, 4, 16), r(64, 2, 16), r(64, 2, 16)]
    yield "core.embeddings.rope.RoPE", 2, [*rope, True], "_torch.rope_torch_ref"
    q, k = r(2, 4, 256, 64), r(2, 2, 256, 64)
    rope = [q, k, torch.zeros_like(q), torch.zeros_like(k), r(2, 256, 64), r(2, 256, 64)]
    yield "core.embeddings.rope_hf.rope_hf", 2, rope, "_torch.rope_hf_torch_ref"
    attention = [half(2, 640, 64, scale=0.3), half(2, 64, 640), half(2, 640, 64), 1.0, False]
    yield (
        "core.attention.attention_cte.attention_cte",
        2,
        attention,
        "_torch.attention_cte_torch_ref",
    )
    name, weights, bias = "output_projection_tkg", half(512, 1024, scale=0.05), half(1, 1024)
    given = [half(128, 2, 4, 4), weights, bias]
    yield f"core.output_projection.{name}.{name}", 2, given, f"_torch.{name}_torch_ref"
    name, x = "output_projection_cte", half(1, 4, 128, 200)
    projected = x.flatten(1, 2).mT.float() @ weights.float() + bias
    yield f"core.output_projection.{name}.{name}.{name}", 2, [x, weights, bias], [projected]
    x, weights = half(1, 256, 1024), half(1024, 512, scale=0.03)
    yield "core.qkv.qkv.qkv", 2, [x, weights], [x.float() @ weights.float()]
    convolution = [r(2, 48, 300), r(3, 48, 160) / 12, r(160), 2, (1, 2)]
    yield "experimental.conv.conv1d.conv1d", 1, convolution, "_torch.conv1d_torch_ref"
    image, taps = r(2, 16, 1, 200), r(16, 1, 1, 9)
    yield (
        "experimental.conv.depthwise_conv1d.depthwise_conv1d_implicit_gemm",
        2,
        [image, taps, ((0, 0), (0, 0)), (1, 1), (1, 1), (1, 1), 16],
        [F.conv2d(image, taps, groups=16)],
    )
    logits, labels = r(40, 1000), torch.randint(1000, (40,))
    loss = "experimental.loss.cross_entropy"
    forward = load(f"{loss}_torch.cross_entropy_forward_torch_ref")(logits, labels)
    backward = load(f"{loss}_torch.cross_entropy_backward_torch_ref")(logits, labels, "sum")
    given = [logits, labels.int()]
    yield f"{loss}.cross_entropy_forward", 2, [*given, 16, 512, "float32"], forward
    given += [forward[1], "sum", 16, 512, "float32", False]
    yield f"{loss}.cross_entropy_backward", 2, given, [backward]
    a, b = half(256, 1024), half(256, 1024)
    yield (
        "experimental.dynamic_shapes.dynamic_elementwise_add.dynamic_elementwise_add",
        1,
        [a, b, torch.tensor([[2]], dtype=torch.int32)],
        [a + b],
    )


def as_list(results):
    if isinstance(results, dict):
        return list(results.values())
    return list(results) if isinstance(results, tuple | list) else [results]


def compare(name, cores, arguments, expected):
    tensors = [x for x in arguments if torch.is_tensor(x)]
    tolerance = 2e-2 if tensors[0].dtype == torch.bfloat16 else 1e-4
    if isinstance(expected, str):
        wide = [x.float().clone() if torch.is_tensor(x) else x for x in arguments]
        expected = load(name.rpartition(".")[0] + expected)(*wide)
    start, error = time.process_time(), float("nan")
    with (
        contextlib.suppress(Exception),  # The report has it.
        tilewright.check("trn2", compile=False) as report,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        found = importlib.import_module("nki").jit(load(name))[cores](*arguments)
        error = max(
            float((x.float() - y.float()).abs().max() / y.float().abs().max())
            for x, y in zip(as_list(found), as_list(expected), strict=True)
        )
    matches = error < tolerance and report.ok and not report.findings
    print(
        f"{'match' if matches else 'DIFFER':6} {name.rpartition('.')[2]:32} on {cores} cores, "
        f"error {error:.0e} of the largest value, {time.process_time() - start:.1f} s"
    )
    if not matches:
        print(report)
    return matches


def main(checkout, *names):
    sys.path.insert(0, str(source := Path(checkout, "src")))
    torch.manual_seed(0)
    with tilewright.check("trn2", compile=False):
        verdicts = [] if names else [read_all(source)]
        chosen = [trial for trial in trials() if not names or trial[0].endswith(names)]
        verdicts += [compare(*trial) for trial in chosen]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
