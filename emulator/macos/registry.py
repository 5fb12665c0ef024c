"""What Apple's TF_InitKernel registers. As a command, writes that as compact JSON."""

import argparse
import json
import sys
from dataclasses import dataclass, field

from . import guest, libc, loader, message, objects  # noqa: F401 (libc provides imports)
from .abi import Int32, Pointer, provide, provided
from .objects import Object
from .status import Status
from .tensors import TYPE_NAMES


@dataclass(eq=False)
class Registration(Object):
    op: str
    create: int
    compute: int
    destroy: int
    types: dict[str, int] = field(default_factory=dict)
    host_memory: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Definition(Object):
    op: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    attrs: list[str] = field(default_factory=list)


kernels: list[Registration] = []
definitions: list[Definition] = []


@provide("TF_NewKernelBuilder")
def new_kernel(op: str, device: str, create: Pointer, compute: Pointer, destroy: Pointer):
    return Registration(op, create, compute, destroy)


@provided
def TF_KernelBuilder_TypeConstraint(kernel: Registration, attr: str, type: Int32, status: Status):
    kernel.types[attr] = type
    status.set()


@provided
def TF_KernelBuilder_HostMemory(kernel: Registration, argument: str):
    kernel.host_memory.append(argument)


@provided
def TF_RegisterKernelBuilder(name: str, kernel: Registration, status: Status):
    kernels.append(kernel)
    status.set()


@provided
def TF_NewOpDefinitionBuilder(op: str):
    return Definition(op)


@provided
def TF_OpDefinitionBuilderAddInput(definition: Definition, text: str):
    definition.inputs.append(text)


@provided
def TF_OpDefinitionBuilderAddOutput(definition: Definition, text: str):
    definition.outputs.append(text)


@provided
def TF_OpDefinitionBuilderAddAttr(definition: Definition, text: str):
    definition.attrs.append(text)


@provided
def TF_RegisterOpDefinition(definition: Definition, status: Status):
    definitions.append(definition)
    status.set()


def start() -> None:
    """Loads the plugin and lets it register."""
    loader.start()
    guest.call(loader.plugin.symbol("TF_InitKernel"))
    objects.collect()


def find(op: str, attrs: dict) -> Registration:
    return next(k for k in kernels if k.op == op and k.types.items() <= attrs.items())


def as_message() -> bytes:
    """What the device reads when TensorFlow loads it."""
    return message.pack(
        [(d.op, d.inputs, d.outputs, d.attrs) for d in definitions],
        [(k.op, list(k.types.items()), k.host_memory) for k in kernels],
    )


def as_json() -> str:
    """One line for each op and set of host-memory arguments."""
    groups: dict[tuple, list] = {}
    for kernel in kernels:
        types = {attr: TYPE_NAMES[type] for attr, type in kernel.types.items()}
        groups.setdefault((kernel.op, *kernel.host_memory), []).append(types)
    rows = [
        json.dumps({"op": op, "types": types, "host_memory": host}, separators=(",", ":"))
        for (op, *host), types in sorted(groups.items())
    ]
    return "[\n" + ",\n".join(rows) + "\n]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--message", action="store_true", help="write the device's own format")
    binary = parser.parse_args().message
    start()
    sys.stdout.buffer.write(as_message() if binary else as_json().encode() + b"\n")
