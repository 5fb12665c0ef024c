import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests import support
from tfmetal_compat import simulator
from tfmetal_compat._core import settings
from tfmetal_compat.parity.ops import reported

# With a route given, the fixes need no trial of their own for each set of faults.
ENV = support.plain(TFMETAL_COMPAT_ROUTE="stock")


def parity_check(*arguments, env=ENV):
    cache = {settings.CACHE: os.environ[settings.CACHE]}
    return support.cli("parity-check", *arguments, env={**env, **cache})


def report_of(faults, *arguments):
    done = parity_check("--simulate", "--faults", faults, *arguments, "--json", "-")
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


@pytest.mark.matrix
def test_quick_names_the_faults_of_the_plugin(tmp_path):
    files = ("--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html")
    done, report = report_of("default,noise", "--quick", *files, "--reproductions", tmp_path)
    assert done.returncode == 1
    assert all(culprit["cured"] for culprit in report["culprits"])
    named = {fault: culprit["ops"] for culprit in report["culprits"] for fault in culprit["faults"]}
    assert named["fused_relu_dropped"] == ["MatMul", "BiasAdd", "Relu"]
    left_out = {"fused_dtype_collision", "second_adam_abort"}  # Only the full suite has these.
    if report["environment"]["tensorflow"].startswith("2.19."):
        left_out.add("generator_stale")  # On Linux it lets no plugin reach variables.
    assert set(named) == set(simulator.DEFAULT_FAULTS).intersection(reported.KNOWN) - left_out
    assert (report["schema"], report["simulated"]) == (1, True)
    assert report["counts"]["pass"] > 300
    explained = {case for culprit in report["culprits"] for case in culprit["cases"]}
    quiet = ("pass", "cpu", "unsupported")
    assert {r["case"] for r in report["results"] if r["status"] not in quiet} == explained
    assert "SIMULATED" in done.stderr
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("tests") == str(
        len(report["results"])
    )
    assert "MatMul + BiasAdd + Relu" in (tmp_path / "r.html").read_text()
    assert len(list(tmp_path.glob("reproduce_*.py"))) == len(report["culprits"])


def test_an_abort_and_a_hang_are_results_and_the_run_goes_on():
    options = ("--op", "Erf,Floor,Sign", "--timeout", "3", "--with-fixes")
    done, report = report_of("abort:Erf,hang:Floor", *options)
    assert done.returncode == 1
    found = {culprit["ops"][0]: culprit["status"] for culprit in report["culprits"]}
    assert found == {"Erf": "crash", "Floor": "timeout"}
    assert [r["status"] for r in report["results"] if r["ops"] != ["Sign"]] == ["crash", "timeout"]
    assert {r["status"] for r in report["results"] if r["ops"] == ["Sign"]} == {"pass"}
    assert "Erf/small/gradient [float32, graph]" in report["skipped"]


def test_fix_makes_the_import_repair_a_script_until_it_is_cleared():
    faults = "scale:Erf,last:SigmoidGrad"
    simulate = ("--simulate", "--faults", faults)
    parity_check(*simulate, "--clear-record")
    try:
        done, report = report_of(faults, "--op", "Erf", "--op", "SigmoidGrad", "--quick", "--fix")
        assert (done.returncode, report["with_fixes"], report["culprits"]) == (0, True, [])
        assert {entry["ops"][0] for entry in report["recorded"]} == {"Erf", "SigmoidGrad"}
        assert "In force" in parity_check(*simulate, "--list-record").stdout
        assert "Erf" not in parity_check("--list-record").stdout
        code = "import tfmetal_compat, tensorflow as tf; print(float(tf.math.erf(9.0)))"
        env = support.simulated(faults, TFMETAL_COMPAT_ROUTE="stock")
        assert float(support.script(code, env=env).stdout) == pytest.approx(1, abs=1e-6)
    finally:
        assert "Cleared" in parity_check(*simulate, "--clear-record").stdout
    assert "Nothing is recorded" in parity_check(*simulate, "--list-record").stdout


def test_ctrl_c_keeps_the_partial_report_and_leaves_no_child(tmp_path):
    trace, path = tmp_path / "trace", tmp_path / "report.json"
    process = subprocess.Popen(
        [sys.executable, "-m", "tfmetal_compat", "parity-check", "--op", "Abs,Erf", "--json", path],
        env=support.simulated("hang:Erf", TFMETAL_COMPAT_SIM_TRACE=str(trace)),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (trace.exists() and "Erf" in trace.read_text()):
        assert process.poll() is None
        time.sleep(0.1)
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    children = [child for found in lists for child in found.read_text().split()]
    process.send_signal(signal.SIGINT)
    assert b"Interrupted" in process.communicate(timeout=60)[0]
    report = json.loads(path.read_text())
    assert (process.returncode, report["interrupted"], report["culprits"]) == (130, True, [])
    assert {result["ops"][0] for result in report["results"]} == {"Abs"}
    assert children
    assert not any(Path(f"/proc/{child}").exists() for child in children)


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac may have a GPU")
def test_without_a_gpu_nothing_is_compared():
    done = parity_check("--quick", env={**ENV, "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout) == (3, "")
    assert "--simulate" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "MatMull"], "Did you mean 'MatMul'?"),
        (["--op", ""], "Unknown op"),
        (["--timeout", "nan"], "positive number of seconds"),
        (["--seed", "-1"], "whole number"),
        (["--json", "-", "--html", "-"], "different paths"),
        (["--op", "Exp", "model.keras"], "cannot go with MODEL"),
    ],
)
def test_bad_usage(arguments, message):
    done = parity_check(*arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_doctor_learns_which_reported_faults_are_there():
    planted = {"tanh_nan", "matmul_late", "fused_relu_dropped"}
    found = reported.find_faults(support.simulated(sorted(planted)))
    expected = {name: "present" if name in planted else "absent" for name in reported.KNOWN}
    expected["fused_dtype_collision"] = (
        "unchecked"  # The late fault of MatMul makes its case wrong.
    )
    assert {name: finding.status for name, finding in found.items()} == expected


@pytest.mark.slow
def test_an_abort_in_the_graph_pass_is_traced_to_the_update_and_cured():
    _, report = report_of("optimizer_fusion_abort", "--quick")
    assert [(c["ops"][-1], c["status"], c["cured"]) for c in report["culprits"]] == [
        ("AssignSubVariableOp", "crash", True)
    ]


@pytest.mark.slow
def test_after_the_import_the_full_suite_finds_nothing():
    done, report = report_of("default", "--with-fixes")
    assert (done.returncode, report["culprits"]) == (0, [])


@pytest.mark.real_metal
@pytest.mark.skipif(sys.platform != "darwin", reason="needs Apple's plugin on a Mac")
def test_this_mac_agrees_with_its_cpu_after_the_import():
    done = parity_check("--quick", "--with-fixes", env=support.plain())
    assert done.returncode == 0, done.stdout
