"""A survival model, from hazard ratios to net benefit"""

import circumflex as cx

# %% 1. A Cox model
# The German Breast Cancer Study Group followed 686 women with node-positive breast cancer (Royston
# and Altman 2013, from R's survival). `rfstime` counts the days to recurrence or death where
# `status` is 1, and to the last visit otherwise.
gbsg = cx.load_dataset("gbsg")
training, testing = cx.train_test_split(gbsg, "status", p=0.7, seed=1)
formula = "Surv(rfstime, status) ~ age + size + grade + log(nodes) + log1p(pgr) + hormon"
cox = cx.train(formula, training, method="coxph", control="cv", eval_times=[730, 1825])
print(cox)
print(cox.coefficient_table(exponentiate=True)[["estimate", "lower", "upper", "p"]].round(3))

# %% 2. Does another method do better?
# The same folds serve every method that can predict a time to an event.
comparison = cx.compare(formula, training, control=cx.TrainControl("cv", number=5), tune_length=2)
print(comparison.leaderboard[["Concordance", "IntegratedBrier"]].round(3))

# %% 3. Curves for new patients
# Each column is the chance of no event by that day.
patients = testing[:4]
print(cox.predict_survival(patients, [365, 730, 1825]).round(2))
cx.survival_plot(cox, patients)

# %% 4. Validation on the test rows
# Concordance and AUC say how well the model ranks. Thirds of predicted risk show what that means.
scores = cox.evaluate(testing)
print(scores)
cx.kaplan_meier_plot(cox, testing)

# %% 5. Are the five-year risks right, and of use?
# Calibration sets predicted risks against what happened. Net benefit shows at which thresholds
# acting on the model beats treating everybody, or nobody.
cx.calibration(cox, testing, time=1825, bins=5).plot()
cx.decision_curve(cox, testing, time=1825).plot()
