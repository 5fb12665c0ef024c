"""Convolutions, pooling, batch normalization and resizing, in both layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tfmetal_compat.parity import values
from tfmetal_compat.parity.spec import (
    Arguments,
    Case,
    Input,
    Shape,
    cases_of,
    normal,
    positive,
    untied,
)


@dataclass(frozen=True)
class _Window:
    """A window that slides over a batch of images."""

    image: Shape = (7, 9)
    kernel: Shape = (3, 3)
    stride: Shape = (1, 1)
    dilation: int = 1
    padding: str = "SAME"
    channels_first: bool = False
    batch: int = 2
    channels: int = 3
    filters: int = 5

    def layout(self, batch: int, image: Shape, channels: int) -> list[int]:
        return [batch, channels, *image] if self.channels_first else [batch, *image, channels]

    def input(self) -> list[int]:
        return self.layout(self.batch, self.image, self.channels)

    def output(self, channels: int) -> list[int]:
        sizes = []
        for size, window, stride in zip(self.image, self.kernel, self.stride):
            reach = (window - 1) * self.dilation
            lost = {"SAME": 0, "VALID": reach, "EXPLICIT": reach - 3}[self.padding]
            sizes.append(-(-(size - lost) // stride))
        return self.layout(self.batch, tuple(sizes), channels)

    def attributes(self) -> Arguments:
        axes = "DHW"[-len(self.image) :]
        found: Arguments = {
            "strides": self.layout(1, self.stride, 1),
            "padding": self.padding,
            "data_format": f"NC{axes}" if self.channels_first else f"N{axes}C",
        }
        if self.dilation > 1:
            found["dilations"] = self.layout(1, (self.dilation,) * len(axes), 1)
        if self.padding == "EXPLICIT":
            found["explicit_paddings"] = [0, 0, 1, 2, 2, 1, 0, 0]
        return found


_PLANES = {
    "small": _Window(),
    "valid": _Window(padding="VALID", kernel=(2, 3)),
    "strided": _Window(stride=(2, 2), image=(8, 9)),
    "NCHW": _Window(channels_first=True),
    "NCHW strided": _Window(channels_first=True, stride=(2, 2), padding="VALID"),
    "large": _Window(image=(75, 91), batch=1, channels=10, filters=10, kernel=(2, 1)),
    "empty": _Window(batch=0),
}
_FILTERS = {
    "pointwise": _Window(kernel=(1, 1), channels=16, filters=32),
    "explicit": _Window(padding="EXPLICIT"),
    "large filter": _Window(image=(3, 3), batch=1, channels=87, filters=89),
}
_CONVOLUTIONS = {
    **_PLANES,
    **_FILTERS,
    "uneven strides": _Window(stride=(1, 2)),
    "dilated": _Window(dilation=2),
    "photograph": _Window(image=(1531, 1537), batch=1, channels=1, filters=1, stride=(8, 8)),
    "wide window": _Window(kernel=(5, 7), stride=(2, 2)),
}
_VOLUME = _Window(image=(4, 5, 6), kernel=(2, 3, 3), stride=(1, 1, 1))
_VOLUMES = {
    "small": _VOLUME,
    "strided": replace(_VOLUME, stride=(2, 2, 2), padding="VALID"),
    "NCDHW": replace(_VOLUME, channels_first=True),
    "large": replace(_VOLUME, image=(13, 21, 31), kernel=(2, 1, 1), channels=4, filters=4),
}
_DIFFERENTIATED = ["small", "strided", "NCHW", "NCDHW"]


def cases() -> Iterator[Case]:
    yield from _convolutions("Conv2D", "", _CONVOLUTIONS)
    yield from _convolutions("DepthwiseConv2dNative", "", {**_PLANES, **_FILTERS})
    yield from _convolutions("Conv3D", "V2", _VOLUMES)
    yield from _pools("", {**_PLANES, "tiled": _Window(kernel=(2, 2), stride=(2, 2))})
    yield from _pools("3D", _VOLUMES)
    yield from _normalizations()
    yield from _resizes()
    yield from _rearrangements()


def _convolutions(op: str, version: str, windows: dict[str, _Window]) -> Iterator[Case]:
    forward, to_input, to_filter = {}, {}, {}
    for label, window in windows.items():
        filters = channels = window.filters
        if op.startswith("Depthwise"):
            filters = {"small": 2, "large filter": 89}.get(label, 1)
            channels = filters * window.channels
        shape = [*window.kernel, window.channels, filters]
        x, weights, common = normal(*window.input()), normal(*shape), window.attributes()
        backward = {"out_backprop": normal(*window.output(channels)), **common}
        forward[label] = {"input": x, "filter": weights, **common}
        to_input[label] = {"input_sizes": window.input(), "filter": weights, **backward}
        to_filter[label] = {"input": x, "filter_sizes": shape, **backward}
    if op.startswith("Depthwise"):
        del to_filter["empty"]  # The CPU leaves its result unset.
    for label, scale in (("tiny", 1e-12), ("huge", 1e12)):
        forward[label] = {
            **forward["small"],
            "input": normal(*windows["small"].input(), scale=scale),
        }
    if op == "Conv2D":
        forward["grouped"] = {**forward["small"], "filter": normal(3, 3, 1, 6)}
    yield from cases_of(op, forward, gradient=_DIFFERENTIATED, rounding="terms")
    yield from cases_of(f"{op}BackpropInput{version}", to_input, rounding="terms")
    yield from cases_of(f"{op}BackpropFilter{version}", to_filter, rounding="terms")


def _pools(suffix: str, windows: dict[str, _Window]) -> Iterator[Case]:
    samples: dict[str, dict[str, Arguments]] = {}
    for label, window in windows.items():
        common = {"ksize": window.layout(1, window.kernel, 1), **window.attributes()}
        shape, pooled = window.input(), tuple(window.output(window.channels))
        options = (tuple(common["ksize"]), tuple(common["strides"]))
        maxima = Input(values.max_pooled, pooled, options, source="orig_input")
        upstream = normal(*pooled)
        by_op: dict[str, Arguments] = {
            f"MaxPool{suffix}": {"input": untied(*shape)},
            f"AvgPool{suffix}": {"input" if suffix else "value": normal(*shape)},
            f"MaxPool{suffix}Grad": {
                "orig_input": untied(*shape),
                "orig_output": maxima,
                "grad": upstream,
            },
            f"AvgPool{suffix}Grad": {"orig_input_shape": shape, "grad": upstream},
        }
        for op, arguments in by_op.items():
            if window.batch or not op.endswith("Grad"):
                samples.setdefault(op, {})[label] = {**arguments, **common}
    for op, of_op in samples.items():
        extra: dict[str, Any] = {"rounding": "terms" if op.startswith("Avg") else "own"}
        if not op.endswith("Grad"):
            extra["gradient"] = _DIFFERENTIATED
        elif op.startswith("Max"):
            extra["rounding"] = "typical"
        yield from cases_of(op, of_op, **extra)


def _normalizations() -> Iterator[Case]:
    shapes = {
        "": ((2, 5, 7, 3), "NHWC"),
        " NCHW": ((2, 3, 5, 7), "NCHW"),
        " rank 5": ((2, 3, 4, 5, 3), "NDHWC"),
        " large": ((3, 75, 91, 4), "NHWC"),
    }
    training, inference, backward = {}, {}, {}
    for label, (shape, layout) in shapes.items():
        channels = shape[layout.index("C")]
        any_sign, above_zero = (replace(f(channels), dtype="float32") for f in (normal, positive))
        common = {"x": normal(*shape, mean=0.5), "scale": above_zero, "data_format": layout}
        forward = {**common, "offset": any_sign, "mean": any_sign, "variance": above_zero}
        training[f"{label} training".strip()] = {**forward, "is_training": True}
        inference[f"{label} inference".strip()] = {**forward, "is_training": False}
        # In training the saved statistics are in a form that each device chooses for itself,
        # so that gradient is reached through the forward op alone.
        backward[f"{label} inference".strip()] = {
            **common,
            "y_backprop": normal(*shape, mean=0.5),
            "reserve_space_1": replace(normal(channels, mean=-1, scale=0.1), dtype="float32"),
            "reserve_space_2": above_zero,
            "reserve_space_3": replace(normal(0), dtype="float32"),
            "is_training": False,
        }
    del backward["NCHW inference"]  # The CPU has no such kernel.
    training["running average"] = {**training["training"], "exponential_avg_factor": 0.25}
    op = "FusedBatchNormV3"
    options: dict[str, Any] = {"rounding": "typical", "slack": 2.0}
    differentiated = ["training", "NCHW training", "large training"]
    yield from cases_of(op, training, gradient=differentiated, outputs=3, **options)
    yield from cases_of(op, inference, gradient=["inference"], outputs=1, repeats=1, **options)
    yield from cases_of("FusedBatchNormGradV3", backward, outputs=3, **options)


def _resizes() -> Iterator[Case]:
    # No output pixel lies halfway between two input pixels, where either neighbour is right.
    settings: dict[str, tuple[Shape, Shape, Arguments]] = {
        "small": ((4, 6), (8, 12), {"half_pixel_centers": True}),
        "corners": ((4, 6), (10, 16), {"align_corners": True}),
        "shrink": ((9, 10), (4, 8), {}),
        "large": ((128, 128), (256, 128), {"half_pixel_centers": True}),
        "wide": ((2, 1601), (4, 3202), {"half_pixel_centers": True}),
    }
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        forward, backward = {}, {}
        for label, (before, after, flags) in settings.items():
            image, upstream = normal(2, *before, 3), normal(2, *after, 3)
            forward[label] = {"images": image, "size": list(after), **flags}
            backward[label] = {"grads": upstream, "size": list(before), **flags}
            if op == "ResizeBilinear":
                upstream = replace(upstream, dtype="float32")
                backward[label] = {"grads": upstream, "original_image": image, **flags}
        forward["empty"] = {**forward["small"], "images": normal(0, 4, 6, 3)}
        yield from cases_of(op, forward, gradient=["small"], rounding="typical")
        yield from cases_of(f"{op}Grad", backward, rounding="typical")


def _rearrangements() -> Iterator[Case]:
    shapes = {"small": (2, 4, 6, 12), "large": (1, 74, 78, 12), "NCHW": (2, 12, 4, 6)}
    samples = {
        label: {"input": normal(*shape), "block_size": 2, "data_format": layout}
        for (label, shape), layout in zip(shapes.items(), ("NHWC", "NHWC", "NCHW"))
    }
    for op in ("DepthToSpace", "SpaceToDepth"):
        yield from cases_of(op, samples, gradient=["small"])
