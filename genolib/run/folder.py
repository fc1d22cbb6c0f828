"""The run folder: which run it holds, who is using it, and which files in it are genolib's.

run.json is the record of all three. metrics.json is written last, and marks success.
"""

import dataclasses
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import yaml
from filelock import BaseFileLock, FileLock, Timeout

from genolib.errors import InputError
from genolib.io import paths
from genolib.io.paths import shown
from genolib.run import progress, provenance, report
from genolib.run.settings import Settings

FORMAT = 1
S = TypeVar("S", bound=Settings)
_ALWAYS = ("params.yaml", "provenance.json", "results.json", "metrics.json")
_held: dict[Path, BaseFileLock] = {}


class Input(NamedTuple):
    path: Path
    checksum: str
    name: str = ""  # what params.yaml calls it, if not its path: a hub name, or bundled data


def files_named(named: paths.Paths) -> list[Input]:
    return [Input(path, paths.checksum(path)) for path in paths.expand(named or [])]


def bundled(files: Iterable[Path]) -> list[Input]:
    return [Input(path, paths.checksum(path), f"bundled {path.name}") for path in files]


def runs_root() -> Path:
    return paths.resolve(os.environ.get("GENOLIB_RUNS") or "runs")


@contextmanager
def work_lock(folder: Path, wait: float = 120) -> Iterator[None]:
    """Held by whoever trains: workers outlive a killed notebook for as long as their last checkpoint takes."""
    with _acquire(folder / ".work.lock", wait):
        yield


def _acquire(file: Path, wait: float) -> Any:
    try:
        return FileLock(file, thread_local=False).acquire(timeout=wait)
    except Timeout:
        raise InputError(
            f"{shown(file.parent)}: is in use by another run. Wait for it, stop it, or choose another out_dir."
        ) from None


