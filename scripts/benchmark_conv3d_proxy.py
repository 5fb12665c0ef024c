"""Times our ways of writing Conv3D as Conv2D against cuDNN's own 3-D kernels, in PyTorch.

A proxy for Apple's GPU, which has no 3-D kernels to compare with. Needs PyTorch and CUDA:

    python scripts/benchmark_conv3d_proxy.py

Every slice is a real copy, as it is under the plugin, and the work is cut into the same blocks.
Both sides replay CUDA graphs, since a TensorFlow function runs no Python between its ops either.
"""

import argparse
import math
import statistics
import sys

import torch
from torch.nn import functional

TARGET = 0.5
WINDOW = 3
CHANNELS = [(16, 16), (16, 32), (32, 32), (64, 32), (64, 64), (128, 64), (128, 128)]
FLOOR = 16 * 2**20


def tap(volume, first, count):
    """`count` planes from `first` on as a batch of images, with zeros beyond the volume."""
    start, stop = max(first, 0), min(first + count, volume.shape[1])
    part = volume if (start, stop) == (0, volume.shape[1]) else volume[:, start:stop].clone()
    if stop - start < count:
        part = functional.pad(part, (0, 0, 0, 0, 0, 0, start - first, first + count - stop))
    return part.flatten(0, 1)


def _first(images):
    return images.permute(0, 3, 1, 2)  # A view: the memory stays channels-last.


def forward_2d(images, kernel):
    return functional.conv2d(_first(images), _first(kernel), padding=1).permute(0, 2, 3, 1)


def _backward_2d(images, kernel, grads, index):
    mask = [index == 0, index == 1, False]
    options = (None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, mask)
    tensors = map(_first, (grads, images, kernel))
    return torch.ops.aten.convolution_backward(*tensors, *options)[index].permute(0, 2, 3, 1)


def input_gradient_2d(grads, kernel):
    return _backward_2d(grads.new_empty(*grads.shape[:3], kernel.shape[-1]), kernel, grads, 0)


def filter_gradient_2d(images, grads):
    kernel = images.new_empty(grads.shape[-1], WINDOW, WINDOW, images.shape[-1])
    return _backward_2d(images, kernel, grads, 1)


def add(tensors):
    return sum(tensors[1:], tensors[0])


def summed(convolve, source, kernels, first, count, axes):
    """One 2-D op for each tap."""
    return add([convolve(tap(source, first + i - 1, count), k) for i, k in enumerate(kernels)])


def stacked(convolve, source, kernels, first, count, axes):
    """One 2-D op on the taps, joined along the channels."""
    taps = [tap(source, first + i - 1, count) for i in range(WINDOW)]
    return convolve(torch.cat(taps, -1), torch.cat(kernels, axes[0]))


def fanned(convolve, source, kernels, first, count, axes):
    """One 2-D op that makes every tap's share, then a sum of shifted slices."""
    shares = convolve(tap(source, first - 1, count + 2), torch.cat(kernels, axes[1]))
    shares = shares.unflatten(0, (len(source), count + 2)).chunk(WINDOW, -1)
    return add([each[:, i : i + count].contiguous() for i, each in enumerate(shares)]).flatten(0, 1)


def filter_gradient(lowering, image, grad, first, count):
    if lowering is fanned:
        taps = [tap(grad, first + 1 - i, count) for i in range(WINDOW)]
        whole = filter_gradient_2d(tap(image, first, count), torch.cat(taps, -1))
        return torch.stack(whole.chunk(WINDOW, 0), 1)
    grads, taps = tap(grad, first, count), [tap(image, first + i - 1, count) for i in range(WINDOW)]
    if lowering is summed:
        return torch.stack([filter_gradient_2d(each, grads) for each in taps], 1)
    return torch.stack(filter_gradient_2d(torch.cat(taps, -1), grads).chunk(WINDOW, -1), 1)


