"""Checks what a running script executes, in the script's own process.

Calls 1, 2, 4, 8 and so on of each function and of each eager op run as they always do. Each is then
replayed as the model check replays a model, on copies of its inputs and its variables.
"""
