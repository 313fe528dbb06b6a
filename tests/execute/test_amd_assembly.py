"""AMD's inline assembly, against the definitions in its manual."""

import pytest
import torch
import triton
import triton.language as tl

import tilewright

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@triton.jit
def assembled(x_ptr, y_ptr, out_ptr, TEXT: tl.constexpr):
    at = tl.arange(0, 16)
    given = [tl.load(x_ptr + at), tl.load(y_ptr + at)]
    tl.store(out_ptr + at, tl.inline_asm_elementwise(TEXT, "=&v,v,v", given, tl.int32, True, 1))


def run(text, x, y):
    with tilewright.check("gfx950", compile=False) as report:
        out = torch.zeros(16, dtype=torch.int32, device="cuda")
        assembled[(1,)](x.cuda(), y.cuda(), out, text)
        out = out.cpu()
    assert not report.findings
    return out, [each.reason for each in report.unchecked]


def test_fp4_is_scaled_down_rounded_to_even_and_put_in_its_byte():
    x = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 100] * 2)
    text = "v_mov_b32 $0, 0\n\tv_cvt_scalef32_pk_fp4_f32 $0, $1, $2, 5.0 op_sel:[0,0,1,0]; by 4"
    out, unchecked = run(text, 4 * x, 4 * FP4)
    expected = torch.tensor([0, 2, 2, 4, 4, 6, 6, 7] * 2) | torch.arange(16) << 4
    assert (out.tolist(), unchecked) == ((expected << 8).tolist(), [])


def test_small_floats_are_picked_by_op_sel_and_scaled_up():
    codes, scales = torch.arange(16, dtype=torch.int32), torch.full((16,), 0.75)
    text = "v_cvt_scalef32_pk_f16_fp4 $0, $1, $2 op_sel:[0,1,0]"
    out, _ = run(text, codes << 16 | (15 - codes) << 20, scales)
    assert torch.equal(
        out.view(torch.half).float(), torch.stack([FP4, FP4.flip(0)], 1).view(-1) / 2
    )
    values = torch.linspace(-448, 448, 64).to(torch.float8_e4m3fn)
    text = "v_cvt_scalef32_pk_bf16_fp8 $0, $1, $2 op_sel:[1,0,0]"
    out, _ = run(text, values.view(torch.int32), scales)
    assert torch.equal(
        out.view(16, 1).view(torch.bfloat16), values.bfloat16().view(16, 4)[:, 2:] / 2
    )


def test_halves_are_multiplied_in_pairs_and_repacked():
    x, y = torch.randn(2, 16, 2).half()
    text = "v_pk_mul_f16 $0, $1, $2\ns_nop 0\nv_pack_b32_f16 $0, $0, $2 op_sel:[1,0,0]"
    out, _ = run(text, x.view(torch.int32), y.view(torch.int32))
    assert torch.equal(out.view(16, 1).view(torch.half), torch.stack([(x * y)[:, 1], y[:, 0]], 1))


@pytest.mark.parametrize(
    "text",
    [
        "v_readfirstlane_b32 $0, $1",
        "v_mov_b32_dpp $0, $1 row_ror:8",
        "v_pk_mul_f16 $0, $1, $2 op_sel:[1,0]",
    ],
)
def test_what_crosses_lanes_or_has_another_modifier_is_unchecked(text):
    _, (reason,) = run(text, FP4, FP4)
    assert text in reason
