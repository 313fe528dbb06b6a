"""Reads NVIDIA's machine code, from the text that `nvdisasm` prints.

Since Volta, the upper word of each instruction holds its schedule: the cycles to stall, the
scoreboard that it signals, and those that it waits for. NVIDIA does not document these bits. They
are as Jia et al. give them in "Dissecting the NVIDIA Volta GPU Architecture via Microbenchmarking".
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from triton import knobs

from tilewright.targets.builds import Intrinsic
from tilewright.targets.compiler.branches import Run
from tilewright.targets.listings import Instruction, Unit

_ITEM = re.compile(
    r'//## File "[^"]*", line (?P<line>\d+)|^(?P<label>[.$\w]+):$'
    r"|/\*[0-9a-f]+\*/\s+(?P<predicate>@\S+ )?(?P<name>[\w.]+)(?P<operands>[^;]*);"
    r"\s*/\* 0x\w+ \*/\s*/\* (?P<word>0x\w+) \*/",
    re.M,
)
_TARGET = re.compile(r"\.L_x_\d+|(?<=`\()[^)]+")
_RETURN = "return"
_CONDITION = re.compile(r"\bU?P\d|\bUR\d")
_SLOW_PATH = re.compile(r"slowpath|_full\b|_(?:div|rem)_[su]64|mediumpath")
_COUNTED_WAIT = re.compile(r"\s*(?:SB|(?=gsb))(\w+), (\w+)")
_SHAPE = re.compile(r"\.(\d+)x(\d+)x(\d+)|\.(16|8)(8)(\d+)\b")
_SIZES = {"256": 32, "128": 16, "64": 8, "U64": 8, "S64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
_VECTOR = re.compile(r"\.B?F(16|32|64)(?:x(\d))?")
_OPERAND_BITS = {"H": 16, "I": 8, "Q": 8, "O": 4, "B": 1, "D": 256}
"""By a matrix instruction's first letter. Doubles run at a sixteenth of the 16-bit rate."""
_NO_SCOREBOARD = 7
_MOST_CALL_DEPTH = 8
_UNITS = {
    name: unit
    for unit, names in {
        Unit.FLOAT: "FADD FMUL FFMA FADD2 FMUL2 FFMA2 HADD2 HMUL2 HFMA2",
        Unit.MULTIPLY: "IMAD IMUL IDP",
        Unit.SPECIAL: "MUFU F2F F2I I2F I2I FRND POPC FLO BREV",
        Unit.DOUBLE: "DADD DMUL DFMA DSETP",
        Unit.CONSTANT: "LDC LDCU S2R S2UR",
        Unit.CONTROL: "BRA BRX BRXU EXIT RET CALL BSSY BSYNC BREAK NOP WARPSYNC WARPGROUP DEPBAR",
        Unit.SCALAR: "R2UR VOTEU ELECT SYNCS",
        Unit.MATRIX: "HMMA IMMA QMMA OMMA BMMA DMMA",
        Unit.GROUP_MATRIX: "HGMMA IGMMA QGMMA BGMMA",
        Unit.BLOCK_MATRIX: "UTCHMMA UTCIMMA UTCQMMA UTCOMMA",
        Unit.SHARED: "LDS STS LDSM STSM ATOMS",
        Unit.SHUFFLE: "SHFL REDUX MATCH MOVM",
        Unit.LOCAL: "LDL STL",
        Unit.LOAD: "LDG LD",
        Unit.COPY: "LDGSTS",
        Unit.STORE: "STG ST",
        Unit.ATOMIC: "ATOMG ATOM RED REDG",
        Unit.BULK_LOAD: "UTMALDG UBLKCP",
        Unit.BULK_STORE: "UTMASTG UTMAREDG UBLKRED",
        Unit.COMMIT: "LDGDEPBAR UTMACMDFLUSH",
        Unit.EXPECT: "UTCBAR",
        Unit.BARRIER: "BAR UCGABAR_WAIT",
        Unit.FENCE: "MEMBAR",
    }.items()
    for name in names.split()
}


