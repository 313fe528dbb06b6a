"""The files that `generate` writes: the module, its test and the summary."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from tilewright.errors import UsageError
from tilewright.judge.generate.variants import MARK, is_rowwise
from tilewright.judge.problems.aten import AtenProblem
from tilewright.judge.store import Version
from tilewright.judge.submission import Options
from tilewright.judge.summary import Summary
from tilewright.judge.verdict import JSON_VERSION
from tilewright.report import write_file

_TEST = '''"""Tests `{operator}` for the {backend} back end, on a GPU or without. {mark}"""

import contextlib
from pathlib import Path

import pytest
import torch

import tilewright

MODULE = Path(__file__).parent.parent / "{operator}.py"


@pytest.mark.parametrize("dtype", [{dtypes}])
@pytest.mark.parametrize("shape", [{shapes}])
def test_{name}_agrees_with_pytorch(monkeypatch, dtype, shape):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", {backend!r})
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(MODULE))
    with contextlib.nullcontext() if torch.cuda.is_available() else tilewright.check() as report:

        def values(dtype=dtype, shape=shape):
            drawn = {drawn}
            return (drawn if dtype.is_floating_point else drawn.abs() + 1).to(dtype)

        inputs = [{inputs}]
        result = tilewright.ops.{operator}(*inputs)
{comparison}
    assert report is None or 0 in shape or (report.ok and not report.unchecked), str(report)
'''
_POINTWISE = {
    "shapes": "(), (0, 3), (37, 131), (64, 1024)",
    "drawn": 'torch.randn(shape, device="cuda") * 3',
    "comparison": """\
        expected = {reference}(*inputs)
        close = {{"rtol": 1e-5, "atol": 1e-5}} if dtype is torch.float32 else {{}}
        torch.testing.assert_close(result, expected, equal_nan=True, **close)""",
}
_ROWWISE = {
    "shapes": "(1, 2), (37, 131), (64, 1024), (3, 40000)",
    "drawn": 'torch.randn(shape, device="cuda") / 32 + 1  # So that products stay in range.',
    "comparison": """\
        wide = [each.double() if torch.is_tensor(each) else each for each in inputs]
        expected = {reference}(*(torch.float64 if each is dtype else each for each in wide))
        error = 1e-3 if dtype.itemsize > 2 else 0.02
        torch.testing.assert_close(result, expected, check_dtype=False, rtol=error, atol=error)""",
}


class OutputFiles:
    """The output files. The test is in a subfolder, or it would be loaded as an override."""

    def __init__(self, folder: Path, operator: str, options: Options) -> None:
        self._operator, self._options = operator, options
        self._problem = AtenProblem(operator, options)
        self.module = folder / f"{operator}.py"
        self.test = folder / "tests" / f"test_{operator}.py"
        self.summary = folder / f"{operator}.json"
        try:
            self.test.parent.mkdir(parents=True, exist_ok=True)
            for path in (self.module, self.test, self.summary):
                if path.exists() and MARK not in path.read_text(errors="replace"):
                    raise UsageError(f"{path} was not generated, so it is kept; use another --out")
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None

    def write(self, best: Version, versions: Sequence[Version], summary: Summary) -> None:
        document = {
            "version": JSON_VERSION,
            "about": MARK,
            "operator": self._operator,
            "backend": self._options.backend,
            "summary": summary.to_json(),
            "versions": [it.to_json() for it in versions],
        }
        texts = best.source, self._test(), json.dumps(document, indent=2) + "\n"
        for path, text in zip((self.module, self.test, self.summary), texts, strict=True):
            write_file(path, text)

    def _test(self) -> str:
        examples = self._problem.inputs(self._problem.cases()[0].setup)
        tensors = [it for it in examples if torch.is_tensor(it)]
        shape = tensors[0].shape
        dtype = next((it.dtype for it in tensors if it.dtype is not torch.bool), torch.bool)
        dtypes = [it for it in (dtype, torch.float16, torch.bfloat16) if self._problem.works(it)]

        def source(example: object) -> str:
            if not isinstance(example, torch.Tensor):
                is_shape = isinstance(example, list) and example == [shape[-1]]
                return "dtype" if example is dtype else "shape[-1:]" if is_shape else repr(example)
            if example.shape != shape:
                return f"values(shape={'shape[-1:]' if example.dim() == 1 else '(shape[0], 1)'})"
            return "values()" if example.dtype == dtype else "values(torch.float32) > 0"

        parts = _ROWWISE if is_rowwise(self._operator) else _POINTWISE
        return _TEST.format(
            operator=self._operator,
            name=self._operator.strip("_"),
            backend=self._options.backend,
            mark=MARK,
            dtypes=", ".join(map(str, dtypes if dtype.is_floating_point else [dtype])),
            shapes=parts["shapes"],
            drawn=parts["drawn"],
            inputs=", ".join(map(source, examples)),
            comparison=parts["comparison"].format(reference=self._problem.reference_source),
        )
