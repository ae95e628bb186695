"""What the models that are linear in their columns share: equations, errors and printouts."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.layout import paragraphs
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.running import note
from circumflex.core.state import require
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.linear import printing, rubin
from circumflex.learners.linear.equation import Clusters, Equation
from circumflex.learners.linear.families import (
    expected_counts,
    express_counts,
    express_two_classes,
    softmax,
    two_class_probabilities,
)
from circumflex.learners.linear.least_squares import with_weight

FAMILY = parameter(
    None,
    "The outcome's distribution: by default binomial for classes, gaussian for a number",
    str,
    choices=("binomial", "gaussian", "poisson"),
)


class LinearModel(Learner):
    """A model that has `equations`. Any standard errors do not depend on the weights' scale."""

    has_tests: ClassVar[bool] = False

    #: Why it gives no standard errors or tests after all, in a sentence.
    untested_: str = ""
    #: How many completed tables it is pooled over.
    n_tables_: int = 1

    def equations(self) -> list[Equation]:
        """Its one equation, or one for each class or quantile."""
        raise NotImplementedError

    def term_p_values(self) -> dict[str, float]:
        """For each term of the formula, the p-value of dropping it, where the model has any."""
        return {}

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        """A copy with the mean coefficients of the fits to these tables: enough to predict."""
        raise NotImplementedError

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = self.averaged(models, tables)
        model.n_tables_ = len(models)
        return model

    def as_counts(self) -> Self:
        """The model with R's standard errors and tests, for weights that count repeated rows."""
        return self

    def without_tests(self, reason: str) -> Self:
        """A copy with estimates alone, for when what came before the fit makes tests invalid."""
        model = copy.copy(self)
        if self.has_tests and not self.untested_:
            model.untested_ = reason
        return model

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, and that so have no coefficient."""
        equation = self.equations()[0]
        return [equation.names[at] for at in np.flatnonzero(np.isnan(equation.values))]

    def remark_on_aliasing(self) -> str | None:
        return printing.aliasing(self.aliased) if self.aliased else None

    def remark_on_pooling(self) -> str | None:
        return printing.pooling(self.n_tables_, self.has_tests and not self.untested_)

    def printed_table(self, table: pd.DataFrame) -> str:
        """An `Equation.summary`, as far as it is valid."""
        if not len(table):
            return "No coefficients."
        if self.untested_:
            return printing.numbers_table(table[["Estimate"]])
        return printing.tests_table(table)


class LinearScores(Learner):
    """A learner whose fitted state is a `table_` for `predict_scores`."""

    table_: Floats

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_scores(self.table_, data)

    def express(self, row: Row) -> Answer:
        return express_scores(self.table_, row)

    @property
    def term_names(self) -> list[str]:
        return [printing.INTERCEPT, *(column.name for column in self.columns_)]

    @property
    def coefficients(self) -> pd.Series | pd.DataFrame:
        """By name, in the columns' own units; with a column per class where each has a score."""
        if len(self.table_) == 1:
            return pd.Series(self.table_[0], self.term_names, name="Estimate")
        return pd.DataFrame(self.table_.T, self.term_names, list(self.outcome_.classes))

    def printed_coefficients(self) -> str:
        """Those that are not zero, with a line on what they measure for two classes."""
        table = pd.DataFrame(self.coefficients)
        shown = printing.numbers_table(table[(table != 0).any(axis=1)])
        log_odds = len(self.table_) == 1 and self.outcome_.classes
        return f"{printing.log_odds_line(self.outcome_)}\n\n{shown}" if log_odds else shown

    def check_state(self) -> None:
        shapes = {(n, 1 + len(self.columns_)) for n in (1, self.outcome_.n_classes)}
        require(self.table_.shape in shapes and len(self.table_), "the coefficients")


