"""Models by name from torchvision, timm and Hugging Face, with their own preprocessing."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from robustcli.data.pictures import pixels
from robustcli.errors import InputError, blamed, suggest
from robustcli.findings import Findings
from robustcli.importing import import_extra
from robustcli.models.loaded import Loaded
from robustcli.models.statistics import Statistics

Arguments = Mapping[str, Any]


def from_library(
    library: str,
    name: str,
    arguments: Arguments,
    pretrained: bool,
    encoder: bool,
    findings: Findings,
) -> Loaded:
    """The model, with its published weights if `pretrained`, and else ready for others."""
    load = {"torchvision": _torchvision, "timm": _timm, "hf": _hugging_face}[library]
    with blamed(f"Loading {library}:{name}", "Check the name, the arguments and the network."):
        loaded, exact_name = load(name, arguments, pretrained, encoder)
    findings.info(
        "preprocessing",
        f"Images are resized and cropped as for {library}:{exact_name}, before the attack. "
        "They are normalised inside the model.",
    )
    return loaded


def _torchvision(
    name: str, arguments: Arguments, pretrained: bool, encoder: bool
) -> tuple[Loaded, str]:
    from torchvision import models
    from torchvision.transforms import functional

    name, _, tag = name.lower().partition(".")
    if name not in (known := models.list_models(models)):
        raise InputError(f"torchvision has no classifier '{name}'. {suggest(name, known)}")
    versions = models.get_model_weights(name).__members__
    if (weights := versions.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{name} has no weights '{tag}'. Choose from: {', '.join(versions)}.")
    if pretrained:
        module = models.get_model(name, weights=weights, progress=False, **arguments)
    else:
        module = models.get_model(name, **arguments)
    if encoder:
        last = [key for key, part in module.named_modules() if isinstance(part, nn.Linear)][-1]
        module.get_submodule(last).forward = nn.Identity().forward
    steps = weights.transforms()

    def resize(image: Image.Image) -> NDArray[Any]:
        image = functional.resize(image, steps.resize_size, steps.interpolation)
        return pixels(functional.center_crop(image, steps.crop_size))

    statistics = Statistics(tuple(steps.mean), tuple(steps.std))
    loaded = Loaded(module, statistics, resize, weights.meta["categories"], (3, None, None))
    return loaded, f"{name}.{weights.name}"


def _timm(name: str, arguments: Arguments, pretrained: bool, encoder: bool) -> tuple[Loaded, str]:
    timm = import_extra("timm", "timm")
    module = timm.create_model(name, pretrained=pretrained, **arguments)
    published = module.pretrained_cfg
    if encoder:
        module.get_classifier().forward = nn.Identity().forward
    elif not module.num_classes or (pretrained and module.num_classes != published["num_classes"]):
        raise InputError(
            f"timm:{name} has no trained classifier for {module.num_classes} classes. "
            "Choose a model that has one, or give --weights."
        )
    settings = timm.data.resolve_data_config({}, model=module)
    steps = timm.data.create_transform(**settings).transforms
    geometry = steps[: next(n for n, s in enumerate(steps) if "Tensor" in type(s).__name__)]

    def resize(image: Image.Image) -> NDArray[Any]:
        for step in geometry:
            image = step(image)
        return pixels(image)

    names = published.get("label_names")
    if not names and (subset := timm.data.infer_imagenet_subset(module)):
        names = timm.data.ImageNetInfo(subset).label_descriptions(detailed=False)
    statistics = Statistics(tuple(settings["mean"]), tuple(settings["std"]))
    shape = (settings["input_size"][0], None, None)
    exact_name = f"{published['architecture']}.{published.get('tag', '')}".rstrip(".")
    return Loaded(module, statistics, resize, names, shape), exact_name


class _Transformer(nn.Module):
    """A transformers model under the same parameter names, called like any other."""

    def __init__(self, module: nn.Module, output: str) -> None:
        super().__init__()
        self.module, self._output = module, output

    def forward(self, x: Tensor) -> Any:
        outputs = self.module(pixel_values=x)
        return outputs[self._output] if self._output in outputs else outputs.last_hidden_state[:, 0]


def _hugging_face(
    name: str, arguments: Arguments, pretrained: bool, encoder: bool
) -> tuple[Loaded, str]:
    transformers = import_extra("transformers", "hf")
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        kind = transformers.AutoModel if encoder else transformers.AutoModelForImageClassification
        options = {"trust_remote_code": False} | dict(arguments)
        module, outcome = kind.from_pretrained(
            name, dtype="float32", output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
        shared = {key: options[key] for key in ("trust_remote_code", "revision") if key in options}
        processor = transformers.AutoImageProcessor.from_pretrained(name, **shared)
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    untrained = sorted({*outcome["missing_keys"], *(k[0] for k in outcome["mismatched_keys"])})
    # A checkpoint that was trained with a classifier has no pooler, and its first token serves.
    pooled = not any(key.startswith("pooler.") for key in untrained)
    untrained = [key for key in untrained if not (encoder and key.startswith("pooler."))]
    output = "logits" if not encoder else "pooler_output" if pooled else ""
    if pretrained and untrained:
        raise InputError(
            f"hf:{name} has no trained classifier: {', '.join(untrained[:4])} would be random. "
            "Choose a model for image classification, or give --weights or a --reference set."
        )

    def process(image: Image.Image, **switches: bool) -> NDArray[Any]:
        return np.asarray(processor(image, return_tensors="pt", **switches)["pixel_values"][0])

    def resize(image: Image.Image) -> NDArray[Any]:
        off = [key for key in _SCALINGS if hasattr(processor, key)]
        values = process(image, **dict.fromkeys(off, False))
        return values if values.dtype == np.uint8 else (values / 255).clip(0, 1).astype("f4")

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8))
    statistics = _fitted(resize(noise), process(noise), name)
    names = [module.config.id2label[number] for number in range(module.config.num_labels)]
    named = not all(re.fullmatch(r"LABEL_\d+", label) for label in names)
    return Loaded(
        _Transformer(module, output), statistics, resize, names if named else None, (3, None, None)
    ), name


_SCALINGS = ("do_rescale", "do_normalize", "rescale_offset", "include_top")


def _fitted(raw: NDArray[Any], processed: NDArray[Any], name: str) -> Statistics:
    """The normalisation that a processor really applies. Some ignore or repeat their stated one."""
    raw = (raw / 255 if raw.dtype == np.uint8 else raw).reshape(len(raw), -1).astype(float)
    processed = processed.reshape(len(raw), -1).astype(float)
    std = raw.std(1) / processed.std(1)
    mean = raw.mean(1) - std * processed.mean(1)
    if np.abs(processed * std[:, None] + mean[:, None] - raw).max() > 0.01:
        raise InputError(
            f"The processor of hf:{name} does more than resize and normalise. "
            "Wrap the model and those steps in a module, and name it as FILE.py:NAME."
        )
    return Statistics(tuple(mean.round(6).tolist()), tuple(std.round(6).tolist()))
