"""Multiple imputation against R's mice."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.preprocess.multiple import MultipleImpute
from tests.support import reference

CASES = reference("imputation_cases")
TABLE = pd.DataFrame(CASES["table"])
OUTCOMES = {"lm": "amount", "glm": "sick", "coxph": "Surv(time, status)"}


class GivenTables(MultipleImpute):
    """In place of its own draws, those of mice."""

    def fit_tables(self, tables, seed):
        (fitted, _), data, completed = super().fit_tables(tables, seed), tables[0], []
        levels = data.columns[data.names.index("colour")].levels
        for drawn in CASES["completed"]:
            x = data.x.copy()
            x[TABLE["b"].isna(), data.names.index("b")] = drawn["b"]
            x[TABLE["colour"].isna(), data.names.index("colour")] = [
                levels.index(label) for label in drawn["colour"]
            ]
            completed.append(data.with_x(x))
        return fitted, completed


def fitted(method, step, last="colour"):
    formula, positive = f"{OUTCOMES[method]} ~ a + b + {last}", "yes" if method == "glm" else None
    return cx.train(formula, TABLE, method, preprocess=step, control="none", positive=positive)


@pytest.mark.parametrize("method", OUTCOMES)
def test_the_same_tables_are_pooled_as_by_mice(method):
    fit, expected = fitted(method, GivenTables(n_imputations=2)), CASES["exact"][method]
    table, equation = fit.coefficient_table(), fit.final_model.equations()[0]
    for name in ("estimate", "error", "lower", "upper", "p", "fmi"):
        assert_allclose(table[name], expected[name], rtol=1e-4, err_msg=name)
    assert_allclose(equation.table()["df"], expected["df"], rtol=1e-4)
    test = equation.wald_test([2, 3])
    assert_allclose([test.statistic, test.df, test.df_residual, test.p], expected["joint"], 1e-4)
    assert_allclose(table.loc["colourred", "term_p"], expected["joint"][3], rtol=1e-4)
    assert_allclose(table.loc["b", "term_p"], table.loc["b", "p"])


@pytest.mark.parametrize("method", OUTCOMES)
@pytest.mark.parametrize(("last", "case"), [("c", "numbers"), ("colour", "polyreg")])
def test_our_imputations_give_what_those_of_mice_do(method, last, case):
    """mice drew 500 tables. For a category we match, and it has two other ways, which differ."""
    step, expected = MultipleImpute(n_imputations=100, iterations=5), CASES[case][method]
    table = fitted(method, step, last).coefficient_table()
    allowed = 3 * np.sqrt(np.array(expected["between"]) * (1 / 100 + 1 / 500))
    if case == "polyreg":
        allowed += np.abs(np.subtract(CASES["pmm"][method]["estimate"], expected["estimate"]))
    assert (abs(table["estimate"] - expected["estimate"]) < allowed).all()
    # The variance between 100 tables is known to a seventh, and is at most 40% of the total.
    assert_allclose(table["error"], expected["error"], rtol=3 * 0.4 / 7 / 2)
    assert_allclose(table["fmi"], expected["fmi"], atol=3 * 0.4 * 0.6 / 7)
