import os

import numpy as np
import pytest
import torch
from linear import Linear
from typer.testing import CliRunner

from robustcli.cli import app

# Two tests run at a time, and processes must agree with each other to the last bit.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("GITHUB_STEP_SUMMARY", None)
torch.set_num_threads(1)

MODEL_FILE = """
from pathlib import Path

import numpy as np
import torch

def make():
    saved = np.load(Path(__file__).with_name("weights.npz"))
    layer = torch.nn.Linear(*saved["weight"].shape[::-1])
    layer.load_state_dict({key: torch.tensor(saved[key]) for key in ("weight", "bias")})
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
"""


@pytest.fixture(scope="session")
def two():
    return Linear(classes=2)


@pytest.fixture(scope="session")
def ten():
    return Linear(classes=10)


@pytest.fixture
def project(tmp_path, monkeypatch, two):
    """A working directory with model.py and data.npz for the two-class problem."""
    (tmp_path / "model.py").write_text(MODEL_FILE)
    np.savez(tmp_path / "weights.npz", weight=two.weight, bias=two.bias)
    np.savez(tmp_path / "data.npz", x=two.x, y=two.y)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(app, [str(one) for one in arguments])


@pytest.fixture
def audit_cli(project, cli):
    return lambda *more: cli("audit", "--model", "model.py:make", "--data", "data.npz", *more)
