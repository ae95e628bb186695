"""Steps and a method, as one method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from circumflex.core.composite import Wrapper
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method, Parameter, Params, sort_key
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.notes import Cause
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.core.step import Step, StepChain
from circumflex.pipeline.adjustment import Adjustment, Bounds
from circumflex.pipeline.predictor import Predictor

#: In place of a resample's number, for a fit to all of the rows.
WHOLE = -1


class UnusableRows(CircumflexError):
    """Training rows that no fit could take. `causes` says what is wrong with them."""

    def __init__(self, message: str, causes: Sequence[Cause] = ()) -> None:
        super().__init__(message)
        self.causes = list(causes)


@dataclass(frozen=True)
class Prepared:
    """Training rows after the steps, with everything that is fitted but the model.

    There are several `tables` after a multiple imputation, with the same columns.
    """

    steps: list[Step]
    tables: list[Dataset]
    null: Model
    adjustments: list[Adjustment]
    notes: list[Cause | str]

    @property
    def design(self) -> Dataset:
        return self.tables[0]


@storable("pipeline")
@dataclass(frozen=True, eq=False, repr=False)
class Pipeline(Wrapper):
    """A `chain` of steps, then the `inner` method, and then any `bounds` on its predictions.

    `params` holds the values that are set, of the method and of the steps. A candidate adds more.
    A fit's random numbers depend only on the run's seed and on the number of its resample.
    """

    inner: Method
    chain: StepChain = field(default_factory=StepChain)
    params: Params = field(default_factory=dict)
    bounds: Bounds | None = None

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Predictor:
        pipeline = self.with_params(params)
        return pipeline.fit_prepared(pipeline.prepare(data, options.seed), options)

    def prepare(
        self, data: Dataset, seed: int, resample: int = WHOLE, done: Sequence[Step] = ()
    ) -> Prepared:
        """The first half of `fit`. `done` are leading steps that `data` has been through."""
        with collect_notes() as notes:
            remaining = self.chain.steps(self.step_options)[len(done) :]
            steps, tables = fit_steps(remaining, data, seed, resample)
        design = tables[0]
        bounds: list[Adjustment] = [self.bounds.for_training_rows(design)] if self.bounds else []
        return Prepared([*done, *steps], tables, data.outcome.null_model(design), bounds, notes)

    def fit_prepared(
        self, prepared: Prepared, options: FitOptions, resample: int = WHOLE
    ) -> Predictor:
        """The second half, which the candidates of one resample can each do on the same rows."""
        design, options = prepared.design, self.seeded(options, resample)
        if len(prepared.tables) > 1:
            model = self.inner.fit_pooled(prepared.tables, self.method_params, options)
        else:
            model = self.inner.fit(design, self.method_params, options)
        if not isinstance(model, Model):
            raise CircumflexError(f"The fit of '{self.name}' must give a circumflex.Model.")
        columns = tuple(column.without_rows() for column in design.columns)
        return Predictor(prepared.steps, columns, model, prepared.null, prepared.adjustments)

    def predict_prepared(
        self, prepared: Prepared, rows: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        """What the method's `candidates` predict for `rows` that have been through the steps."""
        if len(prepared.tables) > 1:
            return self.inner.predict_pooled(prepared.tables, rows, candidates, options)
        return self.inner.predict_group(prepared.design, rows, candidates, options)

    def seeded(self, options: FitOptions, resample: int) -> FitOptions:
        """The options of the method's fit. Candidates that share a fit share its seed."""
        key = self.inner.fit_key(self.method_params)
        return replace(options, seed=derive_seed(options.seed, resample, key))

    def with_params(self, params: Params) -> Pipeline:
        return Pipeline(self.inner, self.chain, self.params | params, self.bounds)

    def own_parameters(self) -> tuple[Parameter, ...]:
        return tuple(self.chain.parameters.values())

    def complete(self, params: Params) -> Params:
        return params

    def complexity(self, params: Params) -> tuple[Any, ...]:
        own = self.with_params(params)
        keys = self.chain.complexity(own.step_options), self.inner.complexity(own.method_params)
        return tuple(tuple(map(sort_key, key)) for key in keys)

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        return {}

    def check(self, data: Dataset, params: Params) -> None:
        own = self.with_params(params)
        self.inner.check(own.prepare(data, 0).design, own.method_params)

    @property
    def step_options(self) -> Params:
        tunable = self.chain.parameters
        return {name: value for name, value in self.params.items() if name in tunable}

    @property
    def method_params(self) -> Params:
        """Every parameter of the method."""
        return self.inner_params(self.params)


def fit_steps(
    steps: Sequence[Step], data: Dataset, seed: int, resample: int = WHOLE
) -> tuple[list[Step], list[Dataset]]:
    """The fitted steps, and the one table or the completed ones that they make of `data`."""
    fitted, tables = [], [data]
    for step in steps:
        step, tables = step.fit_tables(tables, derive_seed(seed, resample, step.name))
        fitted.append(step)
        for table in tables:
            if faults := table.spell_faults():
                message = f"Some training rows cannot be used: {faults}."
                raise UnusableRows(message, list(table.faults))
    return fitted, tables
