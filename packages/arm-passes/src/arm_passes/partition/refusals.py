"""Which device each node goes to: the first that has not refused it, or else the CPU."""

from collections.abc import Iterable
from typing import NamedTuple

from torch.fx import Node

from arm_passes.partition.caches import READS_ROWS, WRITES_ROWS
from tosa_spec import Device

ONLY_MOVES_DATA = "it only moves data, which is not worth a delegate"
SCRAP = "it is a small part of, or next to, an operator that needs the CPU, and is not worth a delegate"
TOO_SMALL = "the CPU does it in less time than a call of the NPU takes"
NOT_WORTH_IT = (ONLY_MOVES_DATA, SCRAP, TOO_SMALL, WRITES_ROWS, READS_ROWS)


class Rejection(NamedTuple):
    """The node of that name has a rule for the device, but its back end could not compile the result."""

    device: Device
    node: str
    reason: str


class Refusals:
    """For each device, in order of preference, the nodes that it does not run and the reasons."""

    def __init__(self, devices: int) -> None:
        self.by_device = [dict[Node, str]() for _ in range(devices)]

    def __len__(self) -> int:
        return sum(map(len, self.by_device))

    def leave_on_host(self, nodes: Iterable[Node], reason: str) -> None:
        for node in nodes:
            for refused in self.by_device:
                refused[node] = reason

    def device_of(self, node: Node) -> int | None:
        return next((index for index, refused in enumerate(self.by_device) if node not in refused), None)

    def on_host(self) -> list[Node]:
        return [node for node in self.by_device[-1] if self.device_of(node) is None]

    def reason(self, node: Node) -> str:
        """Why no earlier device has the node. If any could have run it, that is why it does not."""
        reasons = dict.fromkeys(refused[node] for refused in self.by_device[: self.device_of(node)])
        return next((reason for reason in reasons if reason in NOT_WORTH_IT), "; ".join(reasons))
