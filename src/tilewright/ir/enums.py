"""The enums in operations' attributes, which MLIR's generic form prints as numbers."""

import operator
from collections.abc import Callable
from enum import IntEnum
from typing import Any


class IntPredicate(IntEnum):
    """The predicate of `arith.cmpi`."""

    EQ, NE, SLT, SLE, SGT, SGE, ULT, ULE, UGT, UGE = range(10)

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("U")

    @property
    def compare(self) -> Callable[[Any, Any], Any]:
        """Python's operator for it, such as `operator.lt` for both `SLT` and `ULT`."""
        return getattr(operator, self.name[-2:].lower())  # type: ignore[no-any-return]


FloatPredicate = IntEnum(
    "FloatPredicate", "FALSE OEQ OGT OGE OLT OLE ONE ORD UEQ UGT UGE ULT ULE UNE UNO TRUE", start=0
)
RMWOp = IntEnum("RMWOp", "AND OR XOR ADD FADD MAX MIN UMAX UMIN XCHG")
DescriptorReduceKind = IntEnum("DescriptorReduceKind", "ADD MIN MAX INC DEC AND OR XOR")
MemSemantic = IntEnum("MemSemantic", "RELAXED ACQUIRE RELEASE ACQUIRE_RELEASE")
MemSyncScope = IntEnum("MemSyncScope", "GPU CTA SYSTEM")
PaddingOption = IntEnum("PaddingOption", "PAD_ZERO PAD_NAN")
InputPrecision = IntEnum("InputPrecision", "TF32 TF32x3 IEEE BF16x3 BF16x6", start=0)
ScaleDotElemType = IntEnum("ScaleDotElemType", "E4M3 E5M2 E2M3 E3M2 E2M1 BF16 FP16", start=0)
RoundingMode = IntEnum("RoundingMode", "RTZ RTNE", start=0)
