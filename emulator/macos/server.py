"""The emulator process: answers the device's requests until TensorFlow's process ends."""

import itertools
import os
import signal
import sys
import threading
import time

import numpy as np

from . import context, graph_pass, loader, message, objects, protos, registry
from .errors import Abort, Failure, Unmodelled, warn_once
from .kernels import Kernel
from .message import Reader

kernels: dict[int, Kernel] = {}
kernel_ids = itertools.count()


def parse(request: Reader) -> tuple:
    op, attrs = protos.op_and_attrs(request.data())
    return op, [(name, value) for name, value in attrs.items() if not name.startswith("_")]


def create(request: Reader) -> tuple:
    kernel_id = next(kernel_ids)
    kernels[kernel_id] = Kernel(protos.Node(request.data(), request.data()))
    return (kernel_id,)


def destroy(request: Reader) -> tuple:
    kernels.pop(request.number()).destroy()
    return ()


def launch(request: Reader) -> tuple:
    kernel = kernels[request.number()]
    inputs = [
        (request.number(), tuple(request.list_of(request.number)), request.data())
        for _ in kernel.node.inputs
    ]
    try:
        return (*kernel.launch(inputs), "end")
    except Unmodelled as gap:
        warn_once(f"{kernel.node.op} runs on the CPU's kernel, since the model lacks {gap}")
        raise


def optimize(request: Reader) -> tuple:
    graph = request.data()
    item = graph_pass.Item(request.list_of(request.data), request.list_of(request.data))
    os.environ["TURN_OFF_REMAPPER"] = request.text()
    return (graph_pass.optimize(graph, item),)


HANDLERS = {handler.__name__: handler for handler in (parse, create, destroy, launch, optimize)}


def answer(request: Reader) -> tuple:
    handler = HANDLERS[request.text()]
    try:
        return ("ok", *handler(request))
    except Failure as failure:
        return "error", failure.code, str(failure)
    except Abort as abort:
        return "abort", f"{loader.backtrace()}{abort}"
    except Unmodelled as gap:
        if handler is launch:
            return ("unmodelled",)
        return "abort", f"{loader.backtrace()}emulator: the model lacks {gap}"
    finally:
        objects.collect()


def exit_with_parent(parent: int) -> None:
    """The pipe may outlive the parent in a forked child, and a launch may never end."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, args=[os.getppid()], daemon=True).start()
    np.seterr(all="ignore")
    registry.start()
    context.metal_stream()
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(message.NUMBER.size):
        request = Reader(requests.read(Reader(header).number()))
        replies.write(message.pack(message.pack(*answer(request))))
        replies.flush()
    os._exit(0)