class ScoresModel(LinearScores, LinearModel):
    """Equations with no standard errors, as after a penalty or a search among the columns."""

    importance_: Floats

    @property
    def predicts_counts(self) -> bool:
        return False

    @property
    def ratio(self) -> str | None:
        """What the exponential of a slope is."""
        if self.outcome_.classes:
            return "odds ratio" if len(self.table_) == 1 else None
        return "rate ratio" if self.predicts_counts else None

    def predict_dataset(self, data: Dataset) -> Prediction:
        """A column whose slopes are all 0 is never read."""
        used = self.used_columns()
        needed = data if len(used) == data.n_columns else data.select(used)
        return predict_scores(self.table_[:, np.append(0, used + 1)], needed, self.predicts_counts)

    def express(self, row: Row) -> Answer:
        return express_scores(self.table_, row, self.predicts_counts)

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.table_[:, 1:].any(axis=0))

    def importance(self) -> Floats:
        return self.importance_

    def equations(self) -> list[Equation]:
        labels = self.outcome_.classes if len(self.table_) > 1 else ("",)
        return [
            Equation(tuple(self.term_names), values, 1, ratio=self.ratio, label=str(label))
            for label, values in zip(labels, self.table_, strict=True)
        ]

    def with_table(self, table: Floats) -> Self:
        """A copy with these coefficients."""
        model = copy.copy(self)
        model.table_ = table
        return model

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        return self.with_table(np.mean([each.table_ for each in models], axis=0))

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.importance_ = np.mean([each.importance_ for each in models], axis=0)
        return model

    def printed_coefficients(self) -> str:
        return paragraphs(
            super().printed_coefficients(), printing.remarks(self.remark_on_pooling())
        )

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shifted = copy.deepcopy(self)
        shifted._shift(_intercept_shifts(multipliers, self.outcome_, len(self.table_)), power)
        return shifted

    def columns_used(self) -> str:
        return f"It uses {len(self.used_columns()):,} of {count(len(self.columns_), 'column')}"

    def check_state(self) -> None:
        super().check_state()
        require(self.importance_.shape == (len(self.columns_),), "the importance")

    def _keep_table(self, table: Floats, spread: Floats) -> None:
        """Importance is the size of each column's effect on the scores, per standard deviation."""
        self.table_, self.importance_ = table, np.abs(table[:, 1:]).sum(axis=0) * spread

    def _shift(self, shifts: Floats, power: float) -> None:
        self.table_ *= power
        self.table_[:, 0] += shifts


