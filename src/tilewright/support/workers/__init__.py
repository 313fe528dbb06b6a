"""A pool of worker processes, each with its own interpreter. It knows nothing of any toolchain."""

from tilewright.support.workers.pool import Pool
from tilewright.support.workers.process import Clock, Reply, Service, family

__all__ = ["Clock", "Pool", "Reply", "Service", "family"]
