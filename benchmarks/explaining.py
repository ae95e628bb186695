"""`explain` beside shap's `Explainer`, in CPU time: `python -m benchmarks.explaining`.

Both explain 100 rows of one boosted model with 20 columns, against the same 100 background rows.
shap is no dependency. Install it apart, and put that folder on PYTHONPATH:

    pip install --no-deps --target FOLDER shap slicer tqdm
"""

import time

import numpy as np
import pandas as pd

import circumflex as cx

N_ROWS, N_COLUMNS = 100, 20


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def main():
    import shap

    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(size=(2000, N_COLUMNS))).add_prefix("x")
    # Friedman's first function, with a three-way term, which makes sampling necessary.
    y = 10 * np.sin(np.pi * x.x0 * x.x1) + 20 * (x.x2 - 0.5) ** 2 + 10 * x.x3 * x.x4 * x.x5
    y += rng.normal(size=len(x))
    params = {"n_trees": 150, "interaction_depth": 4, "shrinkage": 0.1}
    fit = cx.train(x, y, "gbm", params=params, control="none", n_jobs=1)
    rows, background = x[:N_ROWS], x[-100:]
    explainer = shap.Explainer(lambda cells: fit.predict(cells).to_numpy(), background, seed=0)
    # Neither pays for compiling.
    explainer(rows[:1], silent=True), fit.explain(rows[:1], background)
    ours, our_time = timed(lambda: fit.explain(rows, background).contributions.to_numpy())
    # With bounds, which here never bind, the trees' own method is not used.
    bounds = cx.TrainControl("none", prediction_bounds=(-1e9, 1e9))
    opaque = cx.train(x, y, "gbm", params=params, control=bounds, n_jobs=1)
    sampled, sampling_time = timed(lambda: opaque.explain(rows, background).contributions)
    theirs, their_time = timed(lambda: explainer(rows, silent=True).values)
    print(f"explain, exactly from the trees: {our_time:.2f} s")
    others = {"explain, by sampling": (sampled, sampling_time), "shap": (theirs, their_time)}
    for name, (values, seconds) in others.items():
        error = np.sqrt(np.mean((np.asarray(values) - ours) ** 2))
        print(f"{name}: {seconds:.2f} s, with a root mean squared error of {error:.4f}")


if __name__ == "__main__":
    main()
