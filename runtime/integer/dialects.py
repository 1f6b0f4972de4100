"""Where the runtimes' integer arithmetic differs."""

from typing import NamedTuple, SupportsFloat

import numpy as np


class Dialect(NamedTuple):
    """Each default is what two of the three runtimes do."""

    # FULLY_CONNECTED rescales its sums in float64 instead of fixed point.
    float_dense_rescale: bool = False
    # The type in which scales are combined, except by operators that always use float64.
    scale_type: type[np.floating] = np.float64
    # The type in which the tables of int16 SOFTMAX are worked out.
    softmax_table_type: type[np.floating] = np.float64
    # int16 ADD and SUB only shift their inputs, if the options ask and the scales are powers of 2.
    adds_by_shifting: bool = True
    # 8-bit LOGISTIC and TANH, and int16 RSQRT, are computed in fixed point instead of from floats.
    fixed_point_functions: bool = False
    # The LSTM is made of the other int16 kernels, instead of having arithmetic of its own.
    composed_lstm: bool = False

    def ratio(self, a: SupportsFloat, b: SupportsFloat, divisor: SupportsFloat) -> float:
        """a * b / divisor, of numbers that the file holds as float32."""
        terms = np.array([a, b, divisor], np.float32).astype(self.scale_type)
        return float(terms[0] * terms[1] / terms[2])


DIALECTS = {
    "litert": Dialect(float_dense_rescale=True),
    "2.14": Dialect(scale_type=np.float32),
    "micro": Dialect(
        softmax_table_type=np.float32,
        adds_by_shifting=False,
        fixed_point_functions=True,
        composed_lstm=True,
    ),
}
