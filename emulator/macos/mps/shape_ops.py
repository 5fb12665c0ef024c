"""MPSGraph's constants, and its operations that only move values about."""

import math

import numpy as np

from ..abi import UInt32
from ..objc import NSData
from .graph import Array, operation
from .metal import dtype_of

PADDING_MODES = ("constant", "reflect", "symmetric")
SCATTER_MODES = (np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum, None)


@operation("constantWithScalar:shape:dataType:", named=False)
def constant(value: float, shape: list, data_type: UInt32):
    return np.full(shape, value).astype(dtype_of(data_type))


@operation("constantWithScalar:dataType:", named=False)
def scalar(value: float, data_type: UInt32):
    return constant(value, [], data_type)


@operation("constantWithData:shape:dataType:", named=False)
def constant_from_data(data: NSData, shape: list, data_type: UInt32):
    return np.frombuffer(data.contents, dtype_of(data_type), math.prod(shape)).reshape(shape)


@operation("castTensor:toType:")
def cast(x: Array, data_type: UInt32):
    return x.astype(dtype_of(data_type))


@operation("shapeOfTensor:")
def shape_of(x: Array):
    return np.array(x.shape, np.int32)


@operation("reshapeTensor:withShape:")
def reshape(x: Array, shape: list):
    return x.reshape(shape)


@operation("flatten2DTensor:axis:")
def flatten(x: Array, axis: int):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operation("broadcastTensor:toShape:")
def broadcast(x: Array, shape: list):
    return np.broadcast_to(x, shape)


@operation("transposeTensor:dimension:withDimension:")
def transpose(x: Array, first: int, second: int):
    return x.swapaxes(first, second)


@operation("concatTensors:dimension:")
def concatenate(parts: list, axis: int):
    return np.concatenate([np.atleast_1d(part) for part in parts], axis)


@operation("concatTensor:withTensor:dimension:")
def concatenate_two(first: Array, second: Array, axis: int):
    return concatenate([first, second], axis)


@operation("tileTensor:withMultiplier:")
def tile(x: Array, multiples: list):
    return np.tile(x, multiples)


@operation("reverseTensor:axes:")
def reverse(x: Array, axes: list):
    return np.flip(x, axes)


@operation("coordinateAlongAxisTensor:withShapeTensor:")
def coordinates(axis: Array, shape: Array):
    return np.indices(shape.ravel(), np.int32)[axis.item()]


@operation("sliceTensor:dimension:start:length:")
def slice_axis(x: Array, axis: int, start: int, length: int):
    return np.take(x, np.arange(start, start + length), axis)


def _index(starts: list, ends: list, strides: list, no_start: int, no_end: int, squeeze: int):
    index = []
    for axis, (start, end, stride) in enumerate(zip(starts, ends, strides)):
        start = None if no_start >> axis & 1 else start
        end = None if no_end >> axis & 1 else end
        index.append((start or 0) if squeeze >> axis & 1 else slice(start, end, stride))
    return (*index, ...)


@operation("sliceTensor:starts:ends:strides:startMask:endMask:squeezeMask:")
def strided_slice(
    x: Array,
    starts: list,
    ends: list,
    strides: list,
    no_start: UInt32,
    no_end: UInt32,
    squeeze: UInt32,
):
    return x[_index(starts, ends, strides, no_start, no_end, squeeze)]


@operation(
    "sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:startMask:endMask:squeezeMask:"
)
def strided_slice_gradient(
    gradient: Array,
    shape: Array,
    starts: list,
    ends: list,
    strides: list,
    no_start: UInt32,
    no_end: UInt32,
    squeeze: UInt32,
):
    result = np.zeros(shape, gradient.dtype)
    part = strided_slice(result, starts, ends, strides, no_start, no_end, squeeze)
    part[...] = gradient.reshape(part.shape)
    return result


@operation("padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:")
def pad(x: Array, mode: int, before: list, after: list, value: float):
    options = {} if mode else {"constant_values": np.array(value).astype(x.dtype)}
    return np.pad(x, list(zip(before, after)), PADDING_MODES[mode], **options)


