"""A user's subclass of `cx.Step`, written with public names alone."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import circumflex as cx

CARS = cx.load_dataset("mtcars")
FOLDS = cx.create_folds(CARS["mpg"], k=4, seed=1)


class Clip(cx.Step):
    def __init__(self):
        self.n_rows_seen = []

    def learn(self, data, seed):
        self.n_rows_seen.append(len(data))
        self.bounds_ = np.nanquantile(data.x, [0.2, 0.8], axis=0)

    def transform(self, data):
        np.clip(data.x, *self.bounds_, out=data.x)
        return data


class Ratio(cx.Step):
    name, stage = "ratio", "source"

    def transform(self, data):
        hp, wt = (data.x[:, data.names.index(name)] for name in ("hp", "wt"))
        data = data.flag(wt <= 0, "'wt' is not positive")
        x = np.column_stack([data.x, hp / np.where(wt > 0, wt, 1)])
        return data.with_x(x, [*data.columns, cx.Column("hp_per_wt")])


def least_squares(x, y, new):
    slopes = np.linalg.lstsq(np.c_[np.ones(len(x)), x], y)[0]
    return np.c_[np.ones(len(new)), new] @ slopes


def by_hand(training, new, clipped=("wt", "hp")):
    x, asked = training[["wt", "hp"]].astype(float), new[["wt", "hp"]].astype(float)
    for name in clipped:
        bounds = x[name].quantile([0.2, 0.8])
        x[name], asked[name] = x[name].clip(*bounds), asked[name].clip(*bounds)
    return least_squares(x, training["mpg"], asked)


def trained(steps, method="lm", data=CARS, formula="mpg ~ wt + hp"):
    return cx.train(formula, data, method, preprocess=steps, control=cx.TrainControl(index=FOLDS))


def test_each_resample_learns_it_from_its_own_training_rows():
    step = Clip()
    fit = trained(step)
    errors = [
        np.abs(by_hand(CARS.iloc[train], CARS.iloc[test]) - CARS["mpg"].iloc[test]).mean()
        for train, test in FOLDS
    ]
    assert_allclose(np.sort(fit.resample["MAE"]), np.sort(errors))
    assert_allclose(fit.predict(CARS), by_hand(CARS, CARS))
    assert step.n_rows_seen == [] and "Clip: transformed 2 columns" in str(fit)


def test_it_can_be_limited_to_some_columns():
    assert_allclose(trained([(Clip(), ["hp"])]).predict(CARS), by_hand(CARS, CARS, ["hp"]))
    table = cx.Preprocess([(Clip(), ["hp"])]).fit_transform(CARS)
    assert table["hp"].max() == CARS["hp"].quantile(0.8) and table["wt"].equals(CARS["wt"])


def test_it_is_saved_loaded_and_refitted(tmp_path):
    trained(Clip()).save(tmp_path / "fit.cx")
    with pytest.raises(cx.CircumflexError, match=r"outside the trusted list.*Clip"):
        cx.load(tmp_path / "fit.cx")
    loaded = cx.load(tmp_path / "fit.cx", trusted=[Clip])
    assert_allclose(loaded.predict(CARS), by_hand(CARS, CARS))
    assert_allclose(loaded.refit(CARS[:20]).predict(CARS), by_hand(CARS[:20], CARS))


def test_one_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Local(Clip):
        pass

    with pytest.raises(cx.CircumflexError, match="Local in this model cannot be saved"):
        trained(Local()).save(tmp_path / "fit.cx")


def test_it_can_add_a_column_before_the_terms_and_flag_rows():
    fit = trained(Ratio())
    x = CARS[["wt", "hp"]].assign(ratio=CARS["hp"] / CARS["wt"])
    assert_allclose(fit.predict(CARS), least_squares(x, CARS["mpg"], x))
    with pytest.warns(cx.CircumflexWarning, match="'wt' is not positive"):
        assert fit.predict({"wt": [0, 3], "hp": [99, 99]}).isna().tolist() == [True, False]


def test_it_serves_in_a_comparison():
    methods = ["lm", "rpart"]
    found = cx.compare("mpg ~ wt + hp", CARS, methods, preprocess=Clip(), control="cv")
    assert "Clip" in str(found.best)


@pytest.mark.parametrize(
    ("stage", "transform", "said"),
    [
        ("design", lambda data: data.x, "must give data.with_x"),
        ("design", lambda data: data.with_x(data.x[1:]), "each row that it got"),
        ("design", lambda data: data.with_x(data.x[:, :1]), "one column for each"),
        ("design", lambda data: data.select([0, 0]), "two columns the same name"),
        ("source", lambda data: data.with_x(data.x + 0.5), "no codes of its levels"),
        ("sampling", lambda data: data, "must be 'design' or 'source'"),
    ],
)
def test_one_that_breaks_the_protocol_is_refused(stage, transform, said):
    broken = type("Broken", (cx.Step,), {"stage": stage, "transform": staticmethod(transform)})
    with pytest.raises(cx.CircumflexError, match=said):
        trained(broken(), data=CARS.astype({"cyl": "category"}), formula="mpg ~ wt + cyl")


def test_the_plain_steps_load_and_predict_without_the_heavy_libraries(tmp_path):
    trained(["medianImpute", "center", "scale"]).save(tmp_path / "fit.cx")
    program = (
        "import sys, circumflex as cx; cx.TrainControl('cv');"
        "cx.load(sys.argv[1]).predict({'wt': [3.0], 'hp': [99]});"
        "print(*{'numba', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, tmp_path / "fit.cx"]
    assert not subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
