"""Write a sweep's folder, and join the folders of its shards."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from robustcli.errors import InputError
from robustcli.store.files import locked, write_text, writing
from robustcli.store.merging import check_shards
from robustcli.store.results import WORK, read_report
from robustcli.sweep import views
from robustcli.sweep.record import SWEEP, SweepRecord, read_record

RUNS = "runs"
_PAGE = "sweep.html"
_FILES = ("results.csv", "summary.md", "junit.xml", _PAGE, SWEEP)


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Hold `out` for one sweep, unless that would overwrite something else."""
    mark = out / WORK / "sweep"
    if not mark.exists() and (taken := [name for name in _FILES if (out / name).exists()]):
        raise InputError(
            f"{out / taken[0]} is not part of a robustcli sweep, and would be overwritten. "
            "Choose another --out folder."
        )
    with locked(out / WORK):
        write_text(mark, "")
        yield


def publish(record: SweepRecord, out: Path) -> None:
    """Write every view. Plots are slow, so the page is left alone if its figures are the same."""
    table, text = views.tidy_csv(record), record.model_dump_json(indent=2) + "\n"
    same = all(
        (out / name).is_file() and (out / name).read_bytes() == content.encode(errors="replace")
        for name, content in (("results.csv", table), (SWEEP, text))
    )
    if not same:
        (out / SWEEP).unlink(missing_ok=True)
    if not same or not (out / _PAGE).is_file():
        write_text(out / _PAGE, views.page(record, RUNS))
    write_text(out / "results.csv", table)
    write_text(out / "summary.md", views.markdown(record))
    write_text(out / "junit.xml", views.junit(record))
    write_text(out / SWEEP, text)


def merge_sweep(folders: Sequence[Path], out: Path) -> SweepRecord:
    """Copy each shard's runs to `out`, and write the tables of the whole."""
    records = [(read_record(folder), folder) for folder in folders]
    first, shards = records[0][0], []
    for record, folder in records:
        if record.shard is None:
            raise InputError(f"{folder} is not a shard. Give the folders of runs with --shard.")
        if record.plan != first.plan:
            raise InputError(f"{folders[0]} and {folder} are of different sweeps. Merge one.")
        shards.append((record.shard, folder))
    check_shards(shards)
    runs = list(first.runs)
    with claim(out):
        for record, folder in records:
            for place, run in enumerate(record.runs):
                if run.exit_code is None:
                    continue
                source, runs[place] = folder / RUNS / run.folder, run
                if run.error is None:
                    runs[place] = run.model_copy(update={"report": read_report(source)})
                    with writing(out):
                        shutil.rmtree(out / RUNS / run.folder, ignore_errors=True)
                        shutil.copytree(source, out / RUNS / run.folder)
        merged = SweepRecord(plan=first.plan, runs=runs)
        publish(merged, out)
    return merged
