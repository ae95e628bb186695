"""Steps, a method and adjustments, as one thing to fit."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method, Params, sort_key
from circumflex.core.model import FitOptions, Model
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.core.step import Step, StepChain
from circumflex.pipeline.adjustment import Adjustment, including
from circumflex.pipeline.predictor import Predictor

#: In place of a resample's number, for a fit to all of the rows.
WHOLE = -1


class UnusableRows(CircumflexError):
    """Training rows that no fit could take."""


@dataclass(frozen=True)
class Context:
    """The circumstances of one fit. Its random numbers depend only on `seed` and `resample`."""

    seed: int = 0
    resample: int = WHOLE
    threads: int = 1
    deadline: float | None = None


@dataclass(frozen=True)
class Prepared:
    """Training rows after the steps, with everything that is fitted but the model."""

    steps: list[Step]
    design: Dataset
    null: Model
    adjustments: list[Adjustment]
    notes: list[str]


@storable("pipeline")
@dataclass(frozen=True, eq=False)
class Pipeline:
    """An unfitted way from the user's columns to a prediction.

    `params` holds the values that are set, of the method and of the steps. A candidate adds more.
    """

    recipe: StepChain
    method: Method
    params: Params = field(default_factory=dict)
    adjustments: list[Adjustment] = field(default_factory=list)

    def prepare(self, data: Dataset, context: Context, done: list[Step] | None = None) -> Prepared:
        """Fit the steps. `done` are leading ones that `data` has been through already."""
        done = done or []
        with collect_notes() as notes:
            remaining = self.recipe.steps(self.step_options)[len(done) :]
            steps, design = fit_steps(remaining, data, context)
        adjustments = [each.for_training_rows(design) for each in self.adjustments]
        return Prepared(done + steps, design, data.outcome.null_model(design), adjustments, notes)

    def fit_prepared(self, prepared: Prepared, context: Context) -> Predictor:
        """The adjustments that learn from held-out predictions have yet to do so."""
        design = prepared.design
        model = self.method.fit(design, self.method_params, self.fit_options(context))
        columns = tuple(column.without_rows() for column in design.columns)
        return Predictor(prepared.steps, columns, model, prepared.null, prepared.adjustments)

    def fit_options(self, context: Context, outputs: bool = True) -> FitOptions:
        """Candidates that share a fit share its seed."""
        seed = derive_seed(context.seed, context.resample, self.method.fit_key(self.method_params))
        return FitOptions(seed, context.threads, outputs, context.deadline)

    def with_params(self, candidate: Params) -> Pipeline:
        return Pipeline(self.recipe, self.method, self.params | candidate, self.adjustments)

    def with_adjustment(self, adjustment: Adjustment) -> Pipeline:
        return replace(self, adjustments=including(self.adjustments, adjustment))

    @property
    def needs_outputs(self) -> bool:
        return any(adjustment.needs_outputs for adjustment in self.adjustments)

    @property
    def step_options(self) -> Params:
        tunable = self.recipe.parameters
        return {name: value for name, value in self.params.items() if name in tunable}

    @property
    def method_params(self) -> Params:
        """Every parameter of the method."""
        others = self.recipe.parameters
        return self.method.complete({k: v for k, v in self.params.items() if k not in others})

    @property
    def complexity(self) -> tuple[Any, ...]:
        """Sorts the simplest first."""
        keys = self.recipe.complexity(self.step_options), self.method.complexity(self.method_params)
        return tuple(tuple(map(sort_key, key)) for key in keys)


def fit_steps(steps: list[Step], data: Dataset, context: Context) -> tuple[list[Step], Dataset]:
    fitted = []
    for step in steps:
        seed = derive_seed(context.seed, context.resample, step.name)
        step, data = step.fit_transform(data, seed)
        fitted.append(step)
        if faults := data.spell_faults():
            raise UnusableRows(f"Some training rows cannot be used: {faults}.")
    return fitted, data
