"""Learn how a model behaves on a few real samples, and choose how to run it.

Every choice follows from the hardware and the model's answers. None follows from a stopwatch,
which would make a gate flaky.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from robustcli.errors import InputError, RunError, describe
from robustcli.models.classifier import LEAST_LEAD, Classifier
from robustcli.models.devices import has_fast_bfloat16
from robustcli.models.gradient_check import check_gradient
from robustcli.models.kernels import Kernels
from robustcli.models.outputs import are_probabilities, before_softmax, class_scores
from robustcli.report.record import Finding

# Bytes of activations in one model call: the last-level cache on a CPU, else a share of memory.
_BATCH_BYTES = {"cpu": 64 << 20, "cuda": 8 << 30, "mps": 1 << 30}
_BATCH_ROWS = {"cpu": 256, "cuda": 8192, "mps": 1024}
# Below this many bytes a sample, a GPU waits for Python, and swapping kernels only adds to that.
_LAUNCH_BOUND_BYTES = 2 << 20


def prepare(
    module: nn.Module, probe: Tensor, device: torch.device, batch_size: int | None
) -> tuple[Classifier, list[Finding]]:
    """The classifier and what was found, from shaped `probe` inputs."""
    doubles = any(p.dtype == torch.float64 for p in module.parameters())
    dtype = torch.float64 if doubles else torch.float32

    def forward(x: Tensor) -> Tensor:
        return class_scores(module(x.to(dtype)), len(x))

    points = probe.flatten(1).to(device)
    model = Classifier(forward, tuple(probe.shape[1:]), device, min(batch_size or 16, 16))
    scores = _first_answer(model, points)
    model.classes = scores.shape[1]
    findings = []
    if are_probabilities(scores):
        model.forward = before_softmax(forward)
        message = "The model returns probabilities, so the attacks work on their logits."
        findings.append(Finding(id="probabilities", severity="info", message=message))
    model.rounding = _rounding(model, points)
    logits, gradient, footprint = _first_gradient(model, points)
    fitting = min(_BATCH_BYTES[device.type] // footprint, _BATCH_ROWS[device.type])
    model.batch_size = batch_size or 1 << (max(fitting, 4).bit_length() - 1)
    if not doubles and (device.type == "cpu" or footprint > _LAUNCH_BOUND_BYTES):
        _tune(model, points, logits, gradient)
    _soften(model, points)
    return model, findings + check_gradient(model, points)


def _first_answer(model: Classifier, points: Tensor) -> Tensor:
    try:
        scores = model.logits(points)
    except (InputError, RunError):
        raise
    except Exception as error:
        if "device" in str(error) and model.device.type != "cpu":
            raise InputError(
                f"The model does not run on {model.device} ({describe(error)}). "
                "Hold its tensors with register_buffer, or use --device cpu."
            ) from error
        raise InputError(
            f"The model does not accept samples of shape {model.shape} ({describe(error)}). "
            "Store x in the shape that it expects; images are usually (N, channels, height, width)."
        ) from error
    if not scores.amax(1).isfinite().all():
        raise InputError(
            "The model returns NaN or infinite scores for clean samples. "
            "Check its weights and the range of the data."
        )
    return scores


def _rounding(model: Classifier, points: Tensor) -> float:
    """A generous bound on how far the batch size moves a difference of two logits."""
    logits = model.logits(points)
    lead, classes = logits.topk(2)
    scale = float(lead.nan_to_num(0, 0, 0).abs().amax(1).median())
    single = replace(model, batch_size=1).logits(points[:8])
    moved = float((single.gather(1, classes[:8]) - lead[:8]).nan_to_num(0, 0, 0).abs().max())
    if moved > 1e-3 * float(lead.nan_to_num(0, 0, 0).abs().max()):
        raise InputError(
            "The model gives different scores for the same input: it is random in eval mode, or "
            "mixes the samples of a batch. No single pass can judge it. Make it deterministic."
        )
    return max(8 * moved, scale * LEAST_LEAD)


def _lead(logits: Tensor, part: slice) -> Tensor:
    return logits.amax(1)


def _first_gradient(model: Classifier, points: Tensor) -> tuple[Tensor, Tensor, int]:
    """Logits, the gradient of the largest, and the bytes that one sample's backward pass holds."""
    held = 0

    def weigh(tensor: Tensor) -> Tensor:
        nonlocal held
        held += tensor.nbytes * tensor.requires_grad
        return tensor

    try:
        with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
            logits, _, gradient = model.gradient(points, _lead, None)
    except RunError:
        raise
    except Exception as error:
        raise InputError(
            f"The model cannot be differentiated with respect to its input ({describe(error)}). "
            "Write its forward pass in torch operations that support autograd."
        ) from error
    return logits, gradient, held // len(points) + points[0].nbytes


def _tune(model: Classifier, points: Tensor, logits: Tensor, gradient: Tensor) -> None:
    """Take each tuned path that reproduces the model's own margins and gradients."""
    lead, classes = logits.topk(2)
    margin = lead[:, 0] - lead[:, 1]

    def agrees(kernels: Kernels, most_drift: float, most_turn: float) -> bool:
        try:
            tuned, _, slope = model.gradient(points, _lead, kernels)
        except Exception:  # Whatever the model does that these kernels cannot, it runs as it is.
            return False
        pair = tuned.gather(1, classes)
        drift = (pair[:, 0] - pair[:, 1] - margin).abs().mean() / margin.mean()
        turn = (slope - gradient).norm(dim=1) / gradient.norm(dim=1).clamp_min(1e-30)
        return bool(drift < most_drift and turn.median() < most_turn)

    if agrees(fine := Kernels(torch.float32, logits.shape[1]), 0.001, 0.02):
        model.fine = model.coarse = fine
    # Rounding flips many ReLUs in a deep net, but so does any step, so a wide turn does no harm.
    coarse = Kernels(torch.bfloat16, logits.shape[1])
    if has_fast_bfloat16(model.device) and agrees(coarse, 0.03, 0.45):
        model.coarse = coarse


def _soften(model: Classifier, points: Tensor) -> None:
    """Measure what soft slopes are scaled by, once, on clean samples."""
    model.deviations = []
    try:
        model.gradient(points, _lead, model.fine, points.new_ones(len(points)))
    except Exception:  # Noise still smooths a model that soft slopes do not fit.
        model.deviations = None
