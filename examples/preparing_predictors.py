"""Preparing predictors"""

import numpy as np

import circumflex as cx

# %% 1. Time slices and weights
# Each window of 20 rows is followed by the 10 that it is tested on.
slices = cx.create_time_slices(range(40), initial_window=20, horizon=10)
print(slices[0].train, slices[0].test, sep="\n")

# %%
# Weights count in the fit and in the scores. Here, later years count more.
wage = cx.load_dataset("wage")
weighted = cx.train("wage ~ age + education", wage, method="lm", weights=wage["year"] - 2002)
print(weighted)

# %% 2. Indicators, near-zero variance and splines
print(cx.DummyVars("~ jobclass").fit_transform(wage).head(3))
print(cx.near_zero_var(wage, save_metrics=True))
print(cx.model_matrix("~ bs(age, df=3)", wage).head(3))
cx.boundary_plot(cx.train("wage ~ bs(age, df=3)", wage, method="lm"))

# %% 3. The training set's figures
# The test set is standardised with the training set's mean, so its own is not quite zero.
training, testing = cx.train_test_split(cx.load_dataset("spam"), "type", p=0.75, seed=1)
standardise = cx.Preprocess(["center", "scale"]).fit(training)
print(standardise.transform(testing)["capitalAve"].agg(["mean", "std"]))
box_cox = cx.Preprocess("BoxCox").fit(training)
print(box_cox)
cx.feature_plot(box_cox.transform(training), columns="capitalAve")

# %%
# Imputation changes the missing cells and no others.
hidden = np.random.default_rng(1).random(len(training)) < 0.05
gapped = training.assign(capitalAve=training["capitalAve"].mask(hidden))
filled = cx.Preprocess("knnImpute").fit_transform(gapped)
print((filled["capitalAve"] - training["capitalAve"])[hidden].quantile([0.25, 0.5, 0.75]))

# %% 4. Correlation and principal components
cars = cx.load_dataset("mtcars")
pairs = cars.corr().where(np.triu(np.ones((11, 11), dtype=bool), 1)).stack()
print(pairs[pairs.abs() > 0.85])
print("To drop:", cx.find_correlation(cars, cutoff=0.85))

# %%
alzheimer = cx.load_dataset("alzheimer")
markers = alzheimer.filter(regex="^IL")
components = cx.Preprocess("pca", thresh=0.9).fit(markers)
print(components)
choices = {
    "all": {"method": "glm"},
    "pca": {"method": "glm", "preprocess": cx.Preprocess("pca", thresh=0.8)},
}
with_and_without = cx.compare(markers, alzheimer["Class"], choices)
print(with_and_without)

# %% 5. Old Faithful
training, testing = cx.train_test_split(cx.load_dataset("faithful"), "eruptions", p=0.5, seed=1)
geyser = cx.train("eruptions ~ waiting", training, method="lm")
print(geyser.final_model)
waits = {"waiting": [30, 60]}
print(geyser.predict_interval(waits, 0.95, kind="t").assign(predicted=geyser.predict(waits)))
print({"training": geyser.evaluate(training)["RMSE"], "test": geyser.evaluate(testing)["RMSE"]})

# %% 6. Patterns in the row order
# The strength of concrete moves in steps down the table, and some of that is left in the residuals.
concrete = cx.load_dataset("concrete")
cx.feature_plot(concrete, kind="order", columns="compressive_strength", color="fly_ash")
strength = cx.train("compressive_strength ~ .", concrete, method="lm")
cx.diagnostic_plot(strength, "order", color="age")
cx.feature_plot(concrete, kind="histogram", columns="superplasticizer")
