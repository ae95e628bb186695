"""Risk estimation and overfitting"""

import numpy as np
import pandas as pd

import circumflex as cx

# %% 1. Fixed rules
# The regions were simulated so that no rule can do better than an error of 0.25.
regions = cx.load_dataset("regions")
rules = {rule: regions.eval(rule) for rule in ("X1 > X2", "X2 < 0.5", "X1 > 0.25")}
risks = {rule: (says_one != (regions["Y"] == "G1")).mean() for rule, says_one in rules.items()}
nearest = cx.train("Y ~ .", regions, method="knn", params={"k": 1}, control="cv")
risks["1-NN"] = 1 - nearest.performance["Accuracy"]
print(pd.Series(risks).round(3))

# %% 2. ROC curves
rng = np.random.default_rng(1)
events = rng.random(600) < 0.5
gaps = {"useless": 0, "fair": 1, "good": 2.5}
curves = {
    name: cx.roc(score=gap * events + rng.normal(size=600), observed=events)
    for name, gap in gaps.items()
}
cx.roc_plot(curves)

# %%
# Squared terms let a logistic regression bend around the regions.
straight, bent = (
    cx.train(formula, regions, method="glm", metric="ROC", control="cv")
    for formula in ("Y ~ X1 + X2", "Y ~ X1 + X2 + I(X1^2) + I(X2^2)")
)
cx.roc_plot({"linear": straight, "with squares": bent})
print(cx.roc_test(bent, straight))

# %% 3. Bandwidths
# Too narrow a kernel finds no neighbours, and too wide a one flattens the sine.
sine = pd.DataFrame({"x": rng.uniform(-2 * np.pi, 2 * np.pi, 600)})
sine["y"] = np.sin(sine["x"]) + rng.normal(0, 0.2, 600)
smoothed = {}
for method in ("locpoly", "ksmooth"):
    for bandwidth in (0.01, 0.5, 3):
        smoother = cx.train(
            "y ~ x", sine[:300], method, params={"bandwidth": bandwidth}, control="none"
        )
        smoothed[method, bandwidth] = test = smoother.evaluate(sine[300:])
        print(f"{method} at {bandwidth}: RMSE {test['RMSE']:.3f}", *test.notes)
cx.boundary_plot(cx.train("y ~ x", sine[:300], "locpoly"))

# %% 4. Choosing k
# Near the best, many values of k score almost alike, so each way of resampling picks another.
odd = {"k": range(1, 450, 2)}
first_rows = cx.TrainControl(index=[range(750)])
ways = {
    "one hold-out": {"control": cx.TrainControl("LGOCV", number=1)},
    "given rows": {"control": first_rows},
    "50/50 split": {"control": cx.TrainControl("LGOCV", number=1, p=0.5)},
    "10-fold": {"control": "cv"},
    "50-fold, one core": {"control": cx.TrainControl("cv", number=50), "n_jobs": 1},
    "50-fold, all cores": {"control": cx.TrainControl("cv", number=50)},
    "given rows, by AUC": {"control": first_rows, "metric": "ROC"},
}
sweeps = {way: cx.train("Y ~ .", regions, "knn", tune_grid=odd, **how) for way, how in ways.items()}
for way, sweep in sweeps.items():
    print(
        f"{way}: k = {sweep.best_tune['k']}, {sweep.metric} {sweep.performance[sweep.metric]:.3f}"
    )
sweeps["10-fold"].plot()

# %% 5. The overfitting explorer
# Open [the page that this writes](explorer.html), and slide k. At 1 the boundary circles every
# point and the training error is zero, while the held-out error is at its worst.
sweeps["10-fold"].explore("explorer.html")
