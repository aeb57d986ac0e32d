import csv
import json
import re
from pathlib import Path

import junitparser
import pytest
import torch

import robustcli
from robustcli import InputError
from robustcli.engine.blocks import BlockRun
from robustcli.sweep.matrix import read_sweep

ROOT = Path(__file__).parents[1]
BASE = "model: model.py:make\ndata: data.npz\nlinf: [0.02, 0.05]\nattack: fgsm\n"


@pytest.fixture
def sweep(project, cli, two):
    for epoch in (1, 2, 10):
        state = two.model().state_dict()
        state["1.bias"][0] += epoch / 5
        torch.save(state, project / f"epoch{epoch}.pt")

    def run(text, *more, base=BASE):
        (project / "sweep.yaml").write_text(base + text)
        return cli("sweep", "sweep.yaml", *more)

    return run


@pytest.fixture
def attacked(monkeypatch):
    """Grows by one for each block that is attacked."""
    calls, run = [], BlockRun.run
    monkeypatch.setattr(BlockRun, "run", lambda *given: calls.append(1) or run(*given))
    return calls


def rows(folder="out"):
    with Path(folder, "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_dry_run_lists_the_matrix_with_its_globs_includes_and_excludes(sweep, project):
    text = """
matrix:
  weights: epoch*.pt
  threat: [{name: small, linf: 0.01}, {linf: 0.2}]
  exclude: [{weights: epoch2.pt, threat: small}, {weights: epoch10.pt, linf: 0.2}]
include: {threat: small, seed: 4}
"""
    assert sweep(text, "--dry-run").stdout.splitlines() == [
        "weights=epoch1.pt, threat=small",
        "weights=epoch1.pt, threat=linf=0.2",
        "weights=epoch2.pt, threat=linf=0.2",
        "weights=epoch10.pt, threat=small",
        "threat=small, seed=4",
    ]
    last = read_sweep(project / "sweep.yaml", {}).runs[-1].config
    assert (last.linf, last.seed, last.weights) == ((0.01,), 4, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matrix: {sead: [1]}", "Did you mean 'seed'"),
        ("matrix: {l2: [1, x]}", "In the run l2=x: Bad option 'l2'"),
        ("matrix: {l2: [1]}", "None of the chosen attacks"),
        ("matrix: {attack: [fgsm, fsgm]}", "Unknown attack 'fsgm'"),
        ("matrix: {weights: [epoch1.pt, gone.pt]}", "gone.pt does not exist"),
        ("matrix: {weights: gone*.pt}", "No file matches"),
        ("matrix: {seed: [1, 1]}", "are the same"),
        ("matrix: {seed: []}", "has 0 runs"),
        ("matrix: {seed: [1], exclude: [{seed: 2}]}", "matches no run"),
        ("matrix: {out: [a, b]}", "for the whole sweep"),
        (f"matrix: {{seed: {list(range(200))}, n: {list(range(200))}}}", "has 40,000 runs"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(sweep, project, text, message):
    done = sweep(text, "--out", "out")
    assert (done.exit_code, (project / "out").exists()) == (2, False)
    assert message in done.stderr


def test_one_failing_run_stops_no_other_and_sets_the_exit_code(sweep, project, two):
    (project / "epoch2.pt").write_text("broken")
    done = sweep("gate: clean>=0.88\nmatrix: {weights: epoch*.pt}", "--out", "out")
    assert done.exit_code == 2
    assert "2 of 3 runs finished, and 1 failed a gate" in done.stdout
    assert [row["status"] for row in rows()] == ["pass", "pass", "error", "fail", "fail"]
    alone = robustcli.audit("model.py:make", "data.npz", weights="epoch10.pt", linf=0.05)
    assert float(rows()[-1]["robust_accuracy"]) == alone.results[0].robust_accuracy
    assert re.findall(r"^ (epoch\d+)", done.stdout, re.M) == ["epoch1", "epoch10", "epoch2"]
    assert [s.failures for s in junitparser.JUnitXml.fromfile("out/junit.xml")] == [0, 1, 1]
    (project / "epoch2.pt").unlink()
    assert sweep("gate: clean>=0.88\nmatrix: {weights: epoch*.pt}", "--out", "out").exit_code == 1


def test_only_new_work_is_done_and_order_does_not_matter(sweep, attacked):
    assert sweep("weights: epoch1.pt\nmatrix: {seed: [0, 1]}", "--out", "out").exit_code == 0
    first = rows()
    sweep("weights: epoch1.pt\nmatrix: {seed: [0, 1]}", "--out", "out")
    assert (len(attacked), rows()) == (2, first)
    text = "gate: clean>0\nmatrix: {seed: [1, 0], weights: [epoch2.pt, epoch1.pt]}"
    sweep(text, "--out", "out")
    assert len(attacked) == len(list(Path("out/runs").iterdir())) == 4
    sweep(text, "--out", "fresh")
    assert rows("fresh") == rows()


def test_shards_of_a_sweep_merge_and_only_then_fail_on_gates(sweep, cli):
    text = "gate: clean>=0.88\nmatrix: {weights: epoch*.pt}"
    assert [sweep(text, "--out", n, "--shard", f"{n}/2").exit_code for n in "12"] == [0, 0]
    assert "missing: 2" in cli("merge", "1", "--out", "merged").stderr
    assert cli("merge", "2", "1", "--out", "merged").exit_code == 1
    sweep(text, "--out", "out")
    assert rows("merged") == rows()
    sweep("matrix: {weights: epoch*.pt}", "--out", "2", "--shard", "2/2")
    assert "different sweeps" in cli("merge", "1", "2", "--out", "merged").stderr


def test_a_sweep_on_a_cluster_gives_the_same_table(sweep, project):
    (project / "epoch2.pt").write_text("broken")
    text = "matrix: {weights: epoch*.pt, attack: [square, pgd]}\nfirst: 20"
    assert sweep(text, "--out", "ray", "--ray", "local").exit_code == 2
    sweep(text, "--out", "out")
    assert rows("ray") == rows()


def test_labels_are_no_formulas_or_paths_and_other_files_are_safe(sweep, project):
    sweep("matrix: {kind: [{name: '=cmd|../..', seed: 1}]}", "--out", "out")
    assert rows()[0]["kind"] == "'=cmd|../.."
    (run,) = json.loads((project / "out/sweep.json").read_text())["runs"]
    assert (project / "out/runs" / run["folder"]).resolve().parent == project / "out/runs"
    (project / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="not part of a robustcli sweep"):
        robustcli.run_sweep("sweep.yaml", out=".")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/sweeps/*")), ids=lambda path: path.name)
def test_the_example_sweeps_run(path, tmp_path):
    record = robustcli.run_sweep(path, out=tmp_path, first=12)
    assert record.passed
    assert len(record.runs) > 1
    assert all(run.report.clean_accuracy > 0.7 for run in record.runs)
