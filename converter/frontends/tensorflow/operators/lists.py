"""Lists of tensors of one shape (TensorList, and TF1's TensorArray), held as one stacked tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .....schema import ops
from .....schema.dims import Dim, Shape, at_least, maximum
from .....schema.errors import InvalidModel, Unsupported, require
from .....schema.tensor_types import I64, DType
from ....ir.builder import Builder
from ....ir.composites.indexing import scatter_rows
from ....ir.composites.recurrent import with_row
from ....ir.graph import Value
from .indexing import length_for
from .table import tf_op


@dataclass(frozen=True, eq=False)
class TensorList:
    """The elements of `stacked`, or zeros, except where `rows` holds one that was set later."""

    length: Dim
    dtype: DType
    declared_shape: Shape | None = None
    stacked: Value | None = None
    rows: Mapping[int, Value] = field(default_factory=dict)

    @staticmethod
    def of(stacked: Value) -> TensorList:
        return TensorList(stacked.shape[0], stacked.dtype, stacked=stacked)

    @property
    def element_shape(self) -> Shape | None:
        """None until an element is set."""
        if self.stacked:
            return self.stacked.shape[1:]
        return next((row.shape for row in self.rows.values()), None)

    def tensor(self, b: Builder, element_shape: Shape | None = None) -> Value:
        """All the elements, stacked."""
        shapes = self.element_shape, element_shape, self.declared_shape
        if (shape := next((shape for shape in shapes if shape is not None), None)) is None:
            raise Unsupported(
                "a list is read before it is written, and its elements' shape is unknown",
                hint="give the TensorArray an element_shape",
            )
        rest = self.stacked or b.broadcast_to(b.constant(0, self.dtype), (self.length, *shape))
        parts, done = [], 0
        for position, row in sorted(self.rows.items()):
            _expect_shape(row.shape, shape)
            parts += [b.narrow(rest, 0, done, position - done)] if position > done else []
            parts.append(b.expand_dims(row, 0))
            done = position + 1
        return b.concatenate([*parts, b.narrow(rest, 0, done, self.length - done)])


def _expect_shape(shape: Shape, others: Shape) -> None:
    try:
        ops.common_shape(shape, others, "a list's elements")
    except InvalidModel as error:
        raise Unsupported(error.message, hint="pad the elements to one shape") from None


def _complete(shape: Sequence[Dim] | None) -> Shape | None:
    return None if shape is None or -1 in shape else tuple(shape)


def _element_shape(b: Builder, shape: Value | None) -> Shape | None:
    return _complete(b.dims_of(shape, least=0)) if shape else None


@tf_op("TensorListReserve")
def reserve(b: Builder, shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(b.dims_of(length, least=0)[0], element_dtype, _element_shape(b, shape))


@tf_op("EmptyTensorList")
def empty(b: Builder, shape: Value, limit: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(0, element_dtype, _element_shape(b, shape))


@tf_op("TensorListFromTensor")
def from_tensor(b: Builder, x: Value, shape: Value, *, element_dtype: object = None) -> TensorList:
    return TensorList.of(x)


@tf_op("TensorListLength")
def length(b: Builder, items: TensorList) -> Value:
    return b.sizes(items.length)


@tf_op("TensorListStack")
def stack(
    b: Builder,
    items: TensorList,
    shape: Value | None = None,
    *,
    element_dtype: object = None,
    num_elements: int = -1,
) -> Value:
    return items.tensor(b, _element_shape(b, shape))


@tf_op("TensorListConcatV2", outputs="tensor lengths")
def concatenate(
    b: Builder,
    items: TensorList,
    shape: Value | None = None,
    leading: Value | None = None,
    *,
    element_dtype: object = None,
) -> list[Value]:
    if items.rows and len(items.rows) == items.length:  # they may differ in length
        parts = [row for _, row in sorted(items.rows.items())]
        return [b.concatenate(parts), b.sizes([part.shape[0] for part in parts], I64)]
    count, rows, *rest = (stacked := stack(b, items, shape)).shape
    return [b.reshape(stacked, (count * rows, *rest)), b.broadcast_to(b.sizes(rows, I64), [count])]


@tf_op("TensorListGetItem", "TensorListGather")
def get(
    b: Builder,
    items: TensorList,
    index: Value,
    shape: Value | None = None,
    *,
    element_dtype: object = None,
) -> Value:
    if index.rank == 0 and (position := index.scalar) is not None:
        if position in items.rows:
            return items.rows[position]
        require(position >= 0, f"position {position} is outside the list")
        return (items.stacked or stack(b, items, shape))[position]
    return b.gather(stack(b, items, shape), index)


@tf_op("TensorListSetItem")
def set_item(
    b: Builder,
    items: TensorList,
    index: Value,
    item: Value,
    *,
    element_dtype: object = None,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    if resize_if_index_out_of_bounds:
        items = _resized(b, items, maximum(items.length, b.dims_of(index, least=0)[0] + 1))
    position = 0 if items.length == 1 and index.scalar is None else index.scalar
    if position is None or not isinstance(items.length, int):
        return TensorList.of(with_row(b, _holding(b, items, item.shape), index, item))
    require(0 <= position < items.length, f"position {position} is outside the list")
    return replace(items, rows={**items.rows, position: item})


@tf_op("TensorListResize")
def resize(b: Builder, items: TensorList, length: Value) -> TensorList:
    return _resized(b, items, *b.dims_of(length, least=0))


def _resized(b: Builder, items: TensorList, length: Dim) -> TensorList:
    only_grows = isinstance(length, int) and at_least(length, items.length)
    if items.element_shape is None or (only_grows and not items.stacked):
        return replace(items, length=length)
    stacked = items.tensor(b)
    return TensorList.of(
        b.pad(stacked, [(0, length - items.length)] + [(0, 0)] * (stacked.rank - 1))
    )


@tf_op("TensorListPushBack")
def append(
    b: Builder, items: TensorList, item: Value, *, element_dtype: object = None
) -> TensorList:
    return TensorList.of(b.concatenate([_holding(b, items, item.shape), b.expand_dims(item, 0)]))


@tf_op("TensorListPopBack", outputs="output_handle tensor")
def pop(b: Builder, items: TensorList, shape: Value, *, element_dtype: object = None) -> list[Any]:
    rest, last = b.split(stack(b, items, shape), [items.length - 1, 1])
    return [TensorList.of(rest), b.squeeze(last, 0)]


@tf_op("TensorListScatterIntoExistingList")
def scatter(
    b: Builder, items: TensorList, rows: Value, indices: Value, *, element_dtype: object = None
) -> TensorList:
    if _is_range(indices) and items.element_shape is None:
        return _resized(b, TensorList.of(rows), maximum(items.length, rows.shape[0]))
    items = _resized(b, items, maximum(items.length, length_for(b, indices)))
    return TensorList.of(scatter_rows(b, _holding(b, items, rows.shape[1:]), indices, rows))


@tf_op("TensorListScatterV2")
def scatter_into_new(
    b: Builder,
    rows: Value,
    indices: Value,
    shape: Value,
    count: Value,
    *,
    element_dtype: object = None,
) -> TensorList:
    return scatter(b, TensorList(maximum(0, *b.dims_of(count)), rows.dtype), rows, indices)


def _is_range(indices: Value) -> bool:
    """Whether they are 0, 1, 2 and so on."""
    if indices.array is not None:
        return indices.array.tolist() == list(range(indices.array.size))
    node = indices.producer
    bounds = [x.scalar for x in node.operands] if node and isinstance(node.op, ops.Range) else []
    return bounds[::2] == [0, 1]


def _holding(b: Builder, items: TensorList, shape: Shape) -> Value:
    stacked = items.tensor(b, shape)
    _expect_shape(shape, stacked.shape[1:])
    return stacked


# A TensorArray is a handle, which says whether it grows, and a "flow", which is the list.


@tf_op("TensorArrayV3", outputs="handle flow")
def array(
    b: Builder,
    size: Value,
    *,
    dtype: DType,
    element_shape: Sequence[int] | None = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> list[Any]:
    items = TensorList(b.dims_of(size, least=0)[0], dtype, _complete(element_shape))
    return [b.constant(dynamic_size), items]


@tf_op("TensorArrayWriteV3")
def array_write(b: Builder, grows: Value, index: Value, item: Value, items: TensorList) -> Any:
    return set_item(b, items, index, item, resize_if_index_out_of_bounds=grows.scalar)


@tf_op("TensorArrayScatterV3")
def array_scatter(b: Builder, grows: Value, indices: Value, rows: Value, items: TensorList) -> Any:
    return scatter(b, items, rows, indices)


@tf_op("TensorArrayReadV3", "TensorArrayGatherV3")
def array_read(
    b: Builder, grows: Value, indices: Value, items: TensorList, *, element_shape: object = None
) -> Value:
    if indices.rank == 1 and _is_range(indices):
        return b.narrow(items.tensor(b), 0, 0, indices.shape[0])
    return get(b, items, indices)


@tf_op("TensorArrayConcatV3", outputs="value lengths")
def array_concatenate(
    b: Builder, grows: Value, items: TensorList, *, element_shape_except0: object = None
) -> list[Value]:
    return concatenate(b, items)


@tf_op("TensorArraySizeV3")
def array_size(b: Builder, grows: Value, items: TensorList) -> Value:
    return length(b, items)
