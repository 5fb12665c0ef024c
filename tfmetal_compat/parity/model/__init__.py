"""Checks one model, or one function, against the CPU.

The model is traced once. The trace runs whole on the GPU, which shows the drift and what the
device fuses. Then it runs op by op on the CPU, and each op, with whatever the device fused into
it, is replayed on the GPU from the CPU's inputs. So an error is found where it is made, and
nowhere downstream.
"""