class ModelWithErrors(LinearModel):
    """One equation, whose standard errors are robust where rows have groups or weights.

    `coef_` has an entry for every column: 0 for the aliased ones, which `kept_` leaves out.
    `root_` is a root of the inverse information, with a row for each constant and then for every
    column. The `dispersion`, or else `clusters_`, makes it a root of the covariance.
    """

    has_tests = True
    #: Whether weighted rows, as groups of their own, also set the tests' degrees of freedom.
    weights_set_df: ClassVar[bool] = True

    coef_: Floats
    kept_: Ints
    root_: Floats
    clusters_: Clusters | None
    n_rows_: int
    intercept_: float = 0.0
    has_intercept_: bool = False
    dispersion_: float = 1.0
    #: What went wrong in the fit, in a sentence.
    trouble_: str | None = None
    #: If it is pooled, the roots of the covariance and of that of `as_counts`, for an `Equation`.
    pooled_roots_: tuple[Floats, Floats] | None = None

    def summarise(self, data: Dataset) -> None:
        """Find the coefficients, and all that the printout shows. Every row has some weight."""
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        self.n_rows_, self.untested_ = len(data), ""
        self.summarise(data)
        if remark := self.remark_on_aliasing():
            note(remark)

    def link(self, data: Dataset) -> Floats:
        """The linear predictor of each row."""
        link = data.times(self.coef_) + self.intercept_
        return link if data.offset is None else link + data.offset

    def express_link(self, row: Row) -> Expression:
        link = graph.linear(row.values, self.coef_, self.intercept_) + row.offset
        return graph.named(link, expressing.LINK)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction(self.link(data))

    def express(self, row: Row) -> Answer:
        return row.answer([self.express_link(row)])

    @property
    def ratio(self) -> str | None:
        """What the exponential of a slope is."""
        return None

    @property
    def constants(self) -> dict[str, float]:
        """The coefficients that belong to no column, by name."""
        return {printing.INTERCEPT: self.intercept_} if self.has_intercept_ else {}

    @property
    def aliased(self) -> list[str]:
        """Without the equation, whose root is large where there are many columns."""
        return [self.columns_[at].name for at in np.flatnonzero(np.isnan(self._slopes))]

    @property
    def _slopes(self) -> Floats:
        """NaN where aliased. A pooled column that only other tables kept has a slope."""
        slopes = np.where(self.coef_ == 0, np.nan, self.coef_)
        slopes[self.kept_] = self.coef_[self.kept_]
        return slopes

    @property
    def rank(self) -> int:
        return len(self.constants) + len(self.kept_)

    @property
    def df_residual(self) -> int:
        return self.n_rows_ - self.rank

    @property
    def df_complete(self) -> int:
        """The degrees of freedom that Rubin's rules start from."""
        return self.df_residual

    @property
    def has_likelihood(self) -> bool:
        """Whether its deviances are worth printing."""
        return not self.is_weighted and self.n_tables_ == 1

    @property
    def estimates_dispersion(self) -> bool:
        return False

    @property
    def dispersion(self) -> float:
        return self.dispersion_

    @property
    def is_weighted(self) -> bool:
        """Whether its errors are robust because of the weights alone."""
        return self.clusters_ is not None and self.clusters_.of_rows

    @property
    def coefficients(self) -> pd.Series:
        """The estimates by name, NaN where aliased."""
        return self.coefficient_table["Estimate"]

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors, test statistics and p-values, NaN where aliased."""
        return self.equations()[0].summary()

    def equations(self) -> list[Equation]:
        constants = self.constants
        names = (*constants, *(column.name for column in self.columns_))
        values = np.append(list(constants.values()), self._slopes)
        root = None if self.untested_ else self._covariance_root()
        is_finite = self.estimates_dispersion or self.n_tables_ > 1
        df = max(self.df_complete, 1) if is_finite else np.inf
        if self.clusters_ and (self.weights_set_df or not self.is_weighted):
            df = self.clusters_.df
        equation = Equation(names, values, len(constants), root, df, self.ratio)
        return [replace(equation, n_tables=self.n_tables_)]

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = copy.copy(self)
        model.coef_ = np.mean([each.coef_ for each in models], axis=0)
        model.intercept_ = float(np.mean([each.intercept_ for each in models]))
        return model

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        root = counted = rubin.pooled_root([each.equations()[0] for each in models])
        if self.is_weighted:
            counted = rubin.pooled_root([each.as_counts().equations()[0] for each in models])
        model.pooled_roots_ = root, counted
        model.dispersion_ = float(np.mean([each.dispersion_ for each in models]))
        model.trouble_ = next((each.trouble_ for each in models if each.trouble_), None)
        return model

    def as_counts(self) -> Self:
        model = copy.copy(self)
        if self.is_weighted:
            model.clusters_ = None
            if self.pooled_roots_:
                model.pooled_roots_ = self.pooled_roots_[1], self.pooled_roots_[1]
        return model

    def importance(self) -> Floats:
        """The size of each column's ordinary test statistic, and 0 where it is aliased."""
        # A perfect fit has no finite statistics, but their proportions still hold.
        spread = self.dispersion**0.5 if self.dispersion > 0 else 1.0
        root = self.pooled_roots_[1] if self.pooled_roots_ else spread * self.root_
        errors = np.linalg.norm(root[len(self.constants) :], axis=1)
        return np.asarray(np.abs(self.coef_) / np.where(errors > 0, errors, np.inf))

    def printed_remarks(self) -> str:
        """Why the standard errors are not the usual ones, and which columns are aliased."""
        robust = self.clusters_.describe() if self.clusters_ else None
        return printing.remarks(
            self.remark_on_pooling(), self.untested_ or robust, self.remark_on_aliasing()
        )

    def printed_coefficients(self) -> str:
        """The table of estimates and tests, with the remarks on it."""
        return paragraphs(self.printed_table(self.coefficient_table), self.printed_remarks())

    def check_state(self) -> None:
        n_columns = len(self.columns_)
        require(self.coef_.shape == (n_columns,), "the coefficients")
        in_range = np.isin(self.kept_, range(n_columns)).all()
        require(self.kept_.dtype == np.int64 and in_range, "the kept columns")
        require(self.root_.shape[:-1] == (len(self.constants) + n_columns,), "the covariance")
        if self.clusters_:
            require(len(self.clusters_.mixing) == self.root_.shape[1], "the groups")
        for root in self.pooled_roots_ or ():
            require(root.shape[:-1] == self.root_.shape[:-1], "the pooled covariance")

    def _keep_coefficients(self, coefficients: Floats, kept: Ints, has_intercept: bool) -> None:
        """`coefficients` are the intercept, or 0 for none, and then every column's slope."""
        self.intercept_, self.coef_ = float(coefficients[0]), coefficients[1:].copy()
        self.kept_, self.has_intercept_ = kept, has_intercept

    def _covariance_root(self) -> Floats:
        return self.pooled_roots_[0] if self.pooled_roots_ else self._corrected(self.root_)

    def _corrected(self, root: Floats) -> Floats:
        """From a root of the inverse information to one of the covariance."""
        return root @ self.clusters_.mixing if self.clusters_ else root * self.dispersion**0.5