@operation(
    "padGradientWithIncomingGradientTensor:sourceTensor:paddingMode:leftPadding:rightPadding:"
)
def pad_gradient(gradient: Array, x: Array, mode: int, before: list, after: list):
    sources = pad(np.arange(x.size).reshape(x.shape), mode, before, after, x.size)
    sums = np.bincount(sources.ravel(), gradient.ravel().astype(float))
    return sums[: x.size].reshape(x.shape).astype(gradient.dtype)


@operation("oneHotWithIndicesTensor:depth:axis:dataType:onValue:offValue:")
def one_hot(indices: Array, depth: int, axis: int, data_type: UInt32, on: float, off: float):
    hot = np.where(indices[..., None] == np.arange(depth), on, off)
    return np.moveaxis(hot, -1, axis).astype(dtype_of(data_type))


def _in_bounds(index: tuple, shape: tuple) -> Array:
    """A gather reads 0 outside the tensor, and a scatter writes nothing there."""
    return np.all([(i >= 0) & (i < size) for i, size in zip(index, shape)], 0)


@operation("gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:")
def gather_nd(x: Array, indices: Array, batch_rank: int):
    index = (*np.indices(indices.shape[:-1])[:batch_rank], *np.moveaxis(indices, -1, 0))
    valid = _in_bounds(index, x.shape)
    result = np.zeros(indices.shape[:-1] + x.shape[len(index) :], x.dtype)
    result[valid] = x[tuple(np.asarray(i)[valid] for i in index)]
    return result


@operation("gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:")
def gather(x: Array, indices: Array, axis: int, batch_rank: int):
    axis = range(x.ndim)[axis]
    result = gather_nd(np.moveaxis(x, axis, batch_rank), indices[..., None], batch_rank)
    skipped = range(axis - batch_rank)
    return np.moveaxis(
        result, [indices.ndim + i for i in skipped], [batch_rank + i for i in skipped]
    )


def _scatter(x: Array, index: tuple, updates: Array, mode: int) -> Array:
    valid = _in_bounds(index, x.shape)
    updates = np.broadcast_to(updates, valid.shape + x.shape[len(index) :])[valid]
    index = tuple(np.asarray(i)[valid] for i in index)
    result = x.copy()
    if combine := SCATTER_MODES[mode]:
        combine.at(result, index, updates)
    else:
        result[index] = updates
    return result


@operation("scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:")
def scatter_nd(x: Array, updates: Array, indices: Array, batch_rank: int, mode: int):
    index = (*np.indices(indices.shape[:-1])[:batch_rank], *np.moveaxis(indices, -1, 0))
    return _scatter(x, index, updates, mode)


@operation("scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:mode:")
def scatter_nd_on_zeros(updates: Array, indices: Array, shape: list, batch_rank: int, mode: int):
    return scatter_nd(np.zeros(shape, updates.dtype), updates, indices, batch_rank, mode)


@operation("scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:")
def scatter_nd_sum(updates: Array, indices: Array, shape: list, batch_rank: int):
    return scatter_nd_on_zeros(updates, indices, shape, batch_rank, 0)


@operation("scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:")
def scatter(x: Array, updates: Array, indices: Array, axis: int, mode: int):
    if axis:
        x, updates = x.swapaxes(0, axis), updates.swapaxes(0, axis)
    return _scatter(x, (indices,), updates, mode).swapaxes(0, axis)


@operation("scatterWithUpdatesTensor:indicesTensor:shape:axis:mode:")
def scatter_on_zeros(updates: Array, indices: Array, shape: list, axis: int, mode: int):
    return scatter(np.zeros(shape, updates.dtype), updates, indices, axis, mode)


@operation("scatterAlongAxis:withDataTensor:updatesTensor:indicesTensor:mode:")
def scatter_along_axis(axis: int, x: Array, updates: Array, indices: Array, mode: int):
    index = list(np.indices(indices.shape))
    index[axis] = indices
    return _scatter(x, tuple(index), updates, mode)
