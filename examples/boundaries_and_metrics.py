"""Boundaries, collinearity and your own metric"""

import numpy as np

import circumflex as cx

# %% 1. Two prices
# The prices alone do little better than always saying CH, whatever the boundary's shape.
juice = cx.load_dataset("oj")
cx.feature_plot(juice, "Purchase")
for terms in ("PriceCH + PriceMM", "PriceCH * PriceMM", "poly(PriceCH, 2) + poly(PriceMM, 3)"):
    prices = cx.train(f"Purchase ~ {terms}", juice, method="glm", control="cv")
    print(
        f"{prices.performance['Accuracy']:.3f} against {prices.baseline['Accuracy']:.3f}: {terms}"
    )
    cx.boundary_plot(prices)

# %% 2. All predictors
# Five columns are sums of others. The printout names them.
everything = cx.train("Purchase ~ .", juice, method="glm", metric="ROC", control="cv")
print(everything)
redundant = cx.find_linear_combos(cx.model_matrix("Purchase ~ .", juice))
print(redundant)
cx.roc(everything).plot()

# %% 3. Four classifiers in one table
reduced = juice.drop(columns=redundant.remove)
methods = {"glm": {}, "knn": {"tune_grid": {"k": range(1, 31)}}, "lda": {}, "qda": {}}
classifiers = cx.compare("Purchase ~ .", reduced, methods, control="cv")
print(classifiers)
regressions = cx.compare("medv ~ .", cx.load_dataset("boston"), ["lm", "knn"], control="cv")
print(regressions)

# %% 4. Six kinds of glass
training, testing = cx.train_test_split(cx.load_dataset("glass"), "Type", p=0.9, seed=1)
glass = cx.compare("Type ~ .", training, ["multinom", "knn", "lda", "qda"], control="cv")
print(glass)
glass.best.evaluate(testing).plot()


# %% 5. Metrics of your own
# A metric is a function of the held-out predictions, and a direction.
def distance_from_perfect(held_out):
    pair = {
        "predicted": held_out.predicted,
        "observed": held_out.observed,
        "positive": held_out.positive,
    }
    return np.hypot(1 - cx.sensitivity(**pair), 1 - cx.specificity(**pair))


distance = cx.Metric("Distance", distance_from_perfect, maximize=False)
nearest = cx.train("Class ~ .", cx.load_dataset("sonar"), "knn", metric=distance, tune_length=5)
print(nearest)

# %%
worst = cx.Metric(
    "WorstMiss", lambda rows: abs(rows.observed - rows.predicted).max(), maximize=False
)
boston = cx.load_dataset("boston")
safest = cx.train("medv ~ .", boston, "pls", preprocess="scale", metric=worst, tune_length=8)
print(safest.best_tune)
safest.plot()
