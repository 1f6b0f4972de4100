"""Where the runtimes' integer arithmetic differs."""

from typing import Any, NamedTuple

import numpy as np


class Dialect(NamedTuple):
    """The defaults describe the reference kernels of tflite-runtime 2.14."""

    # FULLY_CONNECTED rescales its sums in float64 instead of fixed point.
    float_dense_rescale: bool = False
    # The type in which MUL, LEAKY_RELU and PRELU combine their scales.
    scale_type: str = "float32"
    # int16 ADD and SUB only shift their inputs, if the options ask and the scales are powers of 2.
    adds_by_shifting: bool = True
    # LOGISTIC and TANH of 8 bits are computed in fixed point instead of from floats.
    fixed_point_sigmoids: bool = False
    # LSTM gates use the int16 LOGISTIC and TANH kernels instead of 16-bit fixed point.
    table_lstm_gates: bool = False

    def ratio(self, a: Any, b: Any, divisor: Any) -> float:
        """a * b / divisor, worked out in `scale_type`."""
        a, b, divisor = np.array([a, b, divisor], self.scale_type)
        return float(a * b / divisor)


DIALECTS = {
    "litert": Dialect(float_dense_rescale=True),
    "2.14": Dialect(),
    "micro": Dialect(
        scale_type="float64",
        adds_by_shifting=False,
        fixed_point_sigmoids=True,
        table_lstm_gates=True,
    ),
}
