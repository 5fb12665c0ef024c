"""`run SCRIPT` against `python SCRIPT`. These scripts need no TensorFlow."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from tests import support

pytestmark = pytest.mark.no_tensorflow
RUN = [sys.executable, "-m", "tfmetal_compat", "run"]


@pytest.fixture
def write(tmp_path):
    def write(code, name="my script.py"):
        (tmp_path / name).write_text(textwrap.dedent(code))
        return str(tmp_path / name)

    return write


def as_python(*words, **options):
    """The result of `run`, which must equal Python's."""
    ours, theirs = support.cli("run", *words, **options), support.python(*words, **options)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr
    return ours


def start(*words, **options):
    """Starts `run`, and waits for the script's first line."""
    process = subprocess.Popen(
        [*RUN, *words],
        env=support.plain(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    return process, process.stdout.readline()


def test_the_script_sees_what_it_would_see(write, tmp_path):
    write("NAME = 'sibling'", "sibling.py")
    write("""
        import inspect, sys, __main__, sibling
        print(sys.argv, sys.path, __name__, __file__, __spec__, __package__, sorted(globals()))
        print(__main__.__dict__ is globals(), len(inspect.stack()), sibling.NAME, input())
    """)
    words = ["--simulate", "-h", "--", "--s", "--restart", "x", "", "a b", "--version"]
    assert "typed" in as_python("my script.py", *words, input="typed\n", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a message')", 1),
        ("def f():\n  1 / 0\ntry: f()\nexcept Exception as e: raise KeyError(1) from e", 1),
        ("def (", 1),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_it_ends_as_it_would(write, code, expected):
    assert as_python(write(code)).returncode == expected


def test_a_folder_and_standard_input_can_be_scripts(write, tmp_path):
    write("print('from the folder')", "__main__.py")
    assert as_python(tmp_path).stdout == "from the folder\n"
    assert as_python("-", input="print(6 * 7)").stdout == "42\n"


def test_spawned_processes_work_and_have_the_fixes(write):
    script = write("""
        import multiprocessing, sys
        def enabled(_):
            return sys.modules["tfmetal_compat"].status()["enabled"]
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(enabled(0), pool.map(enabled, [0]))
    """)
    assert support.cli("run", script).stdout == "True [True]\n"
    off = support.cli("run", script, env=support.plain(TFMETAL_COMPAT="off"))
    assert off.stdout == "False [False]\n"


def test_the_users_sitecustomize_still_runs(write, tmp_path):
    write("MINE = True", "sitecustomize.py")
    env = support.plain()
    env["PYTHONPATH"] += os.pathsep + str(tmp_path)
    script = write("import sys; print(sys.modules['sitecustomize'].MINE)")
    assert as_python(script, env=env).stdout == "True\n"


def test_both_streams_keep_their_order_in_one_file(write):
    script = write("import os\nfor n in range(2000): os.write(1 + n % 2, b'%d ' % n)")
    result = subprocess.run(
        [*RUN, script], env=support.plain(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert list(map(int, result.stdout.split())) == list(range(2000))


def test_a_terminal_stays_a_terminal(write):
    script = write("import os; print([os.isatty(n) for n in range(3)])")
    ours, theirs = pty.openpty()
    subprocess.run([*RUN, script], env=support.plain(), stdin=theirs, stdout=theirs, stderr=theirs)
    assert b"[True, True, True]" in os.read(ours, 1000)
    os.close(ours), os.close(theirs)


def test_a_process_left_behind_neither_holds_run_up_nor_loses_its_output(write):
    script = write("""
        import subprocess
        print(subprocess.Popen(["sh", "-c", "read line; echo late >&2"]).pid, flush=True)
    """)
    process, _ = start(script, stdin=subprocess.PIPE)
    assert process.wait(30) == 0
    assert process.communicate("go\n")[1] == "late\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("number", "inherited"),
    [
        (signal.SIGINT, signal.SIG_DFL),
        (signal.SIGTERM, signal.SIG_DFL),
        (signal.SIGINT, signal.SIG_IGN),
    ],
)
def test_a_signal_arrives_once(write, send, number, inherited):
    script = write(f"""
        import signal, time
        got = []
        signal.signal({int(number)}, lambda *_: got.append(1))
        time.sleep(0.2)
        print("ready", flush=True)
        while not got:
            time.sleep(0.01)
        time.sleep(0.4)
        raise SystemExit(10 + len(got))
    """)
    process, _ = start(script, preexec_fn=lambda: signal.signal(number, inherited))
    send(process.pid, number)
    process.communicate(timeout=30)
    assert process.returncode == 11


def test_killing_run_ends_the_script(write):
    process, _ = start(write("import time; time.sleep(0.3); print(flush=True); time.sleep(100)"))
    started = time.monotonic()
    process.kill()
    process.communicate(timeout=30)  # The script holds the pipe for as long as it lives.
    assert time.monotonic() - started < 30


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name the script"),
        (["absent.py"], "'absent.py': no such file"),
        (["."], "without a __main__.py"),
        (["--restart", "-1", "a.py"], "whole number"),
        (["--restart", "1", "--stall-seconds", "nan", "a.py"], "positive number"),
        (["--stall-seconds", "3", "a.py"], "needs --restart"),
        (["--faults", "none", "a.py"], "needs --simulate"),
        (["--restarts", "a.py"], "--restarts"),
    ],
)
def test_bad_usage(words, message, write, tmp_path):
    write("print('ran')", "a.py")
    result = support.cli("run", *words, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('could not find registered platform with id: 0x1')",
        "import os; os.write(2, b'could not find registered platform with id: 0x1'); os.abort()",
    ],
)
def test_a_known_error_gets_the_doctors_hint(write, code, tmp_path):
    from tfmetal_compat.doctor.explain import explain

    [finding] = explain("could not find registered platform with id: 0x1", fixes_on=True)
    result = support.cli("run", write(code), cwd=tmp_path)
    assert result.returncode and not result.stdout
    assert " ".join(finding.cause.split()) in " ".join(result.stderr.split())


def test_a_known_error_that_was_survived_gets_none(write):
    as_python(write("import os; os.write(2, b'could not find registered platform with id')\n1/0"))


CRASHES_TWICE = """
    import os, sys
    with open("starts", "a") as file:
        file.write("x")
    print(os.path.getsize("starts"), flush=True)
    if os.path.getsize("starts") <= 2:
        os.abort()
"""


@pytest.mark.parametrize(
    ("restarts", "starts", "code"), [(5, 3, 0), (2, 3, 0), (1, 2, -signal.SIGABRT)]
)
def test_a_crash_is_restarted(write, tmp_path, restarts, starts, code):
    result = support.cli("run", "--restart", restarts, write(CRASHES_TWICE), cwd=tmp_path)
    assert (len(result.stdout.split()), result.returncode) == (starts, code)
    assert f"killed by SIGABRT; restart 1 of {restarts}" in result.stderr


@pytest.mark.parametrize("code", ["1 / 0", "exit(75)", "import os; os.kill(os.getpid(), 15)"])
def test_other_endings_are_not(write, code):
    result = support.cli("run", "--restart", 3, write(f"print('start', flush=True)\n{code}"))
    assert result.returncode and result.stdout == "start\n"


def test_a_crash_after_the_user_asked_for_the_end_is_not(write):
    script = write("""
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: os._exit(os.kill(os.getpid(), 9)))
        time.sleep(0.3)
        print("ready", flush=True)
        time.sleep(100)
    """)
    process, _ = start("--restart", "3", script)
    process.terminate()
    assert process.communicate(timeout=30)[0] == ""
