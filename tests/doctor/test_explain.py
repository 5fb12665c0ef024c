import json
import random
import textwrap

import pytest

from tests import support
from tests.doctor.test_real_wheels import MATRIX
from tfmetal_compat.doctor.explain import explain
from tfmetal_compat.doctor.run_errors import SIGNATURES
from tfmetal_compat.fixes import FIXES

pytestmark = pytest.mark.no_tensorflow

DLOPEN = (
    "NotFoundError: dlopen(/v/site-packages/tensorflow-plugins/libmetal_plugin.dylib, 0x0006): "
)
MESSAGES = [
    (
        "xla",
        "OP_REQUIRES failed : NOT_FOUND: could not find registered platform with id: 0x1051fc880",
    ),
    ("xla", "UNIMPLEMENTED: Could not find compiler for platform METAL: NOT_FOUND: could not find"),
    ("variable-ops", "Cannot assign a device for operation ResourceStridedSliceAssign: Could not"),
    ("collectives", "Cannot assign a device for operation CollectiveReduceV2: Could not satisfy"),
    ("conv3d", "CPU implementation of Conv3D currently only supports the NHWC tensor format."),
    ("channels-first", "The Conv2D op currently only supports the NHWC tensor format on the CPU."),
    ("batch-norm", "input must be 4-dimensional[2,8,8,8,4]"),
    ("integer-random", "InvalidArgumentError: minval must be 0-D, got shape [2]"),
    ("optimizer-fusion", "F remapper.cc:1337] Mutation::Apply error: fanout 'Adam/add' exist for"),
    ("control-flow", "(0) INTERNAL:  stream cannot wait for itself"),
    ("adamw", "ValueError: Unknown optimizer: 'adamw'. Please ensure you are using a"),
    ("adamw", "AttributeError: 'str' object has no attribute 'minimize'"),
    ("plugin-copies", 'status: INTERNAL: platform is already registered with name: "METAL"'),
    ("plugin-version", f"{DLOPEN}Symbol not found: __ZN4absl9SomethingNewEv"),
    ("intel-python", f"{DLOPEN}incompatible architecture (have 'arm64', need 'x86_64')"),
    *(
        ("plugin-version", lead + error)
        for lead in ("", DLOPEN)
        for error in sorted({row["predicted_error"] for row in MATRIX} - {""})
    ),
]


def coloured(text):
    return " ".join(f"\x1b[1;31m{word[:3]}\x1b[0m{word[3:]}" for word in text.split(" "))


def cut_every(width, text, joint="\n"):
    return joint.join(text[at : at + width] for at in range(0, len(text), width))


