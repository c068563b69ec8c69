"""The story of an export: pick the model, write it in a format, and say what was done."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from automl.data.outputs import check_output
from automl.data.read import read_table
from automl.errors import SettingsError, StorageError, require_extra
from automl.model.base import Model
from automl.model.file import load_model
from automl.phrases import listing
from automl.settings.exporting import ExportOptions
from automl.settings.reading import ReadOptions

if TYPE_CHECKING:
    from automl.picking import Picker

_EXTRAS = {"onnx": ("onnx", "onnxruntime"), "mlflow": ("mlflow",)}


def export_model(
    source: Any, out: Path | str | None = None, *, trust: bool = False, **options: Any
) -> list[str]:
    """Write a run's model, or a model file, and return lines that say what was written.

    The options are those of `automl export --help`, with underscores.
    """
    job = _Export(Path(source), ExportOptions.of(options | {"out": out}), trust)
    return job.run()


@dataclass
class _Export:
    source: Path
    options: ExportOptions
    trust: bool

    @cached_property
    def picker(self) -> "Picker":
        from automl.picking import Picker

        return Picker(self.source, self.trust, self.options.workers)

    def run(self) -> list[str]:
        options, out, form = self.options, self.options.out, self.options.chosen_format
        if form in _EXTRAS:
            require_extra(form, f"--format {form}", *_EXTRAS[form])
        if form == "mlflow" and out and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise StorageError(f"{out} already exists. Give --out a new or empty folder.")
        check_output(out, self.source, options.data, kind="folder" if form == "mlflow" else "model")
        model, notes = self._model()
        card = model.card
        if out is not None:
            write = {"automl": self._automl, "onnx": self._onnx, "mlflow": self._mlflow}[form]
            notes += write(model, out)
            size = sum(file.stat().st_size for file in [out, *out.rglob("*")] if file.is_file())
            wrote = (
                f"Wrote {card.name}, {card.metric} {card.score:.5g}: {out} ({size / 1e6:.2f} MB)"
            )
            notes.insert(0, wrote)
        if options.tracking_uri:
            from automl.export.tracking import log_run

            notes.append(log_run(self.picker.run, model, options.tracking_uri, options.experiment))
        return [*notes, note] if (note := model.privacy_note()) else notes

    def _model(self) -> tuple[Model, list[str]]:
        options = self.options
        if not self.source.is_dir():
            model = load_model(self.source, self.trust)
            if options.model or options.refit or options.tracking_uri:
                raise SettingsError(
                    "--model, --refit and --tracking-uri need the run folder, not its model file."
                )
            return model, []
        started = time.monotonic()
        model = self.picker.model(options.model, options.refit)
        notes = list(self.picker.folder.damaged.values())
        if not self.picker.finished:
            notes.append("The sweep has not finished, so this is from its trials so far.")
        if options.refit:
            notes.append(
                f"Fitting each member once on all rows took {time.monotonic() - started:.1f} s. "
                "The score is still that of the fold models."
            )
        return model, notes

    def _automl(self, model: Model, out: Path) -> list[str]:
        model.save(out)
        return []

    def _mlflow(self, model: Model, out: Path) -> list[str]:
        from automl.export.pyfunc import write_pyfunc

        write_pyfunc(model, out)
        return []

    def _onnx(self, model: Model, out: Path) -> list[str]:
        from automl.export.onnx.model import check_convertible, unconvertible_members, write_onnx

        tabular = check_convertible(model)
        if names := unconvertible_members(model.vote):
            raise SettingsError(f"ONNX cannot express {listing(names)}.\n{self._offer(model)}")
        rows = None
        reading: ReadOptions = self.options
        if self.options.data is not None:
            rows = read_table(self.options.data, reading)
        elif self.source.is_dir():
            rows, reading = self.picker.table, self.picker.reading
        notes = [write_onnx(tabular, out, rows, reading)]
        if rows is None:
            notes.append("To check it on real rows too, pass --data FILE.")
        return notes

    def _offer(self, model: Model) -> str:
        if not self.source.is_dir():
            return "Export from the run folder to be offered an ensemble without them."
        if (choice := self.picker.convertible()) is None:
            return "No other trial converts either: sweep more families, or use --format mlflow."
        return (
            f"The best ensemble that converts has {model.card.metric} {choice.entry.score:.5g}, "
            f"against {model.card.score:.5g}. To export it, pass --model {choice.entry.model}."
        )
