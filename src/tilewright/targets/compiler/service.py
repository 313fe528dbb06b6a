"""The Triton worker's entry. Each worker compiles for one target, which is fixed at its start."""

import base64
import dataclasses
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tilewright.targets.gpus import target
from tilewright.targets.serialized import SerializedKernel


class _WithoutTorch:
    """Triton 3.6 imports PyTorch if it can, which takes several times as long as a compile."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "torch":
            raise ModuleNotFoundError("a compiler's process has no PyTorch", name=name)


def start(name: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    chosen = target(name)
    warnings.simplefilter("ignore")
    sys.meta_path.insert(0, _WithoutTorch())
    from tilewright.targets.compiler.pipeline import Pipeline

    pipeline = Pipeline(chosen)

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        packed = SerializedKernel(
            base64.b64decode(request["items"]), base64.b64decode(request["call"])
        )
        return dataclasses.asdict(pipeline.build(packed, request["depth"]))

    return answer
