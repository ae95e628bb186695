"""`train`: validate, plan, run, choose, refit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from circumflex.core.arguments import Label, MethodLike, Scheduler, TableLike, Values
from circumflex.core.files import PathLike
from circumflex.core.method import Params
from circumflex.core.outcome import Outcome
from circumflex.intake.training_data import TrainingData
from circumflex.methods.registry import get_method
from circumflex.results.finishing import record_of_run
from circumflex.results.trained import TrainedModel, trained_model
from circumflex.workflows.forecasting import as_asked
from circumflex.workflows.keywords import Control, Grid, Groups, Keywords, Metrics, Steps, workflow
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan


@workflow
def train(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    method: MethodLike = "rf",
    *,
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_length: int | None = None,
    tune_grid: Grid | None = None,
    params: Params | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    series: str | Sequence[str] | None = None,
    horizon: int | None = None,
    season: int | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """Resample the rows, score each candidate, and refit the best on all of them.

    Args:
        formula: A formula such as `"price ~ ."`; or `x`, a table or an array of predictors.
        data: A pandas or polars table; or `y`, the outcome of each row of `x`.
        method: A name from `list_methods`, a `Method`, or a scikit-learn estimator or pipeline.
        x: The first argument, under scikit-learn's name.
        y: The second.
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
        monotone: For some columns, 1 if the prediction may never fall as that one grows, or -1 if
            it may never rise. For two classes it is the positive one's probability. It takes a
            booster, such as `lightgbm`.
        weights: A column's name, or a weight for each row. Weights count in the scores too.
        groups: A column's name, or a label for each row. A group stays on one side of each split.
            So do the copies of a row, unless this is False.
        time: The column that orders the rows. Each resample is then tested on later rows.
        series: For a forecast, the column or columns that tell the series apart.
        horizon: With `time`, makes a forecast of so many periods ahead, scored from the latest
            origins. The formula may then have `lag(sales, 12)` and `rolling(sales, 4)`.
        season: The periods in a season of a forecast; by default it comes from the dates.
        positive: The event class, of two.
        task: `"classification"`, `"ordered"` or `"regression"`, where the outcome leaves it open.
            Or a subclass of `Outcome`.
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

    >>> import circumflex as cx
    >>> iris = cx.load_dataset("iris")
    >>> fit = cx.train("Species ~ .", iris, method="knn", control=cx.TrainControl("cv"))
    >>> fit.predict(iris.iloc[[0, 50]]).tolist()
    ['setosa', 'versicolor']
    """
    call = Keywords(locals())
    spec = call.spec(get_method(method))
    return train_on(call.read(spec.able), spec, call)


def train_on(training: TrainingData, spec: ModelSpec, call: Keywords) -> TrainedModel:
    metric = choose_metric(call.metric, training, spec.method.probabilities)
    spec = as_asked(training, spec)
    with naming_mends(spec.method, training.data.outcome):
        recipe = plan(training, spec, metric)
        fit = recipe.run(training.data, training.resamples, call.options)
    return trained_model(record_of_run(training, fit, call.options))
