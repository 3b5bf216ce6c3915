"""What users hand in: models, and samples of their inputs."""

from tosac.inputs.eager import EagerModule
from tosac.inputs.model import Model, ModelSource, describe_error, load_model, open_model
from tosac.inputs.samples import Data, Samples
from tosac.inputs.signature import Input, Signature, signature_of

__all__ = ["Data", "Input", "ModelSource", "Samples", "Signature", "load_model", "signature_of"]
__all__ += ["EagerModule", "Model", "describe_error", "open_model"]
