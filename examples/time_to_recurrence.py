"""A survival model, from hazard ratios to a paper"""

import numpy as np

import circumflex as cx

# %% 1. The women, and what is missing
# The German Breast Cancer Study Group followed 686 women with node-positive breast cancer (Royston
# and Altman 2013, from R's survival). `rfstime` counts the days to recurrence or death where
# `status` is 1, and to the last visit otherwise. The table is complete. Few are, so a fifth of the
# receptor values are blanked here. Some women are set aside, to stand for a later cohort.
gbsg = cx.load_dataset("gbsg")
gbsg["pgr"] = gbsg["pgr"].mask(np.random.default_rng(1).random(len(gbsg)) < 0.2)
development, later = cx.train_test_split(gbsg, "status", p=0.7, seed=1)

# %% 2. Check the assumptions
# A first Cox model takes every number as a straight line. Multiple imputation keeps all the women.
# Age and the nodes bend. Some hazard ratios also drift with time, which a paper should say.
lines = "Surv(rfstime, status) ~ age + nodes + log1p(pgr) + grade + hormon"
first = cx.train(lines, development, "coxph", preprocess="multipleImpute", control="none")
checked = first.check_assumptions()
print(checked)
checked.plot()

# %% 3. Develop, and validate internally
# Age gets a spline and the nodes a logarithm. Each bootstrap sample repeats the imputation, the
# knots and the fit, so the scores are corrected for them all. They are not for the look that we
# just took, so a real study fixes the form beforehand. It also takes some hundreds of samples.
formula = "Surv(rfstime, status) ~ rcs(age, 4) + log(nodes) + log1p(pgr) + grade + hormon"
cox = cx.train(
    formula,
    development,
    "coxph",
    preprocess="multipleImpute",
    control=cx.TrainControl("optimism_boot", number=20),
    metric=["Concordance", "CalibrationSlope", "Brier"],
    eval_times=[730, 1825],
)
print(cox)

# %% 4. Effects, with their uncertainty
# Hazard ratios are pooled by Rubin's rules, and `fmi` is the fraction of missing information. A
# spline's coefficients say little, so age has a contrast and a curve of the five-year risk.
ratios = cox.coefficient_table(exponentiate=True)
print(ratios[["estimate", "lower", "upper", "term_p", "fmi"]].round(3))
print(cox.contrast({"age": 35}, {"age": 50}, exponentiate=True).round(3))
cx.effect(cox, "age", time=1825).plot()

# %% 5. Does another method do better?
# The same folds serve every method that can predict a time to an event.
comparison = cx.compare(formula, development, control="cv", tune_length=2)
print(comparison.leaderboard[["Concordance", "IntegratedBrier"]].round(3))

# %% 6. Validation on other women
# Concordance and ROC, the area under that curve, say how well the model ranks.
# Thirds of predicted risk show what that means.
scores = cox.evaluate(later)
print(scores)
cx.kaplan_meier_plot(cox, later)

# %% 7. Are the five-year risks right, and of use?
# Calibration sets predicted risks against what happened. Net benefit shows at which thresholds
# acting on the model beats treating everybody, or nobody.
curve = cx.calibration(cox, later, time=1825, bins=5)
print(curve.statistics.round(2))
curve.plot()
cx.decision_curve(cox, later, time=1825).plot()

# %% 8. The model, for a reader
# The equation is the whole model: the missing value, the spline and the baseline survival.
print(cox.equation(1825))
cx.nomogram(cox)

# %% 9. One woman's risk
# The bounds say how well the model knows the risk of such women.
print(cox.predict_risk_interval(later[:2]).round(2))
cx.survival_plot(cox, later[:2])
