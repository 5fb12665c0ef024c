"""The errors of a running script. Where two overlap, the more exact comes first."""

from __future__ import annotations

from tfmetal_compat.doctor.signature import ASK, Signature, pip_install
from tfmetal_compat.install import remedies

_TO_THE_CPU = "`tfmetal-compat run --cpu SCRIPT` avoids the GPU."
_OPTIMIZERS = ("remapper", "layout", "model_pruner", "dependency_optimizer", "arithmetic_optimizer")

SIGNATURES = (
    Signature(
        "graph-optimizer",
        tuple(
            f"{name} failed: INVALID_ARGUMENT{rest}"
            for rest in (": Mutation::Apply error", "")
            for name in _OPTIMIZERS
        ),
        "One of TensorFlow's own graph optimizers gave up, and the graph runs without it.",
        "Nothing.",
        is_harmless=True,
    ),
    Signature(
        "session",
        ("Cannot assign a device", "Could not satisfy explicit device specification"),
        "A tf.compat.v1.Session has an op pinned to the GPU, which has no kernel for it. The "
        "import does not reach sessions.",
        "Create the session with config=tf.compat.v1.ConfigProto(allow_soft_placement=True).",
        beside=("ExtendSession", "client/session.py", "TF_SessionRun"),
    ),
    Signature(
        "soft-placement",
        ("enable_soft_placement=0", "enable_soft_placement=false"),
        "The GPU has no kernel for this op, and soft placement is off, so it may not move.",
        "Call tf.config.set_soft_device_placement(True), or run the op under tf.device('CPU').",
        replaces=("variable-ops",),
    ),
    Signature(
        "xla",
        (
            "could not find registered platform with id",
            "Could not find compiler for platform METAL",
            "could not find registered compiler for platform METAL",
        ),
        "Something asked for XLA, and the Metal plugin has no XLA compiler. The optimizers of "
        "Keras 2.11, jit_compile=True, grouped convolutions and keras.ops.slice_update all do.",
        "Pass jit_compile=False, or run that part under tf.device('CPU').",
        fix="xla",
    ),
    Signature(
        "collectives",
        (
            "Cannot assign a device for operation Collective",
            "No registered 'Collective",
            "registered to support Op 'Collective",
        ),
        "A distribution strategy put its collective ops on the GPU, where the Metal plugin has no "
        "kernel for them.",
        "Hide the GPU with tf.config.set_visible_devices([], 'GPU').",
        fix="collectives",
        replaces=("no-kernel",),
    ),
    Signature(
        "variable-ops",
        ("Cannot assign a device",),
        "An op must run where its variable lives, on the GPU, and the Metal plugin has no kernel "
        "for it: slice assignment, Adamax, sparse updates, or a float64 or complex variable.",
        "Create that variable under tf.device('CPU').",
        fix="variable-ops",
        replaces=("no-kernel",),
    ),
    Signature(
        "gpu-only-model",
        ("to support Op 'CudnnRNN", "No registered 'CudnnRNN", "for node: {{node CudnnRNN"),
        "The graph holds the fused LSTM or GRU op, which only a GPU has. Keras 3 exports it "
        "wherever it sees a GPU.",
        "For a SavedModel from a Mac, run `tfmetal-compat migrate OLD NEW`. Otherwise pass "
        "use_cudnn=False to the layer.",
        replaces=("no-kernel",),
    ),
    Signature(
        "no-kernel",
        ("OpKernel for 'GPU' devices", "Could not find device for node"),
        "The GPU has no kernel for this op, at a place where TensorFlow cannot move it to the CPU.",
        f"Run that op, and create its variables, under tf.device('CPU'). {_TO_THE_CPU}",
    ),
    Signature(
        "two-kernels",
        ("Multiple OpKernel registrations match NodeDef",),
        "TensorFlow and the Metal plugin each register a kernel for this op, so neither can run.",
        f"Run that op under tf.device('CPU'), or install a pair that fits; {ASK}",
    ),
    Signature(
        "command-buffer",
        ("command buffer exited with error status", "Execution of the command buffer was aborted"),
        "Metal dropped a batch of work, often for lack of memory. TensorFlow raises nothing, so "
        "every result after this line may be wrong.",
        f"Start again with a smaller batch, from a checkpoint before this line. {_TO_THE_CPU}",
    ),
    Signature(
        "mpsgraph",
        ("MLIR pass manager failed", "original module failed verification"),
        "Apple's MPSGraph could not compile an op's graph, and aborted the process.",
        f"`tfmetal-compat parity-check SCRIPT.py` shows what was running. {_TO_THE_CPU}",
    ),
    Signature(
        "tflite",
        ("LLVM ERROR: Failed to infer result type", "error: missing attribute 'value'"),
        "The TFLite converter of TensorFlow 2.16 aborts on Keras 3 models, with or without a GPU.",
        "Call model.export(FOLDER), and convert with TFLiteConverter.from_saved_model(FOLDER).",
    ),
    Signature(
        "channels-first",
        (
            "Conv2D op currently only supports the NHWC tensor format",
            "Conv2DCustomBackpropInputOp only supports NHWC",
            "Conv2DCustomBackpropFilterOp only supports NHWC",
            "PoolingOp only supports NHWC",
            "PoolingGradOp only supports NHWC",
            "convolution on CPU is only supported for NHWC format",
        ),
        "A channels-first op ran on the CPU, whose kernels take only channels-last data.",
        "Use data_format='channels_last'.",
        fix="channels-first",
    ),
    Signature(
        "conv3d",
        (
            "only supports the NHWC tensor format",
            "only supports NDHWC",
            "Conv3D currently only supports dilated rates of 1",
            "CPU implementation does not yet support dilation rates larger than 1",
        ),
        "The Metal plugin has no Conv3D and no 3-D pooling, so the op fell back to the CPU, whose "
        "kernels refuse channels-first data and dilation.",
        "Use data_format='channels_last', without dilation.",
        fix="conv3d",
    ),
    Signature(
        "batch-norm",
        ("input must be 4-dimensional",),
        "Keras 2 gave a rank-5 tensor to fused BatchNormalization, and the Metal plugin's kernel "
        "takes only rank 4.",
        "Pass fused=False to BatchNormalization.",
        fix="batch-norm",
    ),
    Signature(
        "integer-random",
        ("minval must be 0-D",),
        "On the Metal plugin, int32 random numbers with bounds fail, even with scalar bounds.",
        "Draw the integers under tf.device('CPU').",
        fix="integer-random",
    ),
    Signature(
        "optimizer-fusion",
        ("Mutation::Apply error",),
        "The Metal plugin's graph pass aborted the process while fusing an optimizer's update. A "
        "second model with Keras 2's Adam can trigger it.",
        "Call tf.config.optimizer.set_experimental_options({'disable_meta_optimizer': True}).",
        fix="optimizer-fusion",
    ),
    Signature(
        "control-flow",
        ("stream cannot wait for itself",),
        "TensorFlow 2.17 gives a plugin's device one stream for two jobs, which breaks loops, "
        "conditionals and recurrent layers.",
        "Install TensorFlow 2.18 or 2.19 with tensorflow-metal 1.2.0.",
        fix="control-flow",
    ),
    Signature(
        "adamw",
        (
            "Unknown optimizer: 'adamw'",
            "'str' object has no attribute 'minimize'",
            "Falling back to the legacy Keras optimizer, i.e., `tf.keras.optimizers.legacy.AdamW`",
            "optimizers.legacy' has no attribute 'AdamW'",
        ),
        "On Apple silicon Keras 2 swaps each optimizer for its legacy version, and AdamW has none.",
        "With TensorFlow 2.14 or later, pass an AdamW object, not its name.",
        fix="adamw",
    ),
    Signature(
        "legacy-optimizer",
        tuple(f"'{name}' object has no attribute 'build'" for name in ("Adam", "SGD", "RMSprop")),
        "On Apple silicon Keras 2.12 and 2.13 swap a loaded optimizer for its legacy version, "
        "which cannot take the saved state.",
        "Load the model with compile=False.",
        fix="adamw",
    ),
    Signature(
        "jax",
        ("default_memory_space is not supported", "Mismatched PJRT plugin PJRT API version"),
        "Apple's jax-metal plugin does not fit this JAX. jax-mps follows the current one.",
        pip_install(remedies.JAX_WITH_METAL),
    ),
    Signature(
        "start-up-lines",
        (
            "with 0 MB memory",
            "Could not identify NUMA node",
            "Plugin optimizer for device_type GPU is enabled",
            "Failed to get CPU frequency",
        ),
        "Every run on a Mac prints these. The GPU shares the machine's memory, and is in use.",
        "Nothing.",
        is_harmless=True,
    ),
)
