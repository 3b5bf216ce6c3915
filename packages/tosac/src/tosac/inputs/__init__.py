"""What users hand in: models, and samples of their inputs."""

from tosac.inputs.model import ModelSource, load_model
from tosac.inputs.samples import Data, Samples
from tosac.inputs.signature import Input, Signature, signature_of

__all__ = ["Data", "Input", "ModelSource", "Samples", "Signature", "load_model", "signature_of"]
