"""The search, with a clock that the tests set, and every option that the recipes give it."""

import runpy

import numpy as np
import pytest
from click.testing import CliRunner

import codegen
import refimpl
from codegen.cli import main
from codegen.targets import target_named
from codegen.tuning import search
from codegen.tuning.candidates import Candidate, Workload
from codegen.tuning.text import schedule_text
from refimpl import ops
from refimpl.oracle.inputs import trials
from refimpl.oracle.profiles import profile_of

RNG = np.random.default_rng(0)


def weight(*shape):
    return refimpl.constant(RNG.standard_normal(shape) / 8, "float32")


def layers(name="layers"):
    x = refimpl.placeholder("x", (9, 40))
    first = ops.matmul(x, weight(40, 40), name="first")
    return refimpl.Program(
        name, [x], {"y": ops.exp(ops.sum(ops.matmul(first, weight(40, 40), name="second"), 0))}
    )


def workload(program, target="c", cpu="avx2"):
    chosen, trial = target_named(target), next(trials(program, {}, None, 0, gentle=True))
    return Workload(program, chosen, chosen.machine_for(cpu, None), 1, list(trial.inputs.values())), trial


@pytest.fixture
def searched(monkeypatch):
    """Runs a round, which makes each kernel `gain` times as fast, and the program `whole` times."""

    def run(program, gain, whole, spoil=lambda results: results):
        job, trial = workload(program)

        def race(runs, seconds, watch):
            results, laps = runs[-1]()
            final = seconds == search.FINAL_SECONDS
            watch(results if final or len(runs) == 1 else spoil(results))
            return [np.ones((3, len(laps))) / each for each in (1, whole if final else gain)][: len(runs)]

        monkeypatch.setattr(search, "race", race)
        found = search.Tuner(job, profile_of(codegen.compile(program), program), trial)
        assert found.round()
        return found, found.result()

    return run


def test_a_faster_candidate_is_written_as_a_schedule_that_replays(searched, tmp_path):
    program = layers("a'\"\nimport sys; sys.exit()")
    _, tuned = searched(program, gain=2, whole=1.5)
    assert (tuned.gains["first"], tuned.gains["second"], tuned.report.verdict) == (2, 2, "pass")
    (tmp_path / "schedule.py").write_text(text := schedule_text(tuned, "avx2"))
    steps = runpy.run_path(tmp_path / "schedule.py")["schedule"](program)
    assert "# 'first': 2.00 times as fast" in text
    assert steps == codegen.Schedule(tuned.plan) != codegen.schedule(program, start="tuned", cpu="avx2")


@pytest.mark.parametrize(("gain", "whole"), [(0.9, 2), (1.01, 2), (2, 0.99)])
def test_the_default_stays_unless_the_kernels_and_the_whole_gain(searched, gain, whole):
    _, tuned = searched(program := layers(), gain, whole)
    assert codegen.Schedule(tuned.plan) == codegen.schedule(program, start="tuned", cpu="avx2")
    assert (tuned.gains, tuned.seconds) == ({}, tuned.default_seconds)


def test_a_wrong_candidate_is_dropped_however_fast(searched):
    found, tuned = searched(layers(), gain=9, whole=9, spoil=lambda results: [results[0] * 1.01])
    assert ([each.verdict for each in found.failures], tuned.gains) == (["wrong"], {})


def test_identical_layers_are_tuned_as_one():
    assert ["first", "second"] in Candidate(workload(layers())[0], {}).alike


def test_a_kernel_s_search_tries_each_neighbour_of_its_best_once():
    own = search.KernelSearch(["y"], {"tile": 3, "threads": 2})
    while (picks := own.proposal()) is not None:
        own.tried.append(picks)
        own.best = picks if picks == {"tile": 1} else own.best
    assert own.tried == [{}, {"threads": 1}, {"tile": 1}, {"tile": 1, "threads": 1}, {"tile": 2}]


def mixed():
    x, other = refimpl.placeholder("x", (1, 24, 19, 19)), refimpl.placeholder("other", (361, 70))
    features = ops.conv(ops.relu(ops.conv(x, weight(40, 24, 3, 3))), weight(40, 1, 3, 3), groups=40)
    outputs = {
        "y": features,
        "z": ops.softmax(ops.reshape(x, (24, 361)) @ other, axis=1),
        "w": ops.tanh(other),
    }
    return refimpl.Program("mixed", [x, other], outputs)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "cpu"), [("c", "avx2"), ("c", "avx512"), ("cuda-emulated", None)])
def test_every_option_is_legal_and_the_first_are_right(target, cpu):
    job, trial = workload(program := mixed(), target, cpu)
    offered = Candidate(job, {}).choices.offered
    assert offered
    for what in {what for each in offered.values() for what in each}:
        for option in range(1, max(each.get(what, 0) for each in offered.values())):
            plan = Candidate(job, {kernel: {what: option} for kernel in offered}).plan
            if option > 2 or cpu == "avx512":
                assert job.target.emit(plan)  # which the verifier has passed
            else:
                assert refimpl.check(job.target.compile(plan), program, inputs=trial.inputs).verdict == "pass"


def test_the_command_writes_a_file_that_other_commands_take(tmp_path):
    refimpl.save(layers(), model := tmp_path / "model.onnx")
    file = str(tmp_path / "schedule.py")
    done = CliRunner().invoke(main, ["tune", str(model), "-o", file, "--seconds", "0.1"])
    assert (done.exit_code, "check: pass" in done.output) == (0, True), done.output
    assert CliRunner().invoke(main, ["emit", str(model), "--schedule", file]).exit_code == 0
    refused = CliRunner().invoke(main, ["tune", str(model), "-o", file, "--target", "cuda-emulated"])
    assert (refused.exit_code, "Tune for 'c' or 'cuda'" in refused.output) == (2, True)


@pytest.mark.parametrize(
    ("rows", "name", "says"), [(2, "schedule.txt", "ends in .py"), (0, "schedule.py", "nothing to tune")]
)
def test_what_could_give_no_usable_schedule_is_refused(tmp_path, rows, name, says):
    x = refimpl.placeholder("x", (rows, 3))
    refimpl.save(refimpl.Program("negate", [x], {"y": -x}), model := tmp_path / "model.onnx")
    refused = CliRunner().invoke(main, ["tune", str(model), "-o", str(tmp_path / name)])
    assert (refused.exit_code, says in refused.output, list(tmp_path.iterdir())) == (2, True, [model])
