"""From TOSA to a proven Ethos-U payload: Vela, its faults, repair and fitting."""

from ethosu_backend.backend import EthosUBackend, U55FileBackend
from ethosu_backend.npus import CONFIGURATIONS, NPUS, Npu
from ethosu_backend.rewrites.faults import VELA_FAULTS, VelaFault

__all__ = ["CONFIGURATIONS", "NPUS", "VELA_FAULTS", "EthosUBackend", "Npu", "U55FileBackend", "VelaFault"]
