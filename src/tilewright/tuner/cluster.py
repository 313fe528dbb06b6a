"""A Ray cluster whose nodes have this Triton."""

from tilewright.support import cluster
from tilewright.targets.toolchain import Toolchain, settings


class Cluster(cluster.Cluster):
    def __init__(self, address: str) -> None:
        super().__init__(address, cluster.Requirement("triton", settings, Toolchain.find))

    compilers, benches = cluster.Cluster.cpu_pool, cluster.Cluster.gpu_pool
