"""All that the app holds, and what its page can do to that. Every tab shows the same."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import circumflex
from circumflex.app.job import MODEL_FILE, REPORT_FILE, Rule, TemporaryFile, Upload
from circumflex.app.model import Model
from circumflex.app.predictions import Predictions
from circumflex.app.tables import Table, first_rows, open_upload
from circumflex.app.training import Run
from circumflex.app.wording import remark
from circumflex.core.errors import CircumflexError, CircumflexWarning, match_name
from circumflex.core.layout import figures
from circumflex.core.notes import cause_of
from circumflex.metrics.metric import named_metric
from circumflex.report.overview import meaning
from circumflex.tables.reading import UnreadableFile
from circumflex.workflows.proposal import Question

Json = dict[str, Any]

_FILES_KEPT = 16
_USUAL_BUDGET = {"time_limit": 30}


@dataclass(frozen=True)
class Unread:
    """A file that was refused. It waits for an answer, and what was there before stays."""

    upload: Upload
    refusal: str
    sheets: Sequence[str]

    @property
    def view(self) -> Json:
        about = {"options": self.upload.options, "sheets": list(self.sheets)}
        return about | {"refusal": remark(self.refusal)}


class Workspace:
    """Its methods that compute are called one at a time, through `later`.

    `state` and `stop` are quick, and may be called meanwhile.
    """

    def __init__(self, folder: Path, later: Callable[[Callable[[], Any]], Any]) -> None:
        self.folder, self.later = folder, later
        self.table: Table | None = None
        self.question: Question | None = None
        self.budget: Json = _USUAL_BUDGET
        self.run: Run | None = None
        self.model: Model | None = None
        self.new: Upload | None = None
        self.unread: dict[str, Unread] = {}
        self.files: OrderedDict[str, TemporaryFile] = OrderedDict()
        self._question_view: Json | None = None
        self._predictions: tuple[Predictions, Json] | None = None
        self._report: tuple[Model, TemporaryFile] | None = None

    def state(self) -> Json:
        table, model, new = self.table, self.model, self.new
        return {
            "table": table and table.id,
            "question": self._question_view,
            "budget": self.budget,
            "run": self.run and _run_view(self.run),
            "model": model and model.id,
            "decision": model and model.decision,
            "new": new and new.file and {"id": new.file.path.name, "options": new.options},
            "unread": {slot: each.view for slot, each in list(self.unread.items())},
        }

    def close(self) -> None:
        if self.run is not None:
            self.run.end("stopped")

    # Files come in.

    def take(self, slot: str, upload: Upload) -> None:
        """Read a file as the "table", as the "new" rows, or as a saved "model"."""
        readers = {"table": self._take_table, "new": self._take_new, "model": self._take_model}
        read = readers[match_name("kind of file", slot, readers)]
        try:
            read(upload)
        except CircumflexError as error:
            sheets = error.sheets if isinstance(error, UnreadableFile) else ()
            self.unread[slot] = Unread(upload, error.marked, sheets)
        else:
            self.unread.pop(slot, None)

    def take_bundled(self, name: str) -> None:
        self.take("table", Upload(name))
        if "table" not in self.unread and self.table is not None:
            # That of a time to an event is Surv(time, event).
            outcome = circumflex.list_datasets().loc[name, "outcome"]
            self._ask(self.table.propose(outcome.rstrip(")").split(", ")[-1]))

    def read_again(self, slot: str, options: Json) -> None:
        taken = {"table": self.table.upload if self.table else None, "new": self.new}
        upload = self.unread[slot].upload if slot in self.unread else taken.get(slot)
        if upload is not None:
            self.take(slot, replace(upload, options=options))

    def dismiss(self, slot: str) -> None:
        if self.unread.pop(slot, None) is None and slot == "new":
            self.new = None

    def _take_table(self, upload: Upload) -> None:
        """The choices stay if its columns are as before. Otherwise only what to predict does."""
        before, table = self.table, Table(upload, open_upload(upload))
        _ = table.view
        self.table = table
        if self.run is not None and self.run.refusal:
            self.run = None
        question = self.question
        self._ask(None)
        if question is not None and before is not None and question.target in table.read.frame:
            with suppress(CircumflexError):
                self._ask(question if table.is_like(before) else table.propose(question.target))

    def _take_model(self, upload: Upload) -> None:
        assert upload.file is not None
        try:
            self._use(Model(circumflex.load(upload.file.path), upload.name))
        except CircumflexError as error:
            raise CircumflexError(
                error.marked.replace(str(upload.file.path), upload.name)
            ) from None
        if self.run is not None and not self.run.is_active:
            self.run = None

    def _take_new(self, upload: Upload) -> None:
        self._predict(upload)
        self.new = upload

    # The question is put, and the model trained.

    def columns(self) -> list[Json]:
        return self._table().columns()

    def propose(self, target: str, kind: Any = None) -> None:
        """What the user left out stays out."""
        question, before = self._table().propose(target, kind), self.question
        own = [name for name in before.left_out if name not in before.reasons] if before else []
        reasons = {name: why for name, why in question.reasons.items() if name not in own}
        left_out = tuple(dict.fromkeys([*question.left_out, *own]))
        self._ask(replace(question, left_out=left_out, reasons=reasons))

    def change(self, **changes: Any) -> None:
        if self.question is None:
            raise CircumflexError("Choose what to predict first.")
        given: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()}
        self._ask(replace(self.question, **given))

    def set_budget(self, time_limit: float | None = None, n_candidates: int | None = None) -> None:
        by_number = n_candidates is not None
        self.budget = {"n_candidates": n_candidates} if by_number else {"time_limit": time_limit}

    def train(self) -> None:
        if self.run is not None and self.run.is_active:
            raise CircumflexError("A model is training already. Stop that one, or wait for it.")
        if self.question is None:
            raise CircumflexError("Choose what to predict first.")
        table = self._table()
        job = table.job(self.question, self.budget)
        self.run = Run(job, self.folder, lambda run: self.later(partial(self._adopt, run, table)))

    def stop(self) -> None:
        if self.run is not None:
            self.run.stop()

    def _table(self) -> Table:
        if self.table is None:
            raise CircumflexError("Give a table first.")
        return self.table

    def _ask(self, question: Question | None) -> None:
        self._question_view = self._table().question_view(question) if question else None
        self.question = question

    def _adopt(self, run: Run, table: Table) -> None:
        try:
            fit = circumflex.load(run.file.path)
            self._use(Model(fit, table.upload.name, run.as_done(), table.read.frame))
        except Exception as error:
            run.end("refused", cause_of(error))
        run.end("finished")

    def _use(self, model: Model) -> None:
        _ = model.view, model.decision
        self.model, new, self.new = model, self.new, None
        self.unread.pop("new", None)
        if new is not None:
            # They stay if they suit this model too.
            with suppress(CircumflexError):
                self._take_new(new)

    # The model is put to work.

    def set_rule(self, rule: Rule) -> None:
        model = replace(self._model(), rule=rule)
        _ = model.view, model.decision
        self.model = model

    def row(self, number: int) -> Json:
        """One of the new rows; or else of the training table; or else a typical one."""
        model = self._model()
        frame, source = model.rows, model.source
        if self.new is not None:
            frame, source = self._predict(self.new)[0].read.frame, self.new.name
        n_rows = 0 if frame is None else len(frame)
        number = max(1, min(number, n_rows))
        cells = model.cells(frame, number - 1)
        return {"cells": cells, "number": number, "n_rows": n_rows, "source": source}

    def explain(self, cells: Json) -> Json:
        return self._model().explained(cells)

    def predictions(self) -> Json:
        return self._predict(self.new)[1]

    def shortlist(self, format: str, **asked: Any) -> Json:
        predictions, view = self._predict(self.new)
        with _remarks() as remarks:
            table = predictions.shortlist(**asked)
            file = self._write(f"shortlist.{format}", partial(predictions.write_shortlist, table))
        said = set(table.columns) - {*predictions.read.frame.columns, "row"}
        remarks = [each for each in remarks if each not in view["notes"]]
        return file | {"notes": remarks, "rows": first_rows(table, said)}

    def download(self, name: str) -> Json:
        model = self._model()
        if name == REPORT_FILE:
            if self._report is None or self._report[0] is not model:
                page = TemporaryFile(self.folder, ".html")
                model.fit.report(page.path)
                self._report = model, page
            return self._offer(name, self._report[1])
        texts = {
            "train_model.py": model.decision["script"],
            "command.txt": model.decision["command"],
        }
        writers: dict[str, Callable[[Path], Any]] = {
            MODEL_FILE: model.fit.save,
            **{
                k: partial(Path.write_text, data=v, encoding="utf-8") for k, v in texts.items() if v
            },
            **dict.fromkeys(("predictions.xlsx", "predictions.csv"), self._write_predictions),
        }
        with _remarks() as remarks:
            file = self._write(name, writers[match_name("download", name, writers)])
        for each in remarks:
            each["text"] = each["text"].replace(str(self.folder / file["id"]), name)
        return file | {"notes": remarks}

    def _model(self) -> Model:
        if self.model is None:
            raise CircumflexError("Train a model first, or open a saved one.")
        return self.model

    def _predict(self, upload: Upload | None) -> tuple[Predictions, Json]:
        model = self._model()
        if upload is None and not model.is_forecast:
            raise CircumflexError("Give some new rows first.")
        last = self._predictions
        if last is None or last[0].model is not model or last[0].upload is not upload:
            predictions = Predictions(model, upload)
            with _remarks() as remarks:
                view = predictions.view()
            about = {"name": upload and upload.name, "sheets": list(predictions.read.sheets)}
            notes = [*remarks, *map(remark, predictions.read.notes)]
            last = self._predictions = predictions, view | about | {"notes": notes}
        return last

    def _write_predictions(self, path: Path) -> None:
        self._predict(self.new)[0].write(path)

    def _write(self, name: str, write: Callable[[Path], Any]) -> Json:
        file = TemporaryFile(self.folder, Path(name).suffix)
        write(file.path)
        return self._offer(name, file)

    def _offer(self, name: str, file: TemporaryFile) -> Json:
        self.files[file.path.name] = file
        self.files.move_to_end(file.path.name)
        if len(self.files) > _FILES_KEPT:
            self.files.popitem(last=False)
        return {"id": file.path.name, "name": name, "notes": []}


@contextmanager
def _remarks() -> Iterator[list[Json]]:
    """The library's warnings, once the block has ended."""
    remarks: list[Json] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield remarks
    ours = (each.message for each in caught or () if isinstance(each.message, CircumflexWarning))
    remarks += map(remark, dict.fromkeys(str(each.note) for each in ours))


def _run_view(run: Run) -> Json:
    budget = {key: run.job.keywords.get(key) for key in ("time_limit", "n_candidates")}
    view: Json = budget | {"status": run.status, "seconds": round(run.seconds), "leaderboard": []}
    view |= {"id": run.file.path.name, "refusal": remark(run.refusal) if run.refusal else None}
    if rows := run.leaderboard:
        metric = list(rows[0])[2]
        better = "Higher" if named_metric(metric).maximize else "Lower"
        scores = figures([row[metric] for row in rows])
        view |= {"metric": metric, "meaning": meaning(metric), "better": better}
        view["leaderboard"] = [
            {"score": score, **{key: row[key] for key in ("model", "weight", "seconds")}}
            for row, score in zip(rows, scores, strict=True)
        ]
    return view
