"""`exactop fuzz`, on our own targets, on ONNX Runtime, and on a runtime with planted faults."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

import refimpl
from codegen.cli import main
from refimpl.oracle.backends import resolve

RUNTIME = """
import os, signal, time
import numpy as np

FUNCTIONS = {"Abs": np.abs, "Neg": np.negative, "Floor": np.floor, "Ceil": np.ceil}

class Runtime:
    '''An onnx.backend of four ops. Unless it is mended, three are at fault.'''

    def __init__(self, model):
        self.graph = model.graph

    def run(self, inputs):
        from onnx.numpy_helper import to_array
        values = {each.name: to_array(each) for each in self.graph.initializer}
        values.update(zip((each.name for each in self.graph.input), inputs))
        for node in self.graph.node:
            x = values[node.input[0]]
            y = np.array(FUNCTIONS[node.op_type](x))
            if "MENDED" not in os.environ:
                if node.op_type == "Neg" and x.size > 4:
                    y.flat[-1] = 1000
                if node.op_type == "Floor" and x.size > 1:
                    os.kill(os.getpid(), signal.SIGSEGV)
                if node.op_type == "Ceil":
                    time.sleep(60)
            values[node.output[0]] = y
        return [values[each.name] for each in self.graph.output]

class Backend:
    supports_device = staticmethod(lambda device: True)
    prepare = staticmethod(lambda model, device: Runtime(model))
"""
PLANTED = ["--backend", "runtime.py:Backend", "--dtypes", "float32"]
NEG = "wrong Neg float32: another number"


@pytest.fixture
def fuzz(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runtime.py").write_text(RUNTIME)
    return lambda *words: CliRunner().invoke(main, ["fuzz", *map(str, words)], catch_exceptions=False)


def reproduce(folder, **environment):
    script = [sys.executable, Path(folder, "reproduce.py")]
    return subprocess.run(script, env=os.environ | environment, capture_output=True, text=True)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*.pb")}


@pytest.mark.thorough
def test_a_fault_is_found_once_shrunk_and_shown_by_its_script(fuzz):
    done = fuzz(*PLANTED, "--ops", "Neg,Abs", "--cases", 20, "--jobs", 1)
    [folder] = Path("failures").iterdir()
    assert done.exit_code == 1
    assert f"{NEG}  # " in done.stdout and "seed 0: 20 cases" in done.stdout
    rows = {words[0]: words[1:] for words in map(str.split, done.stdout.splitlines()) if words}
    assert rows["op"][:2] == ["pass", "wrong"] and rows["Abs"][1] == "." and int(rows["Neg"][1]) > 1

    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    x = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0/input_0.pb"))
    assert 4 < x.size < 9 and not x.any()
    assert "refimpl" not in (folder / "reproduce.py").read_text()
    assert "is 1000.0, outside [-0.0, -0.0]" in reproduce(folder).stderr
    assert reproduce(folder, MENDED="1").returncode == 0


@pytest.mark.thorough
def test_a_known_failure_is_counted_and_not_saved(fuzz):
    Path("known.txt").write_text("# reported\nwrong Neg *: another number  # 3x\n")
    done = fuzz(*PLANTED, "--ops", "Neg", "--cases", 5, "--jobs", 1, "--known", "known.txt", "--json")
    assert [(each["signature"], each["known"]) for each in json.loads(done.stdout)["findings"]] == [
        (NEG, True)
    ]
    assert done.exit_code == 0 and not Path("failures").exists()


@pytest.mark.slow
@pytest.mark.parametrize("cases", [60, 120])
def test_a_cluster_finds_what_local_processes_find(fuzz, cases):
    distributed = pytest.importorskip("distributed")
    aim = ["--ops", "MaxPool,ReduceSum,Where"] * (cases < 100)
    run = ["--backend", "onnxruntime", *aim, "--cases", cases, "--json"]
    here = json.loads(fuzz(*run, "--jobs", 1, "--out", "here").stdout)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=cases > 100, **loopback
    ) as cluster:
        there = json.loads(fuzz(*run, "--scheduler", cluster.scheduler_address, "--out", "there").stdout)
    assert here["cases"] == cases and here["verdicts"]["pass"] > cases / 2
    assert here["ops"] == there["ops"] and files("here") == files("there")
    for key in ("signature", "case", "count"):
        assert [each[key] for each in here["findings"]] == [each[key] for each in there["findings"]]


@pytest.mark.slow
def test_ctrl_c_keeps_the_findings(fuzz):
    start = "import signal; signal.signal(2, signal.default_int_handler); from codegen.cli import main"
    words = [sys.executable, "-c", f"{start}; main()", "fuzz", *PLANTED, "--ops", "Neg", "--jobs", "1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, start_new_session=True, **pipes) as process:
        assert NEG in process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        shown, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert "all cases" in shown and list(Path("failures").glob("Neg-*/model.onnx"))


@pytest.mark.slow
def test_a_segfault_and_a_hang_are_findings(fuzz):
    done = fuzz(*PLANTED, "--ops", "Floor,Ceil,Abs", "--cases", 8, "--timeout", 1, "--json")
    findings = {each["signature"].split(":")[0]: each for each in json.loads(done.stdout)["findings"]}
    assert set(findings) == {"crashed Floor", "timeout Ceil float32"}
    assert reproduce(findings["crashed Floor"]["folder"]).returncode == -signal.SIGSEGV
    assert "Timeout" in reproduce(findings["timeout Ceil float32"]["folder"]).stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    "target, cases",
    [("c", 10), *(pytest.param(target, 200, marks=pytest.mark.slow) for target in ("c", "cuda-emulated"))],
)
def test_our_own_targets_have_no_findings(fuzz, target, cases):
    done = fuzz("--backend", target, "--cases", cases, "--seed", 4, "--jobs", 1, "--json")
    summary = json.loads(done.stdout)
    assert (summary["findings"], done.exit_code, "warning" in done.stderr) == ([], 0, False)
    assert summary["verdicts"]["pass"] >= 0.8 * cases


@pytest.mark.parametrize(
    "words, message",
    [
        ([], "one --backend"),
        (["--backend", "c", "--known", "absent.txt"], "absent.txt"),
        (["--backend", "c", "--out", "runtime.py/out"], "a file is in the way"),
        (["--backend", "c", "--ops", "Abs,"], "commas"),
        (["--backend", "c", "--profile", "lax"], "no profile 'lax'"),
        (["--backend", "nothing", "--jobs", 1], "no backend named 'nothing'"),
    ],
)
def test_bad_usage_is_refused(fuzz, words, message):
    done = fuzz(*words)
    assert done.exit_code == 2 and message in done.stderr


def test_a_script_saved_by_the_first_release_finds_its_backend():
    backend = resolve("codegen.harness.cli.workers:Own", {"name": "loops", "schedule": "plain"})
    x = refimpl.placeholder("x", (), "float32")
    assert refimpl.check(backend, refimpl.Program("negated", [x], {"y": -x})).verdict == "pass"
