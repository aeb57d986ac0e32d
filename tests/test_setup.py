"""Mistakes in normalisation, layout, labels and outputs give the twin's number, or a refusal."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from linear import Apply, Linear, accuracies, findings
from torch import nn

import robustcli
from robustcli import InputError, demo

MEAN, STD = [0.5, 0.4, 0.6], [0.2, 0.25, 0.1]
STATS = {"mean": MEAN, "std": STD}
SHIFT, SCALE = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
normalise = Apply(lambda x: (x - SHIFT) / SCALE)


@pytest.fixture(scope="module")
def colour():
    return Linear(classes=2, shape=(3, 5, 8))


def on_standardised(problem):
    """The problem's model, with the normalisation folded out of its weights."""
    model = problem.model()
    weight = model[1].weight.detach().view(-1, *problem.x.shape[1:])
    model[1].bias.data += (weight * SHIFT).sum((1, 2, 3))
    model[1].weight.data = (weight * SCALE).flatten(1)
    return model


def exact(problem, model, data=None, **options):
    report = robustcli.audit(model, data or problem.data, **problem.all_budgets(), **options)
    assert accuracies(report) == problem.exact(report)
    return findings(report)


def test_declared_statistics_go_inside_the_model(colour):
    assert exact(colour, on_standardised(colour), **STATS) == {}


def test_missing_normalisation_is_refused_and_named():
    model = nn.Sequential(Apply(lambda x: x * 0.353 + 0.286), demo.ordinary())
    with pytest.raises(InputError, match=r"once they are standardised. Give the --mean and --std"):
        robustcli.audit(model, demo.DATA, first=5, linf=0.01)


def test_a_model_for_grey_levels_is_refused_and_named(ten):
    with pytest.raises(InputError, match="--std 1/255"):
        robustcli.audit(ten.model(before=[Apply(lambda x: x / 255)]), ten.data, linf=0.01)
    assert exact(ten, ten.model(before=[Apply(lambda x: x / 255)]), std="1/255") == {}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_statistics_are_applied_exactly_once(colour, inside, stored):
    model = nn.Sequential(*[normalise] * inside, on_standardised(colour))
    data = normalise(torch.tensor(colour.x)) if stored else colour.x, colour.y
    found = exact(colour, model, data, **STATS)
    assert ("normalised-once" in found, "data-standardised" in found) == (inside, stored)


def test_other_statistics_for_a_model_that_has_its_own_are_refused(colour):
    model = nn.Sequential(normalise, on_standardised(colour))
    with pytest.raises(InputError, match="Leave out --mean and --std"):
        robustcli.audit(model, colour.data, mean=0.2, std=0.5, linf=0.1)


def test_standardised_data_with_no_statistics_is_refused_with_its_range(colour):
    with pytest.raises(InputError, match=r"spans -6 to 4.*--mean and --std"):
        robustcli.audit(on_standardised(colour), (normalise(torch.tensor(colour.x)), colour.y))


def convolutional(problem):
    layer = nn.Conv2d(problem.x.shape[1], len(problem.bias), problem.x.shape[2:])
    layer.weight.data = torch.tensor(problem.weight).view_as(layer.weight)
    layer.bias.data = torch.tensor(problem.bias)
    return layer


@pytest.mark.parametrize("make", [convolutional, Linear.model])
@pytest.mark.parametrize("shape", [(3, 5, 40), (3, 7, 3)])
def test_channels_last_data_is_moved(make, shape, tmp_path):
    problem = Linear(classes=2, shape=shape)
    data = problem.x.transpose(0, 2, 3, 1), problem.y
    assert exact(problem, make(problem), data, out=tmp_path, save_examples=True) == {
        "axes-moved": "info"
    }
    assert np.load(tmp_path / "examples/l2.npz")["x"].shape[1:] == shape


def test_a_missing_channel_axis_is_added_and_a_dense_model_gets_rows(two):
    assert "axes-moved" in exact(two, convolutional(two), (two.x[:, 0], two.y))
    assert exact(two, two.model()[1]) == {}


