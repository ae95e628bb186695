"""A risk model, from development to validation"""

import numpy as np

import circumflex as cx

# %% 1. Develop
# Which telephone customers will leave? The model is developed in one area, and will be tried in
# the two others. The table is complete. Few are, so a fifth of one column is blanked here. The
# optimism bootstrap repeats the imputation and the fit, and sets no rows aside. A paper would take
# some hundreds of samples.
churn = cx.load_dataset("churn")
churn.loc[np.random.default_rng(1).random(len(churn)) < 0.2, "total_eve_minutes"] = None
at_home = churn["area_code"] == "area_code_415"
home, away = churn[at_home], churn[~at_home]
formula = (
    "churn ~ rcs(total_day_minutes, 4) + total_eve_minutes + international_plan"
    " + voice_mail_plan + I(number_customer_service_calls > 3)"
)
model = {"method": "glm", "preprocess": "multipleImpute", "positive": "yes"}
control = cx.TrainControl("optimism_boot", number=20)
risk = cx.train(formula, home, metric=["ROC", "CalibrationSlope"], control=control, **model)
print(risk)
print(risk.check_assumptions())

# %% 2. Effects, with their uncertainty
# These are odds ratios, pooled by Rubin's rules. A spline's coefficients say little one by one, so
# read its joint test in `term_p`, a contrast, and its shape in the plot.
ratios = risk.coefficient_table(exponentiate=True)
shown = ratios[["estimate", "lower", "upper", "fmi", "term_p"]]
print(shown.to_string(float_format="{:.3f}".format, formatters={"term_p": "{:.0e}".format}))
print(risk.contrast({"total_day_minutes": 300}, {"total_day_minutes": 180}, True).round(1))
cx.effect(risk, ["total_day_minutes", "voice_mail_plan"]).plot()

# %% 3. Validate elsewhere
# Every score has an interval, also within each subgroup.
validation = risk.evaluate(away, by="area_code")
print(validation.table.xs("ROC", level="score").round(3))
curve = cx.calibration(risk, away)
print(curve.statistics.round(2))
curve.plot()

# %% 4. Does it hold from place to place?
# With all the rows, each group of states is held out in turn. The groups' results are pooled, and
# the prediction interval says what to expect in a new one.
churn["states"] = churn["state"].astype(str).str[0].str.replace(r"[^IMNW]", "others", regex=True)
by_states = cx.train(formula, churn, groups="states", control="LOOCV", **model)
places = cx.calibration(by_states, by="states")
print(places)
places.plot()

# %% 5. Is it worth acting on?
# If keeping one customer is worth four needless offers, you would act from a risk of 20%. There,
# the model is set against a simpler one, against calling everybody, and against calling nobody.
simple = cx.train("churn ~ international_plan", home, method="glm", positive="yes", control="cv")
benefit = cx.decision_curve({"full": risk, "plan alone": simple}, away)
print(benefit.curve.set_index("threshold").loc[[0.1, 0.2, 0.3]].round(3))
benefit.plot()

# %% 6. Where leaving is rarer
# With half of the leavers gone, the model ranks as well as before, but its risks are too high.
# A new intercept mends that. It is learned from some rows, and checked on the others.
calmer = away.drop(away.index[away["churn"] == "yes"][::2])
first, second = cx.train_test_split(calmer, "churn", p=0.5, seed=1)
updated = risk.calibrated("intercept", first)
for name, each in {"as developed": risk, "recalibrated": updated}.items():
    found = cx.calibration(each, second)
    print(f"{name}: observed over expected is {found.observed_over_expected:.2f}")

# %% 7. The model, for a reader
# The equation has the missing values, the spline and the new intercept. The card trades a little
# accuracy for whole points, and says how much.
print(updated.equation())
print(risk.score_card(unit=0.5))

# %% 8. One page for the reviewers
# It has the scores, the calibration, the subgroups and the drift.
risk.report("validation.html", away, by="area_code")
