"""Exported files and library models give the answers of their own runtimes."""

import sys

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from linear import accuracies, findings
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from torch import nn

import robustcli
from robustcli import InputError, demo
from robustcli.preflight.subject import open_subject

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def write_onnx(path, problem, shape, first=None, last=None):
    """The linear problem as a graph with a constant reshape, as exporters write them."""
    nodes = [
        first or helper.make_node("Identity", ["x"], ["a"]),
        helper.make_node("Reshape", ["a", "flat"], ["b"]),
        helper.make_node("Gemm", ["b", "weight", "bias"], ["c"], transB=1),
        last or helper.make_node("Identity", ["c"], ["y"]),
    ]
    flat = np.array([1, -1] if shape[0] == 1 else [-1, 64])
    constants = {"flat": flat, "weight": problem.weight, "bias": problem.bias}
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    return path


@pytest.mark.parametrize("shape", [[1, 1, 8, 8], ["n", 1, 8, 8], [1, 64, 1], [1, 8, 8, 1]])
def test_onnx_is_exact_in_any_declared_shape(two, tmp_path, shape):
    softmax = helper.make_node("Softmax", ["c"], ["y"], axis=1)
    path = write_onnx(tmp_path / "m.onnx", two, shape, last=softmax)
    report = robustcli.audit(path, two.data, out=tmp_path, save_examples=True, **two.all_budgets())
    assert accuracies(report) == two.exact(report)
    assert "fixed-batch" not in findings(report)
    assert list(np.load(tmp_path / "examples/l1.npz")["x"].shape[1:]) == shape[1:]


def test_onnx_that_mixes_a_batch_is_run_a_row_at_a_time(two, tmp_path):
    mean = helper.make_node("ReduceMean", ["x"], ["a"], axes=[0])
    path = write_onnx(tmp_path / "m.onnx", two, [1, 1, 8, 8], first=mean)
    report = robustcli.audit(path, two.data, first=10, linf=0.05, attack="fgsm")
    assert accuracies(report) == [(two.distances("linf")[:10] > 0.05).mean()]
    assert "fixed-batch" in findings(report)


def test_a_conversion_that_disagrees_with_onnxruntime_is_refused(two, tmp_path, monkeypatch):
    monkeypatch.setattr(nn.Sigmoid, "forward", lambda self, x: x.tanh())
    path = write_onnx(tmp_path / "m.onnx", two, [1, 64], helper.make_node("Sigmoid", ["x"], ["a"]))
    with pytest.raises(InputError, match="other scores in torch than in onnxruntime"):
        robustcli.audit(path, two.data, linf=0.1)


def test_onnx_errors_name_the_file_the_shapes_and_the_extra(two, tmp_path, monkeypatch):
    path = write_onnx(tmp_path / "m.onnx", two, [1, 1, 4, 16])
    with pytest.raises(InputError, match=r"shape \(1, 4, 16\), but the data has \(1, 8, 8\)"):
        robustcli.audit(path, two.data)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"Loading .*m\.onnx failed"):
        robustcli.audit(path, two.data)
    monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    with pytest.raises(InputError, match="pip install onnx onnx2pytorch onnxruntime"):
        robustcli.audit(path, two.data)


def export(model, path, batch=1, **options):
    torch.export.save(torch.export.export(model, (torch.rand(batch, 1, 28, 28),), **options), path)


