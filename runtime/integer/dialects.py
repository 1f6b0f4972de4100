"""Where the runtimes' integer arithmetic differs."""

from typing import NamedTuple

import numpy as np


class Dialect(NamedTuple):
    """The defaults describe the reference kernels of tflite-runtime 2.14."""

    # FULLY_CONNECTED rescales its sums in float64 instead of fixed point.
    float_dense_rescale: bool = False
    # The operators that combine their scales in float64, where others do so in float32.
    precise_ratios: tuple[str, ...] = ()
    # int16 ADD and SUB only shift their inputs, if the options ask and the scales are powers of 2.
    adds_by_shifting: bool = True
    # 8-bit LOGISTIC and TANH, and int16 RSQRT, are computed in fixed point instead of from floats.
    fixed_point_functions: bool = False
    # The LSTM is made of the other int16 kernels, instead of having arithmetic of its own.
    composed_lstm: bool = False

    def ratio(
        self, code: str, a: np.float32 | float, b: np.float32 | float, c: np.float32
    ) -> float:
        """a * b / c, as the operator works it out."""
        terms = np.array([a, b, c], np.float32).astype(
            "f8" if code in self.precise_ratios else "f4"
        )
        return float(terms[0] * terms[1] / terms[2])


_PRECISE = ("MUL", "ABS", "LEAKY_RELU", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
DIALECTS = {
    "litert": Dialect(float_dense_rescale=True, precise_ratios=_PRECISE),
    "2.14": Dialect(),
    "micro": Dialect(
        precise_ratios=(*_PRECISE, "PRELU"),
        adds_by_shifting=False,
        fixed_point_functions=True,
        composed_lstm=True,
    ),
}
