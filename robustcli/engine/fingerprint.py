"""Hash the content of everything that a result depends on. Names and dates play no part."""

import hashlib
from collections.abc import Mapping

import torch

from robustcli.engine.attack import Attack
from robustcli.engine.blocks import Plan
from robustcli.engine.distances import distance_files
from robustcli.importing import own_version, source_files
from robustcli.models.hashing import digest, file_hashes
from robustcli.preflight.steadiness import pinned
from robustcli.preflight.subject import Subject
from robustcli.report.record import Hashes


def _attack_hash(attack: Attack) -> str:
    named = {key: value for key, value in attack if key not in attack.located}
    files = [*source_files([type(attack)]), *attack.files()]
    return digest(type(attack).__name__, named, file_hashes(files))


def data_hash(subject: Subject) -> str:
    """Of the audited rows: their numbers, their inputs as they are attacked, and their labels."""
    return digest(subject.scan.digests, hashlib.sha256(subject.samples.index.tobytes()).hexdigest())


def fingerprint(subject: Subject, plan: Plan, listed: Mapping[str, tuple[float, ...]]) -> Hashes:
    """The hashes of an audit. Options that only choose views or hardware are in none of them."""
    config, wiring = subject.config, subject.wiring
    weights, code = subject.loaded.hashes
    surrogate = subject.surrogate
    fitted = [value for column in plan.columns.values() for value in column.threat.fitted()]
    threat = digest(subject.scan.bounds.features, config.l0_pixels, bool(config.drift), fitted)
    work = digest(
        own_version(),
        [weights, code, data := data_hash(subject), threat],
        [str(wiring.statistics and vars(wiring.statistics)), wiring.output, subject.scan.bounds],
        surrogate and surrogate.hashes,
        [(name, _attack_hash(attack)) for name, attack in plan.attacks.items()],
        {norm: sorted(budgets) for norm, budgets in listed.items()},
        sorted({cell for gate in config.gates for cell in gate.budgets} - config.cells),
        config.certifies,
        [wiring.head and wiring.head.digest, file_hashes(distance_files(config))],
        config.model_dump(include=config.SHAPE_THE_WORK),
    )
    return Hashes(weights=weights, code=code, data=data, threat=threat, work=work)


def probe_scores(subject: Subject) -> list[float]:
    """A few mixtures of all the model's scores, on the same draws if it is random."""
    model = subject.model
    model = type(model)(pinned(model.forward), model.shape, model.device, model.batch_size)
    scores = model.logits(subject.probe).nan_to_num(0, 0, 0).cpu()
    mixes = torch.randn(scores.shape[1], 4, generator=torch.Generator().manual_seed(0))
    return [float(score) for score in (scores @ mixes).flatten()]
