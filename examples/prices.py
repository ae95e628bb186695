"""Prices, from a spreadsheet to an explanation"""

from pathlib import Path
from tempfile import TemporaryDirectory

import circumflex as cx

# %% 1. Read the sheet
# This stands in for your own file: a title, semicolons, decimal commas and a currency.
scratch = TemporaryDirectory()
folder = Path(scratch.name)
stock = cx.load_dataset("diamonds")[["carat", "cut", "color", "clarity", "price"]]
stock = stock.drop_duplicates().sample(4000, random_state=1)
cells = stock.assign(price=stock["price"].map("${}".format))
text = cells.to_csv(sep=";", decimal=",", index=False)
(folder / "stock.csv").write_text(f"Stock list\n\n{text}")
diamonds = cx.read_table(folder / "stock.csv")
print(diamonds.head(3))

# %% 2. Train
# Prices differ by factors rather than by amounts, so the model predicts their logarithm.
# `original_scale` turns its answers back into dollars.
known, fresh = cx.train_test_split(diamonds, "price", p=0.75, seed=1)
grid = {"n_trees": [150, 300], "interaction_depth": [4], "shrinkage": [0.1]}
folds = cx.TrainControl("cv", number=3)
fit = cx.train("log(price) ~ .", known, method="gbm", tune_grid=grid, control=folds)
scores = fit.evaluate(fresh, by="carat", original_scale=True)
print(scores.table.xs("MAE", level="score").round())

# %% 3. What moves the price?
# In the table, the clearest stones cost less than the flawed ones, because they are smaller. The
# effect keeps each stone's other columns as they are, and shows the reverse.
print(known.groupby("clarity", observed=True)["price"].mean()[["SI2", "IF"]].round())
clarity = cx.effect(fit, "clarity", original_scale=True)
clarity.plot()
cx.effect(fit, "carat", original_scale=True).plot()

# %% 4. Why this price?
# A stone's contributions add up to its prediction, from the mean of some training rows.
stone = fit.explain(fresh.head(1), original_scale=True)
print(stone)
stone.plot()
fit.explain(fresh.head(60), original_scale=True).plot()

# %% 5. Next month
# The saved model holds no rows. It still notices that the new list gives weights in grams, and
# it can be trained again once that is put right.
fit.save(folder / "prices.cx")
saved = cx.load(folder / "prices.cx")
moved = cx.drift(saved, fresh.assign(carat=fresh["carat"] * 0.2))
print(moved.round(2))
again = saved.refit(diamonds)
print(again.best_tune)
scratch.cleanup()
