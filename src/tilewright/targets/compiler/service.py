"""The compile worker's entry. Each worker compiles for one target, which is fixed at its start."""

import base64
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tilewright.targets.gpus import target
from tilewright.targets.serialized import PROTOCOL, SerializedKernel


class _WithoutTorch:
    """An import hook that hides PyTorch, whose import by Triton 3.6 takes longer than a compile."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "torch":
            raise ModuleNotFoundError("a compiler's process has no PyTorch", name=name)


def start(name: str) -> Callable[[dict[str, Any]], str]:
    warnings.simplefilter("ignore")
    sys.meta_path.insert(0, _WithoutTorch())
    from tilewright.targets.compiler.pipeline import Compiler

    compiler = Compiler(target(name))

    def answer(request: dict[str, Any]) -> str:
        compiler.names_lines = request.get("names_lines", True)
        result: object
        if "ttir" in request:
            read = compiler.listing if request.get("lists") else compiler.thread_map
            result = read(request["ttir"], request["options"])
        else:
            result = compiler.build(SerializedKernel.from_json(request["kernel"]), request["depth"])
        return base64.b64encode(pickle.dumps(result, PROTOCOL)).decode()

    return answer
