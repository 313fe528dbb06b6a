"""The fused LSTM and GRU cells. A workspace keeps the gates for the backward pass.

The gates have the names that PyTorch's documentation gives them: i, f, g, o and r, z, n.
"""

from collections.abc import Callable
from typing import Any

import torch


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return _wide(gates) if bias is None else _wide(gates) + bias


def _lstm(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, bias: Any = None) -> Any:
    i, f, g, o = (_biased(inputs, input_bias) + _biased(hidden, bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    after, workspace = f * cell + i * g, torch.cat([i, f, g, o], 1)
    return tuple(each.to(cell.dtype) for each in (o * after.tanh(), after, workspace))


def _lstm_backward(
    d_hidden: Any, d_cell: Any, before: Any, after: Any, workspace: Any, has_bias: bool
) -> Any:
    if d_hidden is None and d_cell is None:
        return None, None, None
    d_hidden, d_cell = (0 if each is None else _wide(each) for each in (d_hidden, d_cell))
    i, f, g, o = _wide(workspace).chunk(4, 1)
    tanh_after = _wide(after).tanh()
    d_cell = d_cell + d_hidden * o * (1 - tanh_after**2)
    d_gates = [
        d_cell * g * i * (1 - i),
        d_cell * before * f * (1 - f),
        d_cell * i * (1 - g**2),
        d_hidden * tanh_after * o * (1 - o),
    ]
    joined = torch.cat(d_gates, 1).to(before.dtype)
    return joined, (d_cell * f).to(before.dtype), joined.sum(0) if has_bias else None


def _gru(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, bias: Any = None) -> Any:
    from_input, from_hidden = (
        _biased(inputs, input_bias).chunk(3, 1),
        _biased(hidden, bias).chunk(3, 1),
    )
    r, z = (from_input[0] + from_hidden[0]).sigmoid(), (from_input[1] + from_hidden[1]).sigmoid()
    n = (from_input[2] + r * from_hidden[2]).tanh()
    workspace = torch.cat([r, z, n, _wide(state), from_hidden[2]], 1)
    return (n + z * (state - n)).to(state.dtype), workspace.to(state.dtype)


def _gru_backward(d_hidden: Any, workspace: Any, has_bias: bool) -> Any:
    r, z, n, state, from_hidden = _wide(workspace).chunk(5, 1)
    d_n = d_hidden * (1 - z) * (1 - n**2)
    shared = (
        d_n * from_hidden * r * (1 - r),
        d_hidden * (state - n) * z * (1 - z),
    )
    sides = [torch.cat([*shared, last], 1).to(workspace.dtype) for last in (d_n, d_n * r)]
    biases = [each.sum(0) if has_bias else None for each in sides]
    return *sides, (d_hidden * z).to(workspace.dtype), *biases


STAND_INS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
