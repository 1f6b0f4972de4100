"""What every op can be asked, and the families that answer alike."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

from ..dims import Dim, Shape, product, same
from ..errors import InvalidModel
from ..tensor_types import DType, Perm, TensorType
from .fields import Parameter, decode_fields, encode_options, encode_parameters, option, slots_of

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
Types: TypeAlias = Sequence[Any]  # TensorType, or None for an input left out

BUILTINS: dict[str, type[Builtin]] = {}

# The interval that each fused activation clamps to.
ACTIVATIONS: dict[str, tuple[float, float]] = {
    "NONE": (float("-inf"), float("inf")),
    "RELU": (0.0, float("inf")),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


class Scaling(enum.Enum):
    """How an integer kernel relates its tensors' scales."""

    FLOAT_ONLY = enum.auto()  # there is no such kernel
    FREE = enum.auto()  # it rescales, so each tensor has its own, unless `fixed_output` is set
    SAME = enum.auto()  # it moves or compares stored integers, so all data shares one


@dataclass(frozen=True)
class Op:
    """An operation with its settings. Immutable, and equal to another that does the same."""

    scaling: ClassVar[Scaling] = Scaling.FLOAT_ONLY
    fixed_output: ClassVar[Mapping[DType, tuple[float, int]]] = {}  # scale and zero point
    elementwise: ClassVar[bool] = False  # a result element depends on one position per input
    has_effects: ClassVar[bool] = False  # it reads or writes state, so it stays, in order

    @property
    def name(self) -> str:
        return type(self).__name__

    def infer(self, *inputs: Any, **_: Any) -> TensorType | tuple[TensorType, ...]:
        """The result types for these input types. Raises `InvalidModel` if they do not fit."""
        raise NotImplementedError

    def results(self, inputs: Types) -> tuple[TensorType, ...]:
        inferred = self.infer(*inputs)
        return (inferred,) if isinstance(inferred, TensorType) else inferred

    def permuted(self, perm: Perm) -> Self | None:
        """The same op for inputs and results transposed by `perm`, if there is one."""
        return self if self.elementwise else None

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        """How many additions, multiplications, comparisons and function values it computes."""
        return outputs[0].size if self.elementwise else 0


@dataclass(frozen=True)
class Builtin(Op):
    """A TFLite operator. Shapes, axes and the like are fields, even where the file has tensors."""

    code: ClassVar[str]
    table: ClassVar[str | None] = None  # its options, if they have any fields
    # Unquantized types of the first input that every supported runtime takes; None for all.
    dtypes: ClassVar[tuple[DType, ...] | None] = None
    versions: ClassVar[Mapping[DType, int]] = {}  # by the first input's type; otherwise 1

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):
            BUILTINS[cls.code] = cls

    @property
    def name(self) -> str:
        return self.code

    def version(self, inputs: Types, outputs: Types) -> int:
        """The lowest operator version that is true of these types and settings."""
        return self.versions.get((inputs or outputs)[0].dtype, 1)

    def options(self, inputs: Types) -> dict[str, Any]:
        """The options table's fields. Subgraph fields hold whatever the op holds."""
        return encode_options(self)

    def parameters(self, inputs: Types) -> dict[int, Parameter]:
        """The fields that the file stores as input tensors, by their position there."""
        return encode_parameters(self)

    @classmethod
    def input_slots(cls, count: int) -> list[int]:
        """Of an operator's `count` inputs in the file, the positions of the op's own inputs."""
        return [slot for slot in range(count) if slot not in slots_of(cls)]

    @classmethod
    def decode(
        cls, options: Mapping[str, Any], operands: Sequence[Any], inputs: Types, outputs: Types
    ) -> Self:
        """The op that a file describes.

        `operands` are all the operator's inputs, of which only parameters are read, as arrays
        (of `Dim` objects where sizes are symbolic). `inputs` are the types at `input_slots`,
        and `outputs` the types that the file declares.
        """
        return cls(**decode_fields(cls, options, operands, inputs))


@dataclass(frozen=True)
class Activated(Builtin):
    """A builtin that can clamp its result."""

    _: KW_ONLY
    activation: str = option(
        "fused_activation_function", enum="ActivationFunctionType", default="NONE"
    )


def pick(values: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(values[axis] for axis in perm)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModel(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def expect_rank(tensor: TensorType, rank: int, role: str = "the input") -> None:
    if tensor.rank != rank:
        raise InvalidModel(f"{role} must have rank {rank}, but is {tensor}")


def expect_dtype(tensor: TensorType, dtypes: Sequence[DType], role: str = "the input") -> None:
    if tensor.dtype not in dtypes:
        raise InvalidModel(f"{role} must be {' or '.join(d.name for d in dtypes)}, but is {tensor}")


def expect_per_axis(values: Sequence[object], tensor: TensorType, role: str) -> None:
    if len(values) != tensor.rank:
        raise InvalidModel(f"{role} must have one entry per axis of {tensor}, not {len(values)}")


def common_dtype(*tensors: TensorType) -> DType:
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        raise InvalidModel(f"operands must share a type, but are {', '.join(map(str, tensors))}")
    return tensors[0].dtype


def common_shape(a: Shape, b: Shape, what: str) -> Shape:
    if len(a) != len(b):
        raise InvalidModel(f"{what} differ in rank: {list(a)} and {list(b)}")
    return tuple(same(x, y, what) for x, y in zip(a, b, strict=True))


def multiply_adds(result: TensorType, *reduced: Dim) -> Dim:
    return 2 * result.size * product(reduced)
