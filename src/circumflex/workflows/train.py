"""`train`: validate, plan, run, choose, refit."""

from __future__ import annotations

from typing import Any

from circumflex.core.files import PathLike
from circumflex.engine.cluster import Scheduler
from circumflex.engine.runner import RunOptions
from circumflex.intake.training_data import Roles, TrainingData, read_training_data
from circumflex.methods.registry import get_method
from circumflex.resampling.control import TrainControl
from circumflex.results.trained import TrainedModel
from circumflex.workflows.keywords import KEYWORDS, data_arguments, refuse_unknown
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan


def train(
    formula: Any = None,
    data: Any = None,
    method: Any = "rf",
    *,
    preprocess: Any = None,
    control: TrainControl | str | None = None,
    metric: Any = None,
    tune_length: int | None = None,
    tune_grid: Any = None,
    params: dict[str, Any] | None = None,
    weights: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    task: str | None = None,
    eval_times: Any = None,
    baseline: Any = None,
    quantiles: Any = None,
    levels: Any = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
    **others: Any,
) -> TrainedModel:
    """Resample the rows, score each candidate, and refit the best on all of them.

    Args:
        formula: A formula such as `"price ~ ."`; or `x`, a table or an array of predictors.
        data: A pandas or polars table; or `y`, the outcome of each row of `x`.
        method: A name from `list_methods`, a `Method`, or a scikit-learn estimator or pipeline.
        preprocess: Step names and scikit-learn transformers, or a `Preprocess`. Each is learned
            anew from the training rows of each resample.
        control: How to resample and choose, or just a scheme's name, such as `"cv"`. The default
            is 25 bootstrap samples.
        metric: A name, a `Metric` or a list of them. The first chooses the model. The default is
            RMSE for numbers. For classes it is Accuracy, or Brier where one has over 70% of rows.
        tune_length: The size of the default grid (3), or the number of random candidates.
        tune_grid: A dict of lists, which are crossed, or a table of candidates. For a random or a
            Bayesian search, a `Range` may stand in place of a list.
        params: Fixed values of parameters. The rest of the default grid is still tuned.
        weights: A column's name, or a weight for each row. Weights count in the scores too.
        groups: A column's name, or a label for each row. A group stays on one side of each split.
            So do the copies of a row, unless this is False.
        time: The column that orders the rows. Each resample is then tested on later rows.
        positive: The event class, of two.
        task: `"classification"`, `"ordered"` or `"regression"`, where the outcome leaves it open.
        eval_times: For `Surv(time, event)`, the times at which `Brier` and `ROC` are scored.
        baseline: A column of existing predictions, in the units of the outcome's column. It is
            scored wherever the model is.
        quantiles: Fit and score these quantiles of a number, such as `[0.1, 0.5, 0.9]`.
        levels: The outcome's classes from the lowest to the highest, which makes them ordered.
        seed: Fixes the resamples and every fit.
        n_jobs: How many threads to use; all cores by default. It never changes a result.
        progress: Whether to show a progress bar; by default, in a terminal or a notebook.
        checkpoint: A folder in which finished jobs are kept, so that a rerun does only the rest.
        time_limit: Seconds, after which the best complete candidate is refitted.
        scheduler: A Dask client, or the address of a Dask scheduler, to run the jobs on.
        **others: `x` and `y`, as keywords.

    >>> import circumflex as cx
    >>> iris = cx.load_dataset("iris")
    >>> fit = cx.train("Species ~ .", iris, method="knn", control=cx.TrainControl("cv"))
    >>> fit.predict(iris.iloc[[0, 50]]).tolist()
    ['setosa', 'versicolor']
    """
    formula, data = data_arguments(formula, data, others)
    spec = ModelSpec(get_method(method), preprocess, tune_length, tune_grid, params)
    refuse_unknown(others, KEYWORDS, spec.method)
    options = RunOptions.from_keywords(n_jobs, progress, checkpoint, time_limit, scheduler)
    roles = Roles(
        control,
        weights,
        groups,
        time,
        positive,
        task,
        seed,
        eval_times,
        baseline,
        quantiles,
        levels,
    )
    return train_on(read_training_data(formula, data, roles, spec.able), spec, metric, options)


def train_on(
    training: TrainingData, spec: ModelSpec, metric: Any, options: RunOptions
) -> TrainedModel:
    tuned = plan(training, spec, choose_metric(metric, training, spec.method.probabilities))
    with naming_mends(spec.method, training.data.outcome):
        fit = tuned.fit(training.data, options, training.resamples)
    return TrainedModel.of(training, fit, options)
