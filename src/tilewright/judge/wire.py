"""Messages between a referee and a candidate's process.

A message is a length, a header and the bytes of its tensors. A request's header is a pickle. An
answer's is JSON, so that the referee never unpickles data from a candidate.
"""

import io
import json
import pickle
import struct
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from tilewright.judge.verdict import Reason

Answer = dict[str, Any]
Read = Callable[[memoryview], None]
"""Fills a buffer, or raises."""
Write = Callable[[memoryview], None]

_LENGTH = struct.Struct("<I")


def send_request(write: Write, request: object) -> None:
    tensors: list[torch.Tensor] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            has_data = isinstance(value, torch.Tensor) and not value.is_meta
            return _describe(value, tensors) if has_data else None

    Pickler(header := io.BytesIO()).dump(request)
    _send(write, header.getvalue(), tensors)


def receive_request(read: Read) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, described: Any) -> torch.Tensor:
            return _receive_tensor(read, described)

    return Unpickler(io.BytesIO(_receive_header(read))).load()


def send_answer(write: Write, answer: Answer) -> None:
    tensors: list[torch.Tensor] = []

    def encode(value: Any) -> Any:
        return asdict(value) if isinstance(value, Reason) else _describe(value, tensors)

    _send(write, json.dumps(answer, default=encode).encode(), tensors)


def receive_answer(read: Read) -> Any:
    def decode(value: dict[str, Any]) -> Any:
        if "tensor of" in value:
            return _receive_tensor(read, value)
        return Reason(**value) if "rule" in value else value

    return json.loads(_receive_header(read), object_hook=decode)


def _describe(tensor: torch.Tensor, tensors: list[torch.Tensor]) -> dict[str, Any]:
    tensors.append(tensor)
    return {"tensor of": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}


def _send(write: Write, header: bytes, tensors: list[torch.Tensor]) -> None:
    dense = [torch.empty(it.shape, dtype=it.dtype, device="cpu").copy_(it.data) for it in tensors]
    write(memoryview(_LENGTH.pack(len(header)) + header))
    for tensor in dense:
        write(_bytes_of(tensor))


def _receive_header(read: Read) -> bytearray:
    read(memoryview(length := bytearray(_LENGTH.size)))
    read(memoryview(header := bytearray(_LENGTH.unpack(length)[0])))
    return header


def _receive_tensor(read: Read, described: dict[str, Any]) -> torch.Tensor:
    dtype = getattr(torch, described["tensor of"])
    tensor = torch.empty(described["shape"], dtype=dtype, device="cpu")
    read(_bytes_of(tensor))
    return tensor


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
