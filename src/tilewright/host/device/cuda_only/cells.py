"""The fused cells of recurrent layers. A workspace keeps the gates for the backward pass."""

from collections.abc import Callable
from typing import Any

import torch


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return _wide(gates) if bias is None else _wide(gates) + bias


def _lstm(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, bias: Any = None) -> Any:
    enter, forget, fresh, leave = (_biased(inputs, input_bias) + _biased(hidden, bias)).chunk(4, 1)
    enter, forget, fresh, leave = enter.sigmoid(), forget.sigmoid(), fresh.tanh(), leave.sigmoid()
    after, workspace = forget * cell + enter * fresh, torch.cat([enter, forget, fresh, leave], 1)
    return tuple(each.to(cell.dtype) for each in (leave * after.tanh(), after, workspace))


def _lstm_backward(
    of_hidden: Any, of_cell: Any, before: Any, after: Any, workspace: Any, has_bias: bool
) -> Any:
    if of_hidden is None and of_cell is None:
        return None, None, None
    of_hidden, of_cell = (0 if each is None else _wide(each) for each in (of_hidden, of_cell))
    enter, forget, fresh, leave = _wide(workspace).chunk(4, 1)
    squashed = _wide(after).tanh()
    of_cell = of_cell + of_hidden * leave * (1 - squashed**2)
    of_gates = [
        of_cell * fresh * enter * (1 - enter),
        of_cell * before * forget * (1 - forget),
        of_cell * enter * (1 - fresh**2),
        of_hidden * squashed * leave * (1 - leave),
    ]
    joined = torch.cat(of_gates, 1).to(before.dtype)
    return joined, (of_cell * forget).to(before.dtype), joined.sum(0) if has_bias else None


def _gru(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, bias: Any = None) -> Any:
    given, kept = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, bias).chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    fresh = (given[2] + reset * kept[2]).tanh()
    workspace = torch.cat([reset, update, fresh, _wide(state), kept[2]], 1)
    return (fresh + update * (state - fresh)).to(state.dtype), workspace.to(state.dtype)


def _gru_backward(incoming: Any, workspace: Any, has_bias: bool) -> Any:
    reset, update, fresh, state, kept = _wide(workspace).chunk(5, 1)
    of_fresh = incoming * (1 - update) * (1 - fresh**2)
    shared = (
        of_fresh * kept * reset * (1 - reset),
        incoming * (state - fresh) * update * (1 - update),
    )
    sides = [
        torch.cat([*shared, last], 1).to(workspace.dtype) for last in (of_fresh, of_fresh * reset)
    ]
    biases = [each.sum(0) if has_bias else None for each in sides]
    return *sides, (incoming * update).to(workspace.dtype), *biases


STAND_INS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
