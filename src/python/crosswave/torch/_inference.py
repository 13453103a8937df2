from ._derivatives import no_gradient_error as no_gradient_error
from ._operator import Operator, Parameters, Result


def inference_only(forward: Operator[Parameters, Result]) -> Operator[Parameters, Result]:
    return forward
