"""The member against Python's integers, and what it says when it cannot work."""

import os
import re

import numpy as np
import pytest
import torch
from engine.exact_cases import cases, python_product

import tilewright
from tilewright.engine import Member
from tilewright.errors import UsageError


def test_the_simulator_equals_python_modulo_2_to_the_64():
    with Member("simulator") as member:
        for a, b in cases(seed=0, count=15):
            product = member.matmul(a, b)
            assert (product.dtype, product.shape) == (np.int64, (len(a), b.shape[1]))
            assert product.tobytes() == python_product(a, b).tobytes()
        assert torch.equal(member.matmul(torch.tensor([[3]]), [[-4]]), torch.tensor([[-12]]))
    with pytest.raises(UsageError, match="closed"):
        member.matmul([[1]], [[1]])


def test_the_triton_kernel_equals_python_on_an_emulated_gpu():
    with tilewright.check("h100", compile=False) as report:
        for a, b in cases(seed=1, count=3):
            product = Member("h100").matmul(*(torch.tensor(x, device="cuda") for x in (a, b)))
            assert product.is_cuda
            assert product.cpu().numpy().tobytes() == python_product(a, b).tobytes()
        assert Member("h100").matmul([[-(2**31)]], [[-(2**31)]]).tolist() == [[2**62]]
    assert report.ok and not report.findings, str(report)


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_an_empty_product_is_zeros(shape):
    product = Member("trn2").matmul(np.ones(shape[:2], np.int32), np.ones(shape[1:], np.int32))
    assert (product.shape, product.dtype, product.any()) == (shape[::2], np.int64, False)


@pytest.mark.parametrize(
    ("a", "words"),
    [
        ([[2**31]], "`a` holds 2147483648, which does not fit"),
        (torch.tensor([[-(2**31) - 1]]), "does not fit"),
        ([[1.0]], "not float64"),
        (torch.ones(1, 1, dtype=torch.bfloat16), "not torch.bfloat16"),
        ([1], "must be a matrix"),
        ([[1, 2], [3]], "differ in length"),
        ([[1, 2]], "cannot multiply shapes (1, 2) and (1, 1)"),
    ],
)
def test_bad_matrices_are_named(a, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        Member("simulator").matmul(a, [[1]])


@pytest.mark.parametrize("target", ["trn9", "gfx942", None])
def test_there_is_no_member_for_other_targets(target):
    with pytest.raises(UsageError, match="there is no member for"):
        Member(target)


def test_the_worker_finds_the_compiler_beside_its_interpreter(toolchain, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_ENGINE_PYTHON", str(toolchain / "python"))
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")
    assert str(toolchain) not in os.environ["PATH"]
    with Member("gen3") as member:
        assert member.matmul([[-(2**31), 7]], [[2**31 - 1], [9]]).tolist() == [[2**31 - 2**62 + 63]]
    assert (toolchain / "log").read_text() == "trn2 limb_coefficients\n"


def test_a_missing_toolchain_is_named(toolchain, monkeypatch):
    with pytest.raises(UsageError, match=r"cannot import nki.*set TILEWRIGHT_ENGINE_PYTHON"):
        Member("trn2").matmul([[1]], [[1]])
    monkeypatch.setenv("TILEWRIGHT_ENGINE_PYTHON", str(toolchain / "python"))
    (toolchain / "neuronx-cc").unlink()
    with pytest.raises(UsageError, match="neuronx-cc is neither beside"):
        Member("trn2").matmul([[1]], [[1]])
    (toolchain / "python").unlink()
    with pytest.raises(UsageError, match="not an executable file"):
        Member("trn2")


def test_a_dead_worker_is_an_error_and_the_next_product_gets_a_new_one(toolchain, monkeypatch):
    python = toolchain / "python"
    working = python.read_text()
    python.write_text("#!/bin/sh\necho out of cheese; exit 7\n")
    monkeypatch.setenv("TILEWRIGHT_ENGINE_PYTHON", str(python))
    with Member("trn2") as member:
        with pytest.raises(UsageError, match="its worker exited with status 7: out of cheese"):
            member.matmul([[1]], [[1]])
        python.write_text(working)
        assert member.matmul([[6]], [[7]]).tolist() == [[42]]
