"""The files that `generate` writes: the module, its test and the summary."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from tilewright.errors import UsageError
from tilewright.judge.generate.variants import MARK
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
@pytest.mark.parametrize("shape", [(), (0, 3), (37, 131), (64, 1024)])
def test_{operator}_agrees_with_pytorch(monkeypatch, dtype, shape):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", {backend!r})
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(MODULE))
    with contextlib.nullcontext() if torch.cuda.is_available() else tilewright.check() as report:

        def values(dtype=dtype):
            drawn = torch.randn(shape, device="cuda") * 3
            return (drawn if dtype.is_floating_point else drawn.abs() + 1).to(dtype)

        inputs = [{inputs}]
        result, expected = tilewright.ops.{operator}(*inputs), torch.ops.aten.{operator}(*inputs)
        torch.testing.assert_close(result, expected, equal_nan=True)
    assert report is None or not (report.findings or report.unchecked)
'''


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
        first = self._problem.cases()[0]
        examples = self._problem.inputs(first.setup)
        dtype = next(it.dtype for it in reversed(examples) if torch.is_tensor(it))
        dtypes = [dtype, torch.float16, torch.bfloat16] if dtype.is_floating_point else [dtype]

        def source(example: object) -> str:
            if not isinstance(example, torch.Tensor):
                return repr(example)
            return "values()" if example.dtype == dtype else "values(torch.float32) > 0"

        return _TEST.format(
            operator=self._operator,
            backend=self._options.backend,
            mark=MARK,
            dtypes=", ".join(map(str, dtypes)),
            inputs=", ".join(map(source, examples)),
        )
