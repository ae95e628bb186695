"""Spam, wages and orange juice"""

import numpy as np
import pandas as pd

import circumflex as cx

# %% 1. Spam
# `spam` is the positive class without being told, so the coefficients are its log-odds.
spam = cx.load_dataset("spam")
spam_training, spam_testing = cx.train_test_split(spam, "type", p=0.75, seed=1)
spam_filter = cx.train("type ~ credit + free", spam_training, method="glm")
print(spam_filter.final_model)
print(spam_filter.evaluate(spam_testing))
print(cx.create_folds(spam["type"], k=3, seed=1))
print(cx.create_resample(spam["type"], times=3, seed=1))

# %% 2. Wages
wage = cx.load_dataset("wage")
cx.feature_plot(wage, "wage", "pairs", columns=["age", "education", "jobclass"])
cx.feature_plot(wage, "wage", "scatter", columns="age", color="jobclass")
cx.feature_plot(wage, "education", "density", columns="wage")
for method in ("lm", "gbm"):
    earnings = cx.train("wage ~ . - logwage", wage, method=method, control="cv")
    print(method, f"RMSE {earnings.performance['RMSE']:.2f}")

# %%
# Left in, `logwage` gives the answer away. The printout says so before the scores.
leaky = cx.train("wage ~ .", wage, method="lm", control="cv")
print(leaky)

# %% 3. An iris tree
iris = cx.load_dataset("iris")
iris_tree = cx.train("Species ~ .", iris, method="rpart")
print(iris_tree.final_model)
cx.tree_plot(iris_tree)

# %% 4. Bagging
# Ten rough curves, each from a bootstrap sample, have a smoother mean.
ozone = cx.load_dataset("ozone")
curves = cx.train("temperature ~ ozone", ozone, cx.bag("loess", 10), params={"span": 0.2})
levels = pd.DataFrame({"ozone": np.linspace(1, 120, 200)})
ax = cx.boundary_plot(curves)
ax.plot(levels, curves.predict_members(levels), color="grey", lw=0.5, zorder=0)
ax.set(xlim=(0, 120), ylim=(50, 105))

# %%
# Any method can be bagged, and three bags have names of their own.
trees = cx.train("temperature ~ .", ozone, cx.bag("ctree", 10), control="cv")
print(
    ozone[["temperature"]].assign(one=trees.predict_members()["bag1"], bag=trees.predict()).head()
)
bags = cx.compare("temperature ~ .", ozone, ["treebag", "bagEarth"], control="cv")
print(bags)
bagged_fda = cx.train("Species ~ .", iris, method="bagFDA", control="cv")
print(bagged_fda.performance)

# %% 5. Orange juice with missing cells
juice = cx.load_dataset("oj")
blank = np.random.default_rng(1).random((len(juice), 3)) < 0.03
juice[["PriceCH", "DiscMM", "LoyalCH"]] = juice[["PriceCH", "DiscMM", "LoyalCH"]].mask(blank)
training, testing = cx.train_test_split(juice, "Purchase", p=0.8, seed=1)
mars = cx.train("Purchase ~ .", training, method="earth", preprocess="knnImpute", positive="MM")
print(mars.final_model)
cx.var_imp(mars).plot()
print(mars.evaluate(testing))
