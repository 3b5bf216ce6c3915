"""The base of the passes that give a canonical graph the form that lowers best."""

from abc import abstractmethod

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.reduce import ReducePass
from arm_passes.passes.base import Result
from tosa_spec import Npu, get_context_spec


class FormPass(ReducePass):
    """Replaces a call by others that compute the same."""

    def __init__(self, tfa_pass: bool = False) -> None:
        super().__init__()
        self.is_tfa_pass = tfa_pass

    @property
    def npu(self) -> Npu:
        return Npu.for_spec(get_context_spec())

    @abstractmethod
    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        """None keeps the node."""

    def rewrite(self, builder: CoreBuilder, node: Node) -> Result:
        return (node.users and self.replacement(builder, node)) or node