MANGLINGS = {
    "colours": coloured,
    "colours without the escape": lambda text: coloured(text).replace("\x1b", ""),
    "a notebook's JSON": lambda text: json.dumps(
        textwrap.fill(coloured(text), 70, break_long_words=False)
    ),
    "wrapped at words": lambda text: textwrap.fill(text, 20, subsequent_indent="   "),
    "wrapped anywhere, CRLF": lambda text: cut_every(7, text, "\r\n"),
    "quoted in a mail": lambda text: cut_every(30, text, "\n> "),
    "in a frame": lambda text: cut_every(30, text, " │\n│ ").encode(),
    "curly quotes": lambda text: text.replace("'", "\u2019").replace(" ", "\u00a0"),
    **{
        encoding: lambda text, encoding=encoding: coloured(text).encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
}


@pytest.mark.parametrize(("name", "message"), MESSAGES)
def test_a_known_error_is_recognized_however_it_was_pasted(name, message):
    traceback = f'Traceback (most recent call last):\n  File "train.py", line 3\n{message}\n'
    findings = explain(traceback)
    assert [finding.name for finding in findings] == [name]
    for how, mangle in MANGLINGS.items():
        assert explain(mangle(traceback)) == findings, how


@pytest.mark.parametrize(
    "text",
    [
        "Epoch 1/3\nMetal device set to: Apple M2\nValueError: shapes (2,) and (3,) differ",
        "NotFoundError: dlopen(/v/tensorflow_text/_regex_split_ops.dylib, 0x0006): "
        "Symbol not found: __ZN3tsl8internal10LogMessageC1EPKcii",
        "ImportError: libfoo.so: undefined symbol: bar",
        random.Random(0).randbytes(100_000),
    ],
    ids=["ordinary", "another library", "another symbol", "noise"],
)
def test_other_text_is_not_blamed_on_the_plugin(text):
    assert explain(text) == []


def test_each_of_several_errors_is_explained_once():
    log = "\n".join(message for _, message in MESSAGES[:9]) * 3
    assert sorted(f.name for f in explain(log)) == sorted({name for name, _ in MESSAGES[:9]})


def test_the_remedy_changes_only_the_plugin_where_that_is_enough():
    assert explain("Symbol not found: __ZN3tsl8internal10LogMessageC1EPKcii")[0].remedy.endswith(
        "install tensorflow-metal==1.2.0"
    )
    gone = "Library not loaded: @rpath/_pywrap_tensorflow_internal.so"
    assert "tensorflow==2.19.1" in explain(gone)[0].remedy


def test_a_run_with_the_fixes_on_is_not_told_to_add_the_import():
    assert "import tfmetal_compat" in explain(MESSAGES[0][1])[0].remedy
    assert "import tfmetal_compat" not in explain(MESSAGES[0][1], fixes_on=True)[0].remedy


def test_every_signature_names_a_fix_that_exists():
    assert {signature.fix for signature in SIGNATURES} - {""} <= {fix.name for fix in FIXES}


def test_the_command_reads_a_file_and_standard_input(tmp_path):
    log = tmp_path / "train.log"
    log.write_bytes(MESSAGES[0][1].encode("utf-16"))
    from_file = support.cli("doctor", "--explain", log)
    assert from_file.returncode == 1 and "no XLA compiler" in from_file.stdout
    assert support.cli("doctor", "--explain", input=MESSAGES[0][1]).stdout == from_file.stdout
    unknown = support.cli("doctor", "--explain", "--json", "-", input="KeyError: 1")
    assert (unknown.returncode, json.loads(unknown.stdout)["checks"]) == (0, [])


PASTED = {
    "command_buffer": "command-buffer",
    "distutils": "setuptools",
    "harmless_remapper": "graph-optimizer",
    "illegal_instruction": "intel-python",
    "mlir_pass_manager": "mpsgraph",
    "multiple_kernels": "two-kernels",
    "mutex_abort": "pyarrow",
    "no_kernel": "no-kernel",
    "old_macos": "macos",
    "soft_placement_off": "soft-placement",
    "tflite_llvm": "tflite",
    "v1_session": "session",
}


@pytest.mark.parametrize(("log", "name"), PASTED.items())
def test_a_pasted_log_gets_its_own_cause_and_no_fix(log, name):
    (found,) = explain((support.ROOT / "tests/doctor/logs" / f"{log}.log").read_bytes())
    assert (found.name, found.fix, found.is_harmless) == (name, "", "harmless" in log)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Illegal instruction: 4", "intel-python"),
        ("'builtin_function_or_method' object has no attribute '_tf_api_names'", "numpy-2.6"),
        ("[mutex.cc : 452] RAW: Lock blocking 0x6000", "pyarrow"),
        ("No registered 'Qr' OpKernel for 'GPU' devices compatible with node", "no-kernel"),
        (
            "Because tensorflow-metal==1.2.0 has no wheels with a matching ABI tag",
            "no-plugin-wheel",
        ),
        ("layout failed: Invalid argument: Size of values 0 does not match", "graph-optimizer"),
        ("Created TensorFlow device (/device:GPU:0 with 0 MB memory)", "start-up-lines"),
    ],
)
def test_other_spellings(text, name):
    assert [found.name for found in explain(text)] == [name]
