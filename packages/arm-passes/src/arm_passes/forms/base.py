"""The base of the passes that give a canonical graph the form that lowers best."""

from torch.fx import Node

from arm_passes.canonical.builder_pass import BuilderPass
from tosa_spec import Device


class FormPass(BuilderPass):
    """Replaces a call that is in use by others that compute the same."""

    device: Device
    """The one that the form is for. `form_passes` sets it."""

    def _wants(self, node: Node) -> bool:
        return bool(node.users) and super()._wants(node)
