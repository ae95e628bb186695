"""Split, preprocess, tune, score and compare models in one call.

The public names load on first use, so that importing this package is instant.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "core.errors": "CircumflexError CircumflexWarning",
    "core.method": "Method Parameter",
    "tables.datasets": "load_dataset list_datasets",
    "tables.reading": "read_table",
    "resampling.control": "TrainControl",
    "resampling.splitting": "train_test_split create_data_partition create_folds "
    "create_multi_folds create_resample create_time_slices group_k_fold",
    "metrics.metric": "Metric",
    "metrics.confusion": "confusion_matrix",
    "metrics.functions": "sensitivity specificity precision recall post_resample",
    "metrics.filters": "col_auc filter_var_imp",
    "preprocess.preprocess": "Preprocess",
    "preprocess.indicators": "DummyVars model_matrix",
    "preprocess.filters": "near_zero_var find_correlation find_linear_combos",
    "methods.registry": "list_methods register_method",
    "methods.bagging": "bag",
    "results.trained": "TrainedModel",
    "results.curves": "roc roc_test precision_recall calibration lift",
    "results.thresholds": "thresholder",
    "results.importance": "var_imp",
    "results.resamples": "resamples",
    "results.model_file": "load",
    "report.plots.features": "feature_plot",
    "report.plots.boundary": "boundary_plot",
    "report.plots.scores": "roc_plot",
    "report.plots.tree": "tree_plot",
    "report.plots.diagnostics": "diagnostic_plot",
    "report.plots.learning": "learning_curve",
    "workflows.train": "train",
    "workflows.compare": "compare",
    "workflows.rfe": "rfe",
    "workflows.stack": "stack",
    "workflows.trainer": "Trainer",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = [*_MODULES, "testing"]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("circumflex.testing")
    if name not in _MODULES:
        raise AttributeError(f"module 'circumflex' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"circumflex.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