SAVERS = {
    "fixed.pt2": export,
    "three.pt2": lambda model, path: export(model, path, 3),
    "dynamic.pt2": lambda model, path: export(
        model, path, 2, dynamic_shapes=[{0: torch.export.Dim.AUTO}]
    ),
    "whole.pt": torch.save,
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_that_can_run_code_needs_trust_and_matches_its_source(tmp_path, name):
    SAVERS[name](demo.robust(), tmp_path / name)
    options = {"data": demo.DATA, "first": 20, "l2": 1, "effort": "quick", "device": "cpu"}
    with pytest.raises(InputError, match=r"can run code.*--trust"):
        robustcli.audit(tmp_path / name, **options)
    found, source = (
        robustcli.audit(tmp_path / name, trust=True, **options),
        robustcli.audit(demo.robust, **options),
    )
    assert (found.results, found.findings) == (source.results, source.findings)


def test_torchscript(two, tmp_path):
    torch.jit.script(two.model(nn.Dropout())).save(tmp_path / "m.pt")
    report = robustcli.audit(tmp_path / "m.pt", two.data, trust=True, **two.all_budgets())
    assert accuracies(report) == two.exact(report)


def test_an_export_in_train_mode_and_weights_given_as_a_model_are_refused(tmp_path):
    export(nn.Sequential(demo.robust(), nn.Dropout()), tmp_path / "m.pt2")
    with pytest.raises(InputError, match="exported in training mode"):
        robustcli.audit(tmp_path / "m.pt2", demo.DATA, trust=True)
    torch.save(demo.robust().state_dict(), tmp_path / "m.pt")
    with pytest.raises(InputError, match="give it as --weights"):
        robustcli.audit(tmp_path / "m.pt", demo.DATA, trust=True)


def photos():
    random = np.random.default_rng(0)
    sizes = [(70, 50), (48, 48), (40, 90), (64, 80), (55, 41), (33, 77)]
    return [Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize(s) for s in sizes]


def check_pipeline(tmp_path, spec, pipeline, folder_name=str, **options):
    """File each photo under the pipeline's answer. We must give the same scores for all."""
    with torch.no_grad():
        expected = torch.cat([pipeline(photo) for photo in photos()])
    for number, (photo, label) in enumerate(
        zip(photos(), expected.argmax(1).tolist(), strict=True)
    ):
        (folder := tmp_path / "photos" / folder_name(label)).mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number}.png")
    config = robustcli.Config(model=spec, data=tmp_path / "photos", device="cpu", **options)
    with open_subject(config) as subject:
        x, labels = subject.samples.read()
        order = [int(subject.samples.source.where(row)[-5]) for row in range(len(x))]
        found = subject.model.logits(x.flatten(1))
    assert labels.equal(expected[order].argmax(1))
    torch.testing.assert_close(
        found, expected[order], atol=1e-4 * float(expected.abs().max()), rtol=0
    )
    assert 0 <= x.min() < x.max() <= 1


def test_torchvision_with_its_published_weights(tmp_path, monkeypatch):
    weights = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    torch.manual_seed(0)
    model = torchvision.models.squeezenet1_1().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))  # The download is already in the cache.
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    wnids = timm.data.ImageNetInfo().label_names()
    check_pipeline(
        tmp_path,
        "torchvision:squeezenet1_1",
        lambda photo: model(weights.transforms()(photo)[None]),
        wnids.__getitem__,
    )
    with pytest.raises(InputError, match="comes with its own normalisation"):
        robustcli.audit("torchvision:squeezenet1_1", tmp_path / "photos", mean=0.5, std=0.5)
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        robustcli.audit("torchvision:restnet18", tmp_path / "photos")


def test_timm_with_weights_of_ones_own(tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=4).eval()
    torch.save({"state_dict": model.state_dict()}, tmp_path / "w.pt")
    steps = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    options = {"weights": tmp_path / "w.pt", "model_args": ["num_classes=4"]}
    check_pipeline(tmp_path, "timm:test_resnet", lambda photo: model(steps(photo)[None]), **options)


PROCESSORS = {
    "ViTImageProcessor": {"size": {"height": 32, "width": 32}},
    "ConvNextImageProcessor": {"size": {"shortest_edge": 32}},
    "MobileViTImageProcessor": {"size": {"shortest_edge": 36}, "crop_size": 32},
    "EfficientNetImageProcessor": {"size": {"height": 32, "width": 32}, "include_top": True},
}


@pytest.mark.parametrize("kind", PROCESSORS)
def test_hugging_face_follows_what_its_processor_really_does(tmp_path, kind):
    torch.manual_seed(0)
    names = dict(enumerate(["Tabby, tabby cat", "zebra", "Aardvark"]))
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], id2label=names)
    model = transformers.ResNetForImageClassification(config).eval()
    processor = getattr(transformers, kind)(**PROCESSORS[kind])
    for part in (model, processor):
        part.save_pretrained(tmp_path / "hub")
    check_pipeline(
        tmp_path,
        f"hf:{tmp_path / 'hub'}",
        lambda photo: model(**processor(photo, return_tensors="pt")).logits,
        ["tabby_cat", "Zebra", "aardvark"].__getitem__,
    )
    model.resnet.save_pretrained(tmp_path / "hub")
    with pytest.raises(InputError, match="no trained classifier: classifier"):
        robustcli.audit(f"hf:{tmp_path / 'hub'}", tmp_path / "photos")
