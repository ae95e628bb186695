"""A risk model, from development to validation"""

import circumflex as cx

# %% 1. Develop
# Which telephone customers will leave? The model is developed in one area, and will be tried in
# the two others. The optimism bootstrap scores it without setting any rows aside.
churn = cx.load_dataset("churn")
at_home = churn["area_code"] == "area_code_415"
home, away = churn[at_home], churn[~at_home]
formula = (
    "churn ~ ns(total_day_minutes, 3) + total_eve_minutes + international_plan"
    " + voice_mail_plan + I(number_customer_service_calls > 3)"
)
control = cx.TrainControl("optimism_boot", number=50)
risk = cx.train(formula, home, method="glm", metric="ROC", positive="yes", control=control)
print(risk)

# %% 2. Publish the equation
# These are odds ratios. A spline's coefficients say little one by one, so read its joint test in
# `term_p`, and its shape in the plot.
ratios = risk.coefficient_table(exponentiate=True)
shown = ratios[["estimate", "lower", "upper", "term_p"]]
print(shown.to_string(float_format="{:.3f}".format, formatters={"term_p": "{:.0e}".format}))
print(risk.knots)
cx.effect(risk, ["total_day_minutes", "voice_mail_plan"]).plot()

# %% 3. Validate elsewhere
# Every score has an interval, also within each subgroup.
validation = risk.evaluate(away, by="area_code")
print(validation.table.xs("ROC", level="score").round(3))
curve = cx.calibration(risk, away)
print(curve.statistics.round(2))
curve.plot()

# %% 4. Is it worth acting on?
# If keeping one customer is worth four needless offers, you would act from a risk of 20%. There,
# the model is set against a simpler one, against calling everybody, and against calling nobody.
simple = cx.train("churn ~ international_plan", home, method="glm", positive="yes", control="cv")
benefit = cx.decision_curve({"full": risk, "plan alone": simple}, away)
print(benefit.curve.set_index("threshold").loc[[0.1, 0.2, 0.3]].round(3))
benefit.plot()

# %% 5. Where leaving is rarer
# With half of the leavers gone, the model ranks as well as before, but its risks are too high.
# A new intercept mends that. It is learned from some rows, and checked on the others.
calmer = away.drop(away.index[away["churn"] == "yes"][::2])
first, second = cx.train_test_split(calmer, "churn", p=0.5, seed=1)
updated = risk.calibrated("intercept", first)
for name, model in {"as developed": risk, "recalibrated": updated}.items():
    found = cx.calibration(model, second)
    print(f"{name}: observed over expected is {found.observed_over_expected:.2f}")

# %% 6. One page for the reviewers
# It has the scores, the calibration, the subgroups and the drift.
risk.report("validation.html", away, by="area_code")
