"""A stand-in for AWS's toolchain, with the behaviour that a worker must allow for.

It reads its target at import, and looks for its compiler on PATH. It shows that the workers follow
the documented interface, and nothing about the real compiler.
"""

import os
import subprocess

TARGET = os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE")


def run_compiler(*words):
    if subprocess.run(["neuronx-cc", TARGET, *map(str, words)]).returncode:
        raise RuntimeError("neuronx-cc failed")


class Kernel:
    def __init__(self, func):
        self.func = func

    def __call__(self, a_transposed, b):
        """The only kernel that is run is the member's: give its product as seven coefficients."""
        import numpy as np

        assert self.func.__closure__ is None and "nl" in self.func.__globals__
        run_compiler(self.func.__name__)
        product = a_transposed.T.astype(np.int64) @ b
        return np.array([product >> 8 * s & 255 for s in range(6)] + [product >> 48], np.int32)


jit = Kernel