def blocks(lowering, source, result_channels):
    _, depth, height, width, channels = source.shape
    copies = {summed: (3, 4), stacked: (6, 1), fanned: (1, 7)}[lowering]
    row = height * width * 4
    temporary = row * (copies[0] * channels + copies[1] * result_channels)
    rows = max(FLOOR, depth * row * (channels + result_channels)) // temporary
    size = -(-depth // -(-depth // rows))
    return [(first, min(size, depth - first)) for first in range(0, depth, size)]


def lowered_passes(lowering, image, kernel, grad):
    def volume(convolve, source, kernels, channels, axes):
        kernels = [each.contiguous() for each in kernels]
        parts = [
            lowering(convolve, source, kernels, first, count, axes).unflatten(0, (-1, count))
            for first, count in blocks(lowering, source, channels)
        ]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    inputs, outputs, taps = image.shape[-1], grad.shape[-1], kernel.unbind(1)
    ranges = blocks(lowering, image, outputs)
    return [
        lambda: volume(forward_2d, image, taps, outputs, (-1, 0)),
        lambda: volume(input_gradient_2d, grad, taps[::-1], inputs, (0, -1)),
        lambda: add([filter_gradient(lowering, image, grad, *each) for each in ranges]),
    ]


def native_passes(layout, *tensors):
    image, kernel, grad = (
        t.permute(0, 4, 1, 2, 3).contiguous(memory_format=layout) for t in tensors
    )

    def backward(index):
        options = (
            None,
            [1] * 3,
            [1] * 3,
            [1] * 3,
            False,
            [0] * 3,
            1,
            [index == 0, index == 1, False],
        )
        return torch.ops.aten.convolution_backward(grad, image, kernel, *options)[index]

    passes = [
        lambda: functional.conv3d(image, kernel, padding=1),
        lambda: backward(0),
        lambda: backward(1),
    ]
    return [lambda run=run: run().permute(0, 2, 3, 4, 1) for run in passes]


def milliseconds(run):
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def ratios(inputs, outputs, lowerings):
    """For each lowering: its speed over the native one, forward and backward."""
    shapes = [(2, 64, 64, 64, inputs), (outputs, 3, 3, 3, inputs), (2, 64, 64, 64, outputs)]
    tensors = [torch.randn(shape, device="cuda") for shape in shapes]
    layouts = (torch.channels_last_3d, torch.contiguous_format)
    natives = [native_passes(layout, *tensors) for layout in layouts]
    best = [min(map(milliseconds, runs)) for runs in zip(*natives)]
    found = []
    for lowering in lowerings:
        passes = lowered_passes(lowering, *tensors)
        for ours, theirs in zip(passes, natives[0]):
            expected = theirs()
            if (ours() - expected).abs().max() > 0.01 * expected.abs().max():
                sys.exit(f"{lowering.__name__} is wrong for {inputs} to {outputs} channels")
        times = [milliseconds(run) for run in passes]
        found.append((best[0] / times[0], sum(best[1:]) / sum(times[1:])))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tf32", action="store_true", help="use TF32, which Apple's GPUs lack")
    parser.add_argument(
        "--no-autotune", action="store_true", help="let cuDNN guess its algorithms; much quicker"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    torch.backends.cudnn.benchmark = not arguments.no_autotune
    torch.backends.cudnn.allow_tf32 = arguments.tf32
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("Speed over native conv3d, forward / backward. The package uses `stacked`.")
    lowerings, worst = (stacked, summed, fanned), math.inf
    print(f"{'channels':<12}" + "".join(f"{each.__name__:>14}" for each in lowerings))
    for inputs, outputs in CHANNELS:
        found = ratios(inputs, outputs, lowerings)
        cells = "".join(f"{forward:7.2f} /{backward:5.2f}" for forward, backward in found)
        print(f"{inputs:>4} to {outputs:<4}{cells}", flush=True)
        worst = min(worst, *found[0])
    print(f"Worst: {worst:.2f} (target {TARGET}).")
    return int(worst < TARGET)


if __name__ == "__main__":
    sys.exit(main())
