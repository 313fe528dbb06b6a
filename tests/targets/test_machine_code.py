"""Reads small pieces of assembly, written in the form that the tools print."""

import pytest

import tilewright
from tilewright.targets.compiler import banks, branches, gcn, sass
from tilewright.targets.listings import Instruction, MachineBlock, Unit


def disassembly(*items):
    """An item is a label, an operation's id, or an instruction with its control codes."""
    lines = []
    for item in items:
        if isinstance(item, int):
            lines.append(f'\t//## File "op", line {item}')
        elif isinstance(item, str) and item.endswith(":"):
            lines.append(item)
        else:
            text, stall, scoreboard, waits = item if isinstance(item, tuple) else (item, 1, 7, 0)
            word = (stall | scoreboard << 5 | 7 << 8 | waits << 11) << 41
            lines += [f"   /*0010*/   {text} ;   /* 0x0 */", f"   /* {word:#018x} */"]
    return "\n".join(lines)


def blocks_of(*items):
    return branches.blocks(sass.runs(disassembly(*items), []))


def test_an_instruction_has_its_operation_its_width_and_its_schedule():
    (load, add, wait, _), _ = blocks_of(
        *(12, ("@P0 LDG.E.128 R4, desc[UR4][R2.64]", 4, 2, 0)),
        *(13, ("FADD R4, R4, R5", 2, 7, 0b100), "DEPBAR.LE SB0, 0x3", "EXIT"),
    )[0]
    assert load == Instruction(Unit.LOAD, 12, stall=4, signals="2", size_bytes=16)
    assert add == Instruction(Unit.FLOAT, 13, stall=2, waits=(("2", 0),))
    assert wait.waits == (("0", 3),)


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        ("HMMA.16816.F32 R4, R8, R12, R4", 2 * 16 * 8 * 16),
        ("HMMA.1688.F32.TF32 R4, R8, R12, R4", 2 * 16 * 8 * 16),
        ("HGMMA.64x128x16.F32 R24, gdesc[UR4], R24", 2 * 16 * 128 * 16),
        ("QGMMA.64x128x32.F32.E4M3.E4M3 R24, gdesc[UR4], R24", 2 * 16 * 128 * 16),
    ],
)
def test_a_warp_s_flops_are_scaled_to_the_rate_of_16_bits(text, flops):
    assert blocks_of(text, "EXIT")[0].instructions[0].flops == flops


def test_a_slow_path_is_left_out_and_a_real_loop_or_call_is_kept():
    def units(*items):
        blocks, seen, pending = blocks_of(*items), set(), [0]
        while pending:
            seen.add(at := pending.pop())
            pending += set(blocks[at].successors) - seen
        return {each.unit for at in seen for each in blocks[at].instructions} - {Unit.CONTROL}

    def looping(inner):
        body = ".L_x_1:", inner, "IMAD R1, R1, R2, RZ", 5, "@P1 BRA `(.L_x_1)"
        return 5, "@!P0 BRA `(.L_x_0)", *body, ".L_x_0:", "EXIT"

    def calling(name):
        return (
            f"CALL.REL.NOINC `($k${name})",
            "EXIT",
            f"$k${name}:",
            "DADD R2, R2, R4",
            "RET.REL.NODEC R6 `(k)",
        )

    assert units(*looping(5)) == set() and units(*looping(6)) == {Unit.MULTIPLY}
    assert units(*calling("div_slowpath")) == set() and units(*calling("helper")) == {Unit.DOUBLE}


def test_amd_s_counters_are_those_that_its_waits_name():
    assembly = """
        .loc 1 7 1
        buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen
        ds_read2_b64 v[4:7], v8 offset1:8
        s_waitcnt vmcnt(1) lgkmcnt(0)
        s_endpgm
    """
    load, read, wait, _ = gcn.runs(assembly, tilewright.target("mi300x"))[0].instructions
    assert (load.unit, load.op_id, load.size_bytes, load.signals) == (Unit.LOAD, 7, 16, "vm")
    assert (read.unit, read.size_bytes, read.signals) == (Unit.SHARED, 16, "lgkm")
    assert wait.waits == (("vm", 1), ("lgkm", 0))


@pytest.mark.parametrize(
    ("pitch", "kind", "passes"),
    [(4, "float", 1), (0, "float", 1), (8, "float", 2), (128, "float", 32), (132, "float", 1),
     (16, "<4 x float>", 1), (32, "<4 x float>", 2), (0, "<4 x float>", 0.5)],
)  # fmt: skip
def test_lanes_that_want_different_words_of_a_bank_take_turns(pitch, kind, passes):
    text = f"""
  %1 = tail call i32 @llvm.nvvm.read.ptx.sreg.tid.x(), !dbg !1
  %2 = mul nuw nsw i32 %1, {pitch}, !dbg !1
  %3 = getelementptr inbounds i8, ptr addrspace(3) @global_smem, i32 %2, !dbg !1
  %4 = load {kind}, ptr addrspace(3) %3, align 4, !dbg !1
!1 = !DILocation(line: 9, column: 1, scope: !0)
"""
    assert banks.conflicts(text, [MachineBlock((), ())], 32).get(9, 1) == passes
