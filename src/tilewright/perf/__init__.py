"""How long a kernel takes on a GPU: measured by the `timer`, or predicted with no GPU.

For a prediction, the kernel is compiled to machine code, and `sampling` runs some of its programs
for their addresses and trip counts. `flow` finds how often each block of the code runs, and `usage`
what that asks of each of the GPU's `resources`. `timeline` follows one program through the code,
and `model` puts many side by side. `lines` says where the time goes, and `advice` what to change.
"""

from tilewright.perf.calibration import is_calibrated

__all__ = ["advice", "is_calibrated", "lines", "prediction", "roofline", "timer"]
