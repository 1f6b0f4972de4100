"""Lists of tensors of one shape (TensorList, and TF1's TensorArray), held as one stacked tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .....schema import ops
from .....schema.dims import Dim, Shape, maximum
from .....schema.errors import InvalidModel, Unsupported
from .....schema.tensor_types import DType
from ....ir.builder import Builder
from ....ir.composites.indexing import scatter_rows
from ....ir.graph import Value
from .table import tf_op


@dataclass(frozen=True, eq=False)
class TensorList:
    """Until an element is set, its shape may be unknown, and there is no `stacked` tensor."""

    length: Dim
    dtype: DType
    stacked: Value | None = None
    element_shape: Shape | None = None

    @staticmethod
    def of(stacked: Value) -> TensorList:
        return TensorList(stacked.shape[0], stacked.dtype, stacked)

    def tensor(self, b: Builder, element_shape: Shape | None = None) -> Value:
        """All the elements, where one that was never set is zeros."""
        if self.stacked:
            return self.stacked
        if (shape := self.element_shape if element_shape is None else element_shape) is None:
            raise Unsupported(
                "a list is read before it is written, and its elements' shape is unknown",
                hint="give the TensorArray an element_shape",
            )
        return b.broadcast_to(b.constant(0, self.dtype), (self.length, *shape))


def _complete(shape: Sequence[Dim] | None) -> Shape | None:
    return None if shape is None or -1 in shape else tuple(shape)


def _element_shape(b: Builder, shape: Value | None) -> Shape | None:
    return _complete(b.dims_of(shape, least=0)) if shape else None


@tf_op("TensorListReserve")
def reserve(b: Builder, shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(b.dims_of(length, least=0)[0], element_dtype, None, _element_shape(b, shape))


@tf_op("EmptyTensorList")
def empty(b: Builder, shape: Value, limit: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(0, element_dtype, None, _element_shape(b, shape))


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
    return items.stacked or items.tensor(b, _element_shape(b, shape))


@tf_op("TensorListConcatV2", outputs="tensor lengths")
def concatenate(
    b: Builder, items: TensorList, shape: Value, leading: Value, *, element_dtype: object = None
) -> list[Value]:
    count, rows, *rest = (stacked := stack(b, items, shape)).shape
    lengths = b.broadcast_to(b.sizes(rows, leading.dtype), [count])
    return [b.reshape(stacked, (count * rows, *rest)), lengths]


@tf_op("TensorListGetItem", "TensorListGather")
def get(
    b: Builder,
    items: TensorList,
    index: Value,
    shape: Value | None = None,
    *,
    element_dtype: object = None,
) -> Value:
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
    stacked, row = _holding(b, items, item.shape), b.expand_dims(item, 0)
    if resize_if_index_out_of_bounds:
        missing = maximum(0, b.dims_of(index, least=0)[0] + 1 - items.length)
        stacked = b.pad(stacked, [(0, missing)] + [(0, 0)] * item.rank)
    if stacked.shape[0] == 1:
        return TensorList.of(row)
    start = b.stack([b.reshape(index, ()), *[0] * item.rank])
    return TensorList.of(b.dynamic_update_slice(stacked, row, start))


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
    if _is_range(indices) and not items.stacked:
        missing = maximum(0, items.length - rows.shape[0])
        return TensorList.of(b.pad(rows, [(0, missing)] + [(0, 0)] * (rows.rank - 1)))
    return TensorList.of(scatter_rows(b, _holding(b, items, rows.shape[1:]), indices, rows))


def _is_range(indices: Value) -> bool:
    """Whether they are 0, 1, 2 and so on."""
    if indices.array is not None:
        return indices.array.tolist() == list(range(indices.array.size))
    node = indices.producer
    bounds = [x.scalar for x in node.operands] if node and isinstance(node.op, ops.Range) else []
    return bounds[::2] == [0, 1]


def _holding(b: Builder, items: TensorList, shape: Shape) -> Value:
    stacked = items.tensor(b, shape)
    try:
        ops.common_shape(stacked.shape[1:], shape, "a list's elements")
    except InvalidModel as error:
        raise Unsupported(error.message, hint="pad the elements to one shape") from None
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
    items = TensorList(b.dims_of(size, least=0)[0], dtype, None, _complete(element_shape))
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


@tf_op("TensorArraySizeV3")
def array_size(b: Builder, grows: Value, items: TensorList) -> Value:
    return length(b, items)