def test_a_layout_that_few_samples_cannot_settle_is_refused():
    problem = Linear(classes=10, count=7, shape=(3, 4, 4))
    with pytest.raises(InputError, match=r"shape \(4, 4, 3\) and.*\(3, 4, 4\)"):
        robustcli.audit(problem.model(), (problem.x.transpose(0, 2, 3, 1), problem.y), linf=0.1)


def test_rows_are_never_reshaped_into_images(two):
    with pytest.raises(InputError, match=r"does not accept samples of shape \(64,\)"):
        robustcli.audit(convolutional(two), (two.x.reshape(100, 64), two.y), linf=0.1)


def test_labels_in_another_order_are_refused_and_named():
    data = np.load(demo.DATA)
    swapped = np.array([0, 9, 2, 3, 4, 8, 6, 7, 5, 1])[data["y"]]
    with pytest.raises(InputError, match="read as other classes: 1 as 9, 5 as 8"):
        robustcli.audit(demo.ordinary, (data["x"], swapped), first=10, linf=0.01)


def test_random_weights_are_refused_unless_waived():
    torch.manual_seed(0)
    options = {"data": demo.DATA, "first": 3, "gate": "linf@0.01>=0"}
    with pytest.raises(InputError, match=r"weights that were not loaded.*--waive at-chance"):
        robustcli.audit(model := demo.network(), **options)
    report = robustcli.audit(model, waive="at-chance", **options)
    assert report.findings[0].waived
    assert report.passed


def test_a_class_with_no_weights_must_prove_itself_even_on_few_samples(two):
    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Flatten(), nn.Linear(64, 2))

    torch.manual_seed(0)
    with pytest.raises(InputError, match="--weights"):
        robustcli.audit(Net, (two.x[:8], two.y[:8]), linf=0.1)


def test_a_hard_class_at_the_start_is_no_reason_to_refuse(ten):
    labels = ten.y.copy()
    labels[:12] = ten.logits[:12].argmin(1)
    assert robustcli.audit(ten.model(), (ten.x, labels), first=12, linf=0.1).clean_accuracy == 0


def margin(z):
    return z[:, 1] - z[:, 0]


Pair = namedtuple("Pair", "hidden scores")
OUTPUTS = {
    "one logit": margin,
    "a column of logits": lambda z: margin(z)[:, None],
    "a tiny logit": lambda z: margin(z) * 1e-3,
    "a saturated sigmoid": lambda z: (margin(z) * 100).sigmoid(),
    "a hand-written sigmoid": lambda z: 1 / (1 + (-margin(z) / 4).exp()),
    "features first": lambda z: (z.repeat(1, 8).roll(1, 1), z),
    "a dict": lambda z: {"loss": z.sum(), "aux": z.flip(1), "logits": z},
    "a named tuple": lambda z: Pair(z[:, :, None].expand(-1, -1, 4), z),
    "an object": lambda z: SimpleNamespace(scores=z, classes=z.argmax(1), note="x"),
    "logits and probabilities": lambda z: [z.softmax(1), z],
    "probabilities in a dict": lambda z: {"p": (z * 1000).softmax(1), "other": None},
}


@pytest.mark.parametrize("form", OUTPUTS)
def test_any_form_of_output_matches_two_logits(two, form):
    assert set(exact(two, two.model(Apply(OUTPUTS[form]))).values()) <= {"info"}


def test_two_heads_that_both_classify_need_a_choice(two):
    model = two.model(Apply(lambda z: {"main": z, "aux": z + z.new_tensor([0.3, 0])}))
    with pytest.raises(InputError, match=r"main \(2,\), aux \(2,\).*--output main"):
        robustcli.audit(model, two.data, linf=0.1)
    exact(two, model, output="main")


def test_one_score_of_unclear_kind_needs_a_choice(two):
    model = two.model(Apply(lambda z: (margin(z) / 50).tanh() / 5 + 0.7))
    data = two.x, np.ones(100)
    with pytest.raises(InputError, match="--scores logits or --scores probabilities"):
        robustcli.audit(model, data, linf=0.1)
    assert robustcli.audit(model, data, linf=0.1, scores="probabilities").clean_accuracy == 1
