"""An audit from start to finish."""

from collections.abc import Callable
from contextlib import ExitStack

from robustcli.budgets import format_budget
from robustcli.config import Config
from robustcli.data.ranges import settle_bounds
from robustcli.data.samples import Samples, open_samples
from robustcli.engine.blocks import BlockRun, Plan
from robustcli.engine.ladder import choose_ladder
from robustcli.engine.outcome import Key, Outcome, join
from robustcli.engine.planning import choose_attacks, make_plan
from robustcli.errors import InputError
from robustcli.models.classifier import Classifier
from robustcli.models.devices import borrowed, choose_device
from robustcli.models.loading import load_model
from robustcli.models.preflight import prepare
from robustcli.report.folder import ResultFolder
from robustcli.report.record import Finding, Report
from robustcli.report.summary import summarise
from robustcli.threats import THREATS

# Told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]

_PREFLIGHT_SAMPLES = 16
_LADDER_SAMPLES = 40
_NO_SEARCH = Finding(
    id="no-search",
    severity="warning",
    message="Only the named attacks ran, so the worst case may overstate robustness. "
    "Add --attack search for a number to rely on.",
)


def run_audit(
    config: Config, model: object = None, data: object = None, progress: Progress | None = None
) -> Report:
    """Audit the model and data of `config`, or the objects given in their place."""
    model, data = config.model if model is None else model, config.data if data is None else data
    if model is None:
        raise InputError("No model was given. Add --model FILE.py:NAME.")
    if data is None:
        raise InputError("No data was given. Add --data FILE.npz.")
    attacks = choose_attacks(config)
    device = choose_device(config.device)
    with ExitStack() as stack:
        everything = stack.enter_context(open_samples(data))
        samples = everything.draw(config.n, config.seed) if config.n else everything
        samples = samples.take(slice(config.first))
        bounds = settle_bounds(samples, config.bounds)
        listed = config.budgets
        plan = make_plan(config, attacks, listed, bounds)
        module = load_model(model)
        stack.enter_context(borrowed(module, device))
        probe = samples.draw(_PREFLIGHT_SAMPLES, 0).inputs()
        classifier, findings = prepare(module, probe, device, config.batch_size)
        _check_classes(samples, config.target, classifier.classes)
        folder = None
        if config.out:
            folder = stack.enter_context(ResultFolder(config.out, config.save_examples))
        if not plan.columns:
            norms = [n for n in THREATS if any(n in attack.norms for attack in attacks.values())]
            threats = {norm: THREATS[norm](bounds) for norm in norms}
            few = samples.draw(_LADDER_SAMPLES, 0).blocks()[0]
            listed = choose_ladder(classifier, few, threats, config.seed)
            plan = make_plan(config, attacks, listed, bounds)
            findings.append(_ladder_finding(listed))
        if not any(attack.cumulative for attack in attacks.values()):
            findings.append(_NO_SEARCH)
        classifier.forward_passes = classifier.backward_passes = 0
        outcome = _attack_blocks(classifier, plan, samples, folder, progress or (lambda _: None))
        if classifier.undefined:
            findings.append(_nan_finding(classifier.undefined))
        report = summarise(config, plan, listed, outcome, classifier, findings)
        if folder:
            folder.finish(report, outcome)
    return report


def _check_classes(samples: Samples, target: int | None, classes: int) -> None:
    scored = f"the model scores {classes} classes, 0 to {classes - 1}"
    if (beyond := samples.labels >= classes).any():
        first = int(beyond.byte().argmax())
        raise InputError(
            f"Row {samples.index[first]} has label {int(samples.labels[first])}, but {scored}. "
            "Number the labels as the model does."
        )
    if target is not None and target >= classes:
        raise InputError(f"The target is {target}, but {scored}. Choose one of those.")


def _ladder_finding(ladder: dict[str, tuple[float, ...]]) -> Finding:
    flags = " ".join(f"--{n} {','.join(map(format_budget, eps))}" for n, eps in ladder.items())
    message = f"No budgets were given, so these were chosen to span the curve: {flags}"
    return Finding(id="budgets-chosen", severity="info", message=message)


def _nan_finding(count: int) -> Finding:
    message = (
        f"The model returned NaN for {count:,} perturbed inputs, which stalls the attacks. "
        "Give --bounds that keep inputs where it is defined."
    )
    return Finding(id="nan-scores", severity="error", message=message)


def _attack_blocks(
    model: Classifier, plan: Plan, samples: Samples, folder: ResultFolder | None, progress: Progress
) -> Outcome:
    blocks = samples.blocks()
    # Rough shares of the time, so that the estimate of what is left is of use in the first block.
    weights = {key: 4 if plan.attacks[key[1]].cumulative else 1 for key in plan.steps}
    total = sum(weights.values()) * len(blocks) * (1 if plan.target is None else 2)
    done = 0

    def advance(step: Key) -> None:
        nonlocal done
        done += weights[step]
        progress(done / total)

    progress(0.0)
    outcomes = []
    for block in blocks:
        outcome, examples = BlockRun(model, plan, block, advance).run()
        outcomes.append(outcome)
        if folder:
            folder.add(examples)
    return join(outcomes)
