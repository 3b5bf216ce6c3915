"""What users hand in: models, and samples of their inputs."""

from tosac.inputs.calls import Call, Calls
from tosac.inputs.conversion import Conversion
from tosac.inputs.eager import EagerModule
from tosac.inputs.export import describe_error
from tosac.inputs.methods import Method, methods_of
from tosac.inputs.model import MethodSources, Model, ModelSource, load_model, open_methods, open_model
from tosac.inputs.samples import Data, Samples
from tosac.inputs.signature import Input, Signature, signature_of
from tosac.inputs.store import SampleStore

__all__ = ["Data", "Input", "ModelSource", "Samples", "Signature", "load_model", "signature_of"]
__all__ += ["EagerModule", "Model", "SampleStore", "describe_error", "open_model"]
__all__ += ["Call", "Calls", "Conversion", "Method", "MethodSources", "methods_of", "open_methods"]
