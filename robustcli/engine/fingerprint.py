"""Hash the content of everything that a result depends on. Names and dates play no part."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn

from robustcli.engine.attack import Attack
from robustcli.importing import source_files
from robustcli.models.loaded import Loaded
from robustcli.preflight.steadiness import pinned
from robustcli.preflight.subject import Subject
from robustcli.report.record import Hashes

_PROBED = 64


def digest(*values: object) -> str:
    """SHA-256 of some plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()


def _files(paths: Iterable[str | Path]) -> list[str]:
    found = []
    for path in paths:
        with Path(path).open("rb") as file:
            found.append(hashlib.file_digest(file, "sha256").hexdigest())
    return sorted(found)


def weights_hash(module: nn.Module) -> str:
    """Of every tensor that the module holds, in order."""
    loose = [v for part in module.modules() for v in vars(part).values() if isinstance(v, Tensor)]
    found = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers(), *loose):
        plain = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        found.update(repr(tuple(plain.shape)).encode())
        found.update(plain.cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return found.hexdigest()


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _code_hash(loaded: Loaded) -> str:
    """Of the files that made the module, and of each layer's kind and settings."""
    layers = [
        (
            type(part).__name__,
            {key: v for key, v in vars(part).items() if key[0] != "_" and _is_plain(v)}
            | {"training": None, "name_or_path": None},
        )
        for part in loaded.module.modules()
    ]
    return digest(_files(loaded.code), layers)


def _attack_hash(attack: Attack) -> str:
    named = {key: value for key, value in attack if key not in attack.located}
    files = [*source_files([type(attack)]), *attack.files()]
    return digest(type(attack).__name__, named, _files(files))


def data_hash(subject: Subject) -> str:
    """Of the audited rows: their numbers, their inputs as they are attacked, and their labels."""
    return digest(subject.scan.digests, hashlib.sha256(subject.samples.index.tobytes()).hexdigest())


def fingerprint(subject: Subject, attacks: Mapping[str, Attack]) -> Hashes:
    """The hashes of an audit. Options that only choose views or hardware are in none of them."""
    config, wiring = subject.config, subject.wiring
    weights, code = weights_hash(subject.loaded.module), _code_hash(subject.loaded)
    surrogate = subject.surrogate
    work = digest(
        version("robustcli"),
        [weights, code, data := data_hash(subject)],
        [str(wiring.statistics and vars(wiring.statistics)), wiring.output, subject.scan.bounds],
        surrogate and [weights_hash(surrogate.module), _code_hash(surrogate)],
        [(name, _attack_hash(attack)) for name, attack in attacks.items()],
        {norm: sorted(budgets) for norm, budgets in config.budgets.items()},
        sorted({cell for gate in config.gates for cell in gate.budgets} - config.cells),
        config.certifies,
        config.model_dump(include=config.SHAPE_THE_WORK),
    )
    return Hashes(weights=weights, code=code, data=data, work=work)


def probe_scores(subject: Subject) -> list[float]:
    """Some of the model's scores, on the same draws if it is random."""
    model = subject.model
    model = type(model)(pinned(model.forward), model.shape, model.device, model.batch_size)
    scores = model.logits(subject.probe).nan_to_num(0, 0, 0).flatten()
    return [float(score) for score in scores[:: -(-len(scores) // _PROBED)]]
