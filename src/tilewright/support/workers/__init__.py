"""A pool of worker processes, each with its own interpreter. It knows nothing of any toolchain."""

from tilewright.support.workers.pool import Pool
from tilewright.support.workers.process import Reply, Service

__all__ = ["Pool", "Reply", "Service"]
