"""`parity-check SCRIPT.py`, as a user starts it."""

import json
import textwrap

import pytest

from tests import support

SCRIPTS = support.ROOT / "tests" / "cases" / "scripts"
each_script = pytest.mark.parametrize(
    "name",
    [
        pytest.param("gan", marks=pytest.mark.matrix),
        pytest.param("reinforce", marks=pytest.mark.slow),
        pytest.param("pipeline", marks=pytest.mark.slow),
    ],
)


def check(script, faults, *options, **more):
    support.simulated()  # It skips where there is no simulator.
    device = "--simulate", "--faults", faults
    done = support.cli("parity-check", script, *device, "--json", "-", *options, **more)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def line_of(script, mark):
    lines = script.read_text().splitlines()
    return f"{script}:{next(n for n, line in enumerate(lines, 1) if line.endswith(f'# {mark}'))}"


def written(tmp_path, code):
    (tmp_path / "job.py").write_text("import tensorflow as tf\n" + textwrap.dedent(code))
    return tmp_path / "job.py"


@each_script
def test_rounding_raises_no_alarm_and_the_script_computes_the_same_bits(name):
    script = SCRIPTS / f"{name}.py"
    done, report = check(script, "noise", "--", "9")
    assert (done.returncode, report["culprits"], report["unchecked"]) == (0, [], []), done.stderr
    assert report["steps"] == 9 and report["last_checked_step"] >= 8
    assert "can be trusted" in done.stderr
    alone = support.python(script, 9, env=support.simulated("noise")).stdout.splitlines()
    assert alone and set(alone) <= set(done.stderr.splitlines())
    assert all(done.stderr.count(f"{line}\n") == alone.count(line) for line in alone)


@each_script
def test_a_fault_of_a_gradient_and_a_late_fault_get_their_lines(name, tmp_path):
    script = SCRIPTS / f"{name}.py"
    done, report = check(script, "scale:TanhGrad,scale:Exp:15", "--reproductions", tmp_path)
    found = {tuple(culprit["ops"]): culprit for culprit in report["culprits"]}
    assert (done.returncode, set(found)) == (1, {("TanhGrad",), ("Exp",)}), done.stderr
    assert (found["TanhGrad",]["source"], found["TanhGrad",]["step"]) == (
        line_of(script, "tanh"),
        1,
    )
    assert found["Exp",]["source"] == line_of(script, "exp") and found["Exp",]["step"] >= 4
    assert line_of(script, "exp") in done.stderr and "cannot be trusted" in done.stderr
    assert (tmp_path / "reproduce_tanhgrad.py").exists()


def test_the_lost_relu_is_named_with_its_layer_and_the_import_cures_it():
    script = SCRIPTS / "gan.py"
    done, report = check(script, "default", "--steps", "2")
    lost = {c["layer"]: c for c in report["culprits"] if c["ops"] == ["MatMul", "BiasAdd", "Relu"]}
    assert set(lost) == {"generator_hidden", "critic_hidden"}
    assert lost["generator_hidden"]["source"] == line_of(script, "generator")
    assert lost["generator_hidden"]["cured"] and report["steps"] == 2
    assert "migrate" in done.stderr.strip().splitlines()[-1]
    assert check(script, "default", "--steps", "2", "--with-fixes")[0].returncode == 0


RECURRENT = """
    import numpy as np
    layers = tf.keras.layers
    gru = layers.GRU(4, bias_initializer="random_normal", name="gru")  # gru
    hidden = layers.Dense(4, "relu", name="hidden")  # hidden
    model = tf.keras.Sequential([tf.keras.Input((5, 3)), gru, hidden, layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.random.randn(8, 5, 3), np.ones(8), batch_size=4, verbose=0)
"""


@pytest.mark.device(here=True)
@pytest.mark.apple("1.2.0", here=True)
def test_under_fit_a_layer_has_the_line_that_built_it(release, tmp_path):
    script, env = written(tmp_path, RECURRENT), support.on_device(release)
    report = json.loads(support.cli("parity-check", script, "--json", "-", env=env).stdout)
    assert {(c["layer"], c["source"], c["cured"]) for c in report["culprits"]} == {
        (name, line_of(script, name), True) for name in ("gru", "hidden")
    }


def test_a_script_with_the_import_is_judged_with_the_fixes(tmp_path):
    code = """
        import tfmetal_compat
        dense = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ x, x[0] - 9)) @ x)
        assert not dense(tf.ones([2, 2])).numpy().any()
    """
    done, report = check(written(tmp_path, code), "default")
    assert (done.returncode, report["with_fixes"]) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("ending", "code", "ops"),
    [
        ("raise KeyError('late')", 1, [["Exp"]]),
        ("tf.sqrt([2.0])", 1, [["Exp"], ["Sqrt"]]),
        ("import os, time; os.killpg(0, 2); time.sleep(60)", 130, [["Exp"]]),
    ],
)
def test_a_bad_end_still_gives_the_report_so_far(tmp_path, ending, code, ops):
    script = written(tmp_path, f"tf.exp([1.0, 2.0])\n{ending}")
    done, report = check(script, "scale:Exp,abort:Sqrt", start_new_session=True)
    assert (done.returncode, [culprit["ops"] for culprit in report["culprits"]]) == (code, ops)
    assert ("KeyError" in ending) == ("KeyError: 'late'" in str(report["unchecked"]))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("with tf.device('CPU'): tf.exp([1.0])", "nothing on the GPU"),
        (
            "data = tf.data.Dataset.from_tensor_slices([1.0, 2.0])\n"
            "tf.exp([1.0]), tf.function(lambda: tf.exp(next(iter(data))))()",
            "must not run twice",
        ),
    ],
)
def test_what_was_not_compared_does_not_pass(tmp_path, code, words):
    done, _ = check(written(tmp_path, code), "none")
    assert done.returncode == 3 and words in done.stderr


def test_bench_times_three_ways_and_counts_a_step(tmp_path):
    support.simulated()
    options = "--simulate", "--seconds", "0", "--json", "-", "--", "50"
    done = support.cli("bench", SCRIPTS / "gan.py", *options)
    report = json.loads(done.stdout)
    assert done.returncode == 0 and set(report["timings"]) == {"cpu", "raw", "fixes"}
    raw, fixed = (sum(report["costs"][name]["launches"].values()) for name in ("raw", "fixes"))
    assert 0 < fixed < raw / 2
    assert "No advice" in done.stderr and "tfmetal-compat run --cpu" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "x.npy"], "--data needs a model"),
        ([SCRIPTS / "gan.py", "--data", "x.npy"], "--data is for a model"),
        (["missing.py"], "does not exist"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(arguments, words):
    done = support.cli("parity-check", *arguments)
    assert done.returncode == 2 and words in done.stderr
