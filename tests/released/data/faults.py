"""Launches each kernel of `faulty.kernels` so that it shows its fault."""

import torch
from faulty import kernels

x = torch.ones(1024, device="cuda")
kernels.past_the_end[(1,)](x, torch.zeros_like(x), N=1024)
kernels.repeated_line[(1,)](x, torch.zeros_like(x), N=1024)
kernels.racing_sum[(2,)](x, torch.zeros_like(x))
kernels.masked_sum[(1,)](x, torch.zeros_like(x), 100, N=128)
kernels.reverse[(1,)](x, torch.zeros_like(x), torch.zeros_like(x), N=1024)
kernels.divide[(1,)](torch.zeros_like(x), 0)
kernels.hinted[(1,)](torch.zeros_like(x), 4)
kernels.nothing[(1, 1, 65536)]()
