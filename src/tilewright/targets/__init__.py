"""GPUs as data, and compiling for them in worker processes.

The submodules in `__all__` are imported on demand: some import Triton, and the rest are not
needed in a worker, which also runs this file.
"""

from tilewright.targets.builds import Build, Depth, Dot, Failure, Intrinsic
from tilewright.targets.gpus import ARCHITECTURES, Target, real_target, target
from tilewright.targets.refusals import Refusal, refusal_in
from tilewright.targets.serialized import ClassItem, FunctionItem, ModuleItem, SerializedKernel

__all__ = [
    "ARCHITECTURES",
    "Build",
    "ClassItem",
    "Depth",
    "Dot",
    "Failure",
    "FunctionItem",
    "Intrinsic",
    "ModuleItem",
    "Refusal",
    "SerializedKernel",
    "Target",
    "builder",
    "deserialization",
    "gluon",
    "intrinsics",
    "listings",
    "lowering",
    "real_target",
    "refusal_in",
    "resources",
    "serialization",
    "target",
    "threads",
    "toolchain",
]