def disassemble(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.nvdisasm.path, "-c", "-g", "-hex", "-ndf", file.name]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def runs(text: str, products: Sequence[tuple[int, Intrinsic]]) -> list[Run]:
    """Return the kernel's code, with each function that it calls copied to the call.

    `products` has the operation and the shape of each matrix instruction in the PTX.
    """
    found, calls, op_id = [Run()], dict[int, str](), 0
    shapes = dict(products)
    for item in _ITEM.finditer(text):
        if item["line"]:
            op_id = int(item["line"])
            continue
        if item["label"]:
            found.append(Run(item["label"]))
            continue
        run, (base, *_) = found[-1], item["name"].split(".")
        instruction = _instruction(item["name"], item["operands"], int(item["word"], 16), op_id)
        if instruction.unit == Unit.BLOCK_MATRIX and products:
            instruction = instruction._replace(
                flops=_block_flops(shapes.get(op_id, products[0][1]))
            )
        run.instructions.append(instruction)
        targets = _TARGET.findall(item["operands"])
        if base == "CALL" and targets:
            calls[len(found) - 1] = targets[0]
        elif base in ("BRA", "BRX", "BRXU", "EXIT", "RET"):
            run.targets = [_RETURN] if base == "RET" else targets
            has_condition = base == "BRA" and _CONDITION.search(item["operands"])
            run.falls_through = bool(item["predicate"] or has_condition)
        else:
            continue
        found.append(Run())
    return list(_with_callees(found, calls, range(len(found)), ""))


def _with_callees(found: list[Run], calls: dict[int, str], part: range, copy: str) -> Iterator[Run]:
    """`copy` sets the labels of one copy of a function apart."""
    starts = {run.label: at for at, run in enumerate(found) if run.label}
    for at in part:
        run, callee = found[at], calls.get(at, "")
        label, targets = run.label and run.label + copy, [each + copy for each in run.targets]
        is_rare = bool(_SLOW_PATH.search(callee))
        yield replace(run, label=label, targets=targets, is_rare=is_rare)
        if callee in starts and not is_rare and copy.count("/") < _MOST_CALL_DEPTH:
            later = (each for name, each in starts.items() if name[0] == "$")
            end = min((each for each in later if each > starts[callee]), default=len(found))
            yield from _with_callees(found, calls, range(starts[callee], end), f"{copy}/{at}")
            yield Run(f"{_RETURN}{copy}/{at}")


def _instruction(name: str, operands: str, word: int, op_id: int) -> Instruction:
    schedule = word >> 41
    scoreboard, awaited = schedule >> 5 & 7, schedule >> 11 & 63
    signals = None if scoreboard == _NO_SCOREBOARD else str(scoreboard)
    waits = [(str(each), 0) for each in range(6) if awaited >> each & 1]
    if "DEPBAR" in name and (counted := _COUNTED_WAIT.match(operands)):
        waits.append((counted[1], int(counted[2], 0)))
    unit, size_bytes, flops = _kind(name)
    if unit == Unit.GROUP_MATRIX:
        signals = "gsb0" if "gsb0" in operands else None
        if operands.split(",")[1].strip().startswith("gdesc"):  # A is in shared memory, like B.
            size_bytes += 64 * 32 // 4
    elif unit == Unit.COMMIT and signals is None:
        signals = "0"
    skips_l1 = ".BYPASS" in name or ".STRONG" in name
    stall, rest = max(schedule & 15, 1), (size_bytes, flops, skips_l1, name.startswith("ST"))
    return Instruction(unit, op_id, stall, signals, tuple(waits), *rest)


@lru_cache(maxsize=4096)
def _kind(name: str) -> tuple[Unit, int, int]:
    """Return an instruction's unit, `size_bytes` and `flops`, as far as its name gives them."""
    base, *modifiers = name.split(".")
    unit = _UNITS.get(base, Unit.SCALAR if base.startswith("U") else Unit.INTEGER)
    if base == "SYNCS" and "PHASECHK" in modifiers:
        unit = Unit.AWAIT
    elif base == "SYNCS" and modifiers[-1] == "TRANS64":  # Any other arrival expects no bytes.
        unit = Unit.EXPECT
    elif base == "BAR" and "ARV" in modifiers:
        unit = Unit.CONTROL
    if unit in (Unit.MATRIX, Unit.GROUP_MATRIX) and (shape := _SHAPE.search(name)):
        m, n, k = (int(each) for each in shape.groups() if each)
        flops = 2 * m * n * k * (32 if "TF32" in modifiers else _OPERAND_BITS[base[0]]) // 16
        return (unit, 0, flops) if unit == Unit.MATRIX else (unit, n * 32 // 4, flops // 4)
    if base in ("LDSM", "STSM"):
        return unit, 4 * int(modifiers[-1] if modifiers[-1] in ("2", "4") else 1), 0
    if unit == Unit.ATOMIC and (vector := _VECTOR.search(name)):
        return unit, int(vector[1]) // 8 * int(vector[2] or 1), 0
    if Unit.SHARED <= unit <= Unit.ATOMIC:
        return unit, next((_SIZES[each] for each in modifiers if each in _SIZES), 4), 0
    return unit, 0, 0


def _block_flops(intrinsic: Intrinsic) -> int:
    """Whatever its type, a tcgen05.mma takes 32 bytes of each row."""
    m, n, _ = intrinsic.mnk
    return 2 * m * n * 16