class Run(Generic[S]):
    """An open run folder. `outputs` are the names in it that the workflow may write."""

    def __init__(self, name: str, settings: S, inputs: Mapping[str, Sequence[Input]], outputs: Sequence[str]) -> None:
        self.settings, self.inputs, self.notes = settings, dict(inputs), list[str]()
        self.identity = settings.that_affect_result() | {
            key: [item.checksum for item in items] for key, items in inputs.items()
        }
        self._source = provenance.source_checksum()
        default = runs_root() / f"{name}-{paths.fingerprint([self.identity, self._source])[:10]}"
        self.path = paths.resolve(settings.out_dir) if settings.out_dir else default
        self._record: dict[str, Any] = {"format": FORMAT, "workflow": name, "identity": self.identity, "outputs": {}}
        self._banner: Any = None
        self._lock()
        try:
            self._claim([*_ALWAYS, *outputs])
        except BaseException:
            self.close()
            raise
        before = dict(word.partition("=")[::2] for word in settings.inputs_were.split())
        if changed := [key for key, digest in self._digests().items() if before.get(key, digest) != digest]:
            self.notes.append(f"Warning: {' and '.join(changed)} changed since the run that this one repeats.")
            progress.to_terminal(self.notes[-1])

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __repr__(self) -> str:
        return " ".join([f"Run folder: {shown(self.path)}.", *self.notes])

    def _ipython_display_(self) -> None:
        from IPython.display import display

        # finish() puts the result here, so that the report opens with it.
        self._banner = display(report.headline("This run has not finished."), display_id=True)
        display(*map(report.Text, self.notes))

    @contextmanager
    def writing(self, name: str, key: object = None) -> Iterator[Path]:
        """Build an output atomically. With a `key`, other runs that need the same thing can reuse it."""
        with paths.atomic(self / name) as scratch:
            yield scratch
            files = [file.relative_to(scratch).as_posix() for file in paths.files_in(scratch)]
            self._record["outputs"][name] = {"files": files, "key": key and paths.fingerprint([key, self._source])}
            self._save()

    def reuse(self, name: str, key: object) -> Path | None:
        """Take an output from a neighbouring run that made it under the same key, and return that run."""
        wanted = paths.fingerprint([key, self._source])
        for file in sorted({*self.path.parent.glob("*/run.json"), *runs_root().glob("*/run.json")}):
            with suppress(InputError, OSError, KeyError, TypeError):
                made = paths.read_json(file, FORMAT)["outputs"][name]
                if made["key"] == wanted:
                    with self.writing(name, key) as scratch:
                        for part in made["files"]:
                            link(file.parent / name / part, scratch / part)
                    return file.parent
        return None

    def adopt(self, name: str, folder: Path) -> None:
        """Make a folder from elsewhere one of this run's outputs."""
        if not (self / name).exists():
            with self.writing(name) as scratch:
                for file in paths.files_in(folder):
                    link(file, scratch / file.relative_to(folder))

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """The result of `work`, kept in results.json so that another start of this run does not repeat it."""
        file = self / "results.json"
        results = paths.read_json(file, FORMAT) if file.exists() else {"format": FORMAT}
        if name not in results:
            results[name] = work()
            paths.write_json(file, results)
        return results[name]

    def note_provenance(self, **facts: object) -> None:
        paths.write_json(self / "provenance.json", paths.read_json(self / "provenance.json") | facts)

    def finish(self, metrics: Mapping[str, Any], result: str) -> report.Section:
        """Mark the run as a success, and describe what it wrote and how to repeat it."""
        paths.write_json(self / "metrics.json", dict(metrics))
        self.close()
        if self._banner:
            self._banner.update(report.headline(result))
        progress.to_terminal(f"{result} Files: {shown(self.path)}")
        made = [self / name for name in sorted(self._record["outputs"]) if (self / name).exists()]
        sizes = [(p.name + "/" * p.is_dir(), sum(f.stat().st_size for f in paths.files_in(p))) for p in made]
        facts = paths.read_json(self / "provenance.json")
        versions = ", ".join(
            f"{n} {v}" for n, v in facts["packages"].items() if n in ("genolib", "torch", "transformers")
        )
        usual = type(self.settings)().that_affect_result()
        given = [
            (key, str(x))
            for key, x in self.settings.that_affect_result().items()
            if x != usual[key] and key not in self.inputs
        ]
        given += [
            (key, f"{name} (checksum {x[:12]})") for key, files in facts["inputs"].items() for name, x in files.items()
        ]
        return report.Section(
            report.Table([f"In {shown(self.path)}", "Bytes"], sizes),
            f"To repeat this run, give its params.yaml to papermill with -f. It used {versions}, seed "
            f"{facts['seed']} and {facts['threads']} threads on {facts['device']}; provenance.json has the rest.",
            report.long_table(["Inputs, and what differs from the full default run", "Value"], given)
            if given
            else None,
        )

    def close(self) -> None:
        """Let other runs use the folder."""
        if lock := _held.pop(self.path, None):
            lock.release()

    def _lock(self) -> None:
        # In JupyterLab, running the cell again starts a new Run in the same process.
        self.close()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A killed papermill's kernel takes a second or two to notice and go.
            _held[self.path] = _acquire(self / ".lock", wait=4).lock
        except OSError as error:
            raise InputError(
                f"{shown(self.path)}: cannot be written ({error.strerror}). Choose another out_dir."
            ) from None

    def _claim(self, outputs: Sequence[str]) -> None:
        old = paths.read_json(self / "run.json", FORMAT) if (self / "run.json").exists() else {"outputs": {}}
        changed = self._changes(old) if "identity" in old else []
        if changed and not self.settings.overwrite:
            raise InputError(
                f"{shown(self.path)}: holds a different run ({'; '.join(changed[:3])}). "
                "Choose another out_dir, or set overwrite: true."
            )
        for name in outputs:
            if name not in old["outputs"] and os.path.lexists(self / name):
                raise InputError(
                    f"{shown(self / name)}: genolib did not write this. Move it, or choose another out_dir."
                )
        if changed:
            self._clear(old["outputs"])
        elif "identity" in old:
            self._record["outputs"] = old["outputs"]
            finished = (self / "metrics.json").exists()
            self.notes.append(
                f"This run {'had finished, so it is reused' if finished else 'goes on where it stopped'}."
            )
            if old["source"] != self._source:
                self.notes.append("It was started by another version of genolib.")
        self._record["source"] = self._source if changed else old.get("source", self._source)
        self._record["outputs"] = {name: {} for name in outputs} | self._record["outputs"]
        self._save()
        if not (self / "metrics.json").exists():
            self._describe()

    def _changes(self, old: Mapping[str, Any]) -> list[str]:
        if old["workflow"] != self._record["workflow"]:
            return [f"it is a run of {old['workflow']}"]
        # A setting that came with a later version had its default in the earlier run.
        defaults: dict[str, Any] = type(self.settings)().that_affect_result() | {key: [] for key in self.inputs}
        before = defaults | old["identity"]
        return [
            f"the contents of {key} differ" if key in self.inputs else f"{key} was {before[key]}, not {value}"
            for key, value in self.identity.items()
            if before[key] != value
        ]

    def _clear(self, outputs: Mapping[str, Any]) -> None:
        """Delete an earlier run, unless that would take an input or a file of the user's with it."""
        for name, made in outputs.items():
            target = self / name
            for item in (item for items in self.inputs.values() for item in items):
                if item.path.resolve().is_relative_to(target.resolve()):
                    raise InputError(
                        f"{shown(item.path)}: is an input that overwrite would delete. Use another out_dir."
                    )
            for file in paths.files_in(target) if "files" in made and target.is_dir() else ():
                if file.relative_to(target).as_posix() not in made["files"]:
                    raise InputError(f"{shown(file)}: genolib did not write this. Move it, or choose another out_dir.")
        with work_lock(self.path):
            for name in ["metrics.json", *outputs]:
                if Path(name).name == name != "..":
                    paths.remove(self / name)

    def _digests(self) -> dict[str, str]:
        return {key: paths.fingerprint(self.identity[key])[:12] for key, items in self.inputs.items() if items}

    def _describe(self) -> None:
        values = dataclasses.asdict(self.settings)
        values["inputs_were"] = " ".join(f"{key}={digest}" for key, digest in self._digests().items())
        listed = {}
        for key, items in self.inputs.items():
            names = [item.name or shown(item.path) for item in items]
            listed[key] = dict(zip(names, (item.checksum for item in items), strict=True))
            if values.get(key):
                values[key] = names[0] if len(names) == 1 else names
        paths.write_text(self / "params.yaml", yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
        facts = {"format": FORMAT, "seed": self.settings.seed, "inputs": listed} | provenance.describe()
        if (self / "provenance.json").exists():
            facts = paths.read_json(self / "provenance.json", FORMAT)
            facts["resumed"] = [*facts.get("resumed", []), provenance.describe()]
        paths.write_json(self / "provenance.json", facts)

    def _save(self) -> None:
        paths.write_json(self / "run.json", self._record)


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Small files are copied: people edit a config.json in place, which would change both runs.
    if source.stat().st_size > 1 << 20:
        with suppress(OSError):  # another file system
            os.link(source.resolve(), target)
    if not target.exists():
        shutil.copyfile(source, target)
