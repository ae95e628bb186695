"""From a first classifier to a tuned forest"""

import numpy as np

import circumflex as cx

# %% 1. Nearest neighbours
# Fifty flowers predict fifty others. With `k = 5`, the probabilities are shares of the vote.
iris = cx.load_dataset("iris").sample(100, random_state=1)
known, unknown = iris[:50], iris[50:]
for k in (1, 5):
    flowers = cx.train("Species ~ .", known, method="knn", params={"k": k}, control="none")
    print(f"k = {k}: accuracy {flowers.evaluate(unknown)['Accuracy']:.2f}")
print(flowers.predict_proba(unknown).head())

# %% 2. Three estimates of a regression's error
# The error on the training rows is too small. A split gives an honest but noisy figure, and
# cross-validation a steadier one.
errors = {}
for name, outcome in {"diamonds": "price", "boston": "medv"}.items():
    table = cx.load_dataset(name)
    training, testing = cx.train_test_split(table, outcome, p=0.8, seed=1)
    whole = cx.train(f"{outcome} ~ .", table, method="lm", control="cv")
    part = cx.train(f"{outcome} ~ .", training, method="lm", control="none")
    errors[name] = {
        "in sample": whole.evaluate(table)["RMSE"],
        "80/20 split": part.evaluate(testing)["RMSE"],
        "10-fold": whole.performance["RMSE"],
    }
    print(name, {way: f"{rmse:.7g}" for way, rmse in errors[name].items()})

# %% 3. Cut-offs and the ROC curve
# A higher cut-off calls fewer echoes mines. The ROC curve shows every cut-off at once.
sonar = cx.load_dataset("sonar")
training, testing = cx.train_test_split(sonar, "Class", p=0.6, seed=1)
logistic = cx.train("Class ~ .", training, method="glm", metric="ROC", control="cv")
for cut_off in (0.1, 0.5, 0.9):
    print(
        f"Cut-off {cut_off}",
        logistic.with_threshold(cut_off).evaluate(testing).confusion_matrix.table,
        sep="\n",
    )
cx.roc(score=logistic.predict_proba(testing), observed=testing["Class"]).plot()
print(logistic)

# %% 4. One tree
tree = cx.train("Class ~ .", sonar, method="rpart", params={"cp": 0.01}, control="none")
print(tree.final_model)
print(tree.evaluate(sonar).confusion_matrix.table)
cx.tree_plot(tree)

# %% 5. Tuning a forest
# The default grid, a longer one, and one of your own.
folds = cx.TrainControl("cv", number=5)
grid = {"mtry": [2, 3, 7], "split_rule": ["gini"], "min_node_size": [1, 5, 10]}
for settings in ({}, {"tune_length": 5}, {"tune_grid": grid}):
    forest = cx.train("Class ~ .", sonar, method="ranger", control=folds, **settings)
    forest.plot()
print(forest)

# %% 6. Missing values
# Nothing is dropped in silence. Each step is learned anew in each resample.
cars = cx.load_dataset("mtcars")
cars["hp"] = cars["hp"].mask(np.random.default_rng(1).permutation(len(cars)) < 10)
try:
    cx.train("mpg ~ .", cars, method="lm")
except cx.CircumflexError as error:
    print(refusal := error)
for steps in ("medianImpute", "knnImpute", ["knnImpute", "center", "scale", "pca"]):
    mileage = cx.train("mpg ~ .", cars, method="lm", preprocess=steps)
    print(steps, f"RMSE {mileage.performance['RMSE']:.2f}")
print(mileage)

# %% 7. Five methods on the same folds
churn = cx.load_dataset("churn")
training, testing = cx.train_test_split(churn, "churn", p=0.5, seed=1)
methods = ["glmnet", "ranger", "knn", "svmRadial", "naive_bayes"]
comparison = cx.compare("churn ~ . - state", training, methods, metric="ROC", control=folds)
print(comparison)
comparison.plot()
print(comparison.best.predict_proba(testing).head())