class LogOddsModel(Classifier, ModelWithErrors):
    """Its equation gives the log-odds of the positive class, of two."""

    takes_many_classes = False
    ratio = "odds ratio"

    def predict_dataset(self, data: Dataset) -> Prediction:
        shares = two_class_probabilities(self.link(data), self.outcome_.positive)
        return Prediction.from_probabilities(shares)

    def express(self, row: Row) -> Answer:
        return row.answer(express_two_classes(self.express_link(row), self.outcome_.positive))

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """A copy whose odds are raised to a `power`, and then multiplied, for each class."""
        shift = _intercept_shifts(multipliers, self.outcome_, 1).item()
        shifted = self.without_tests(printing.SHIFTED)
        shifted.coef_, shifted.intercept_ = power * self.coef_, power * self.intercept_ + shift
        shifted.has_intercept_ = self.has_intercept_ or bool(shift)
        shifted.clusters_ = None
        return shifted


def predict_scores(table: Floats, data: Dataset, counts: bool = False) -> Prediction:
    """`table` is (scores, 1 + columns), intercepts first. One score for two classes is log-odds."""
    scores = data.times(table[:, 1:].T) + table[:, 0]
    if data.offset is not None:
        scores += data.offset[:, None]
    if not data.outcome.classes:
        return Prediction(expected_counts(scores[:, 0]) if counts else scores[:, 0])
    if len(table) == 1:
        shares = two_class_probabilities(scores[:, 0], data.outcome.positive)
        return Prediction.from_probabilities(shares)
    return Prediction.from_probabilities(softmax(scores))


def express_scores(table: Floats, row: Row, counts: bool = False) -> Answer:
    scores = [graph.linear(row.values, line[1:], line[0]) + row.offset for line in table]
    outcome, link = row.data.outcome, graph.named(scores[0], expressing.LINK)
    if not outcome.classes:
        return row.answer([express_counts(link) if counts else link])
    if len(table) == 1:
        return row.answer(express_two_classes(link, outcome.positive))
    names = [f"{expressing.LINK}_{label}" for label in outcome.classes]
    return row.answer(expressing.softmax(list(map(graph.named, scores, names))))


def for_every_class(table: Floats, present: Ints, n_classes: int) -> Floats:
    """The scores of the `present` classes, with scores that never win for the others."""
    whole = np.zeros((n_classes, table.shape[1]))
    whole[:, 0] = -np.inf
    whole[present] = table
    return whole


def _intercept_shifts(multipliers: Floats, outcome: Outcome, n_scores: int) -> Floats:
    """What to add to each score, for each class's odds to be multiplied."""
    given = np.asarray(multipliers, dtype=np.float64)
    if given.shape != (outcome.n_classes,) or not (np.isfinite(given) & (given > 0)).all():
        raise CircumflexError("Give one positive, finite multiplier for each class.")
    logs = np.log(given)
    return logs if n_scores > 1 else logs[[outcome.positive]] - logs[1 - outcome.positive]
