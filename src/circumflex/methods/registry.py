"""Finding a method by its name, or what to use for one of caret's that we do not have.

A method's module is imported only when it is asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError, either, fold_name, keyword, unknown
from circumflex.core.method import Method
from circumflex.formula.expression import NO_RANDOM_EFFECTS

ENTRY_POINT_GROUP = "circumflex.methods"

BUILT_IN = {
    "null": "linear:Null",
    "lm": "linear:Lm",
    "glm": "linear:Glm",
    "polr": "linear:Polr",
    "rq": "linear:Rq",
    "glm.nb": "linear:GlmNb",
    "glmnet": "penalised:Glmnet",
    "sparseRidge": "penalised:SparseRidge",
    "multinom": "penalised:Multinom",
    "ridge": "penalised:Ridge",
    "lasso": "penalised:Lasso",
    "enet": "penalised:Enet",
    "rlm": "linear:Rlm",
    "bayesglm": "linear:Bayesglm",
    "lmStepAIC": "penalised:LmStepAic",
    "glmStepAIC": "penalised:GlmStepAic",
    "leapForward": "penalised:LeapForward",
    "leapBackward": "penalised:LeapBackward",
    "pcr": "penalised:Pcr",
    "pls": "penalised:Pls",
    "lda": "discriminant:Lda",
    "qda": "discriminant:Qda",
    "naive_bayes": "discriminant:NaiveBayes",
    "pam": "discriminant:Pam",
    "knn": "neighbours:Knn",
    "svmLinear": "svm:SvmLinear",
    "svmRadial": "svm:SvmRadial",
    "svmPoly": "svm:SvmPoly",
    "nnet": "neural:Nnet",
    "avNNet": "neural:AvNnet",
    "mlpAdam": "neural:MlpAdam",
    "gaussprARD": "gaussian_process:GaussprArd",
    "gam": "smoothers:Gam",
    "earth": "splines:Earth",
    "fda": "splines:Fda",
    "rpart": "trees:Rpart",
    "rpart2": "trees:Rpart2",
    "C5.0": "trees:C50",
    "cubist": "trees:Cubist",
    "cforest": "forests:Cforest",
    "ctree": "trees:Ctree",
    "rf": "forests:Rf",
    "ranger": "forests:Ranger",
    "gbm": "boosting:Gbm",
    "lightgbm": "boosting:Lightgbm",
    "ebm": "boosting:Ebm",
    "xgbTree": "boosting:XgbTree",
    "catboost": "boosting:Catboost",
    "treebag": "bagging:Treebag",
    "bagEarth": "bagging:BagEarth",
    "bagFDA": "bagging:BagFda",
    "coxph": "linear:Coxph",
    "fineGray": "linear:FineGray",
    "survreg": "linear:Survreg",
    "snaive": "series:Snaive",
    "ets": "series:Ets",
    "theta": "series:Theta",
    "loess": "smoothers:LoessMethod",
    "locpoly": "smoothers:Locpoly",
    "ksmooth": "smoothers:Ksmooth",
}
#: The methods that are made for one kind of outcome, and that `compare` and `auto` try for it.
SPECIALISTS = {
    "survival": ["coxph", "survreg"],
    "delayed entry": ["coxph"],
    "competing risks": ["coxph", "fineGray"],
    "competing risks with delayed entry": ["coxph"],
    "ordered classes": ["polr"],
    "quantiles": ["rq"],
    "forecast": ["ets", "theta"],
}
#: Other names for the same model.
ALIASES = {
    "nb": "naive_bayes",
    "mars": "earth",
    "lars": "lasso",
    "kernelpls": "pls",
    "widekernelpls": "pls",
    "parRF": "rf",
    "svmRadialCost": "svmRadial",
}
#: caret's names for one of our methods with another default grid, or for fewer tasks.
VARIANTS = {
    "simpls": "penalised:Simpls",
    "svmLinear2": "svm:SvmLinear2",
    "gcvEarth": "splines:GcvEarth",
    "bagEarthGCV": "bagging:BagEarthGcv",
    "bagFDAGCV": "bagging:BagFdaGcv",
}

_registered: dict[str, Method] = {}


def register_method(method: Method | type[Method]) -> None:
    """Make a method of your own known by its name, to `train`, `compare` and `list_methods`.

    It wins over a built-in method of the same name.

    >>> import circumflex as cx
    >>> from sklearn.linear_model import HuberRegressor
    >>> class Huber(cx.Method):
    ...     name, tasks = "huber", ("regression",)
    ...     def build(self, params, task):
    ...         return HuberRegressor()
    >>> cx.register_method(Huber)
    >>> "huber" in cx.list_methods().index
    True
    """
    instance = _instance(method)
    if not instance.name:
        raise CircumflexError(f"{type(instance).__name__} has no name. Set its `name` attribute.")
    _registered[instance.name] = instance


def method_names() -> list[str]:
    own = list(dict.fromkeys([*_registered, *_plug_ins()]))
    taken = set(map(fold_name, own))
    return [*(name for name in BUILT_IN if fold_name(name) not in taken), *own]


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name in VARIANTS


def built_in_method(name: str) -> Method:
    """Our method of exactly that name, whatever the user has registered."""
    path = BUILT_IN.get(name) or VARIANTS[name]
    return _instance(EntryPoint(name, f"circumflex.methods.{path}", "").load())


def own_method(name: str) -> Method | None:
    """The user's registered method of that name, or else a plug-in's."""
    if found := _spelled(name, _registered):
        return _registered[found]
    found = _spelled(name, _plug_ins())
    return _instance(_plug_ins()[found].load()) if found else None


def get_method(method: Any) -> Method:
    """The method that a name, a `Method` or a scikit-learn estimator stands for."""
    if isinstance(method, str):
        return _named(method)
    if isinstance(method, Method) or (isinstance(method, type) and issubclass(method, Method)):
        return _instance(method)
    from circumflex.methods.adapter import EstimatorMethod

    return EstimatorMethod(method)


def list_methods() -> pd.DataFrame:
    """Every method, with its parameters and what it can do.

    >>> import circumflex as cx
    >>> cx.list_methods().loc["knn", "parameters"]
    'k'
    """
    rows = {
        name: {
            "label": method.label or name,
            "tasks": ", ".join(method.tasks),
            "parameters": ", ".join(parameter.name for parameter in method.parameters),
            "weights": method.weights,
            "missing_values": method.missing_values,
            "categories": method.categories,
        }
        for name in method_names()
        for method in [_named(name)]
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _named(name: str) -> Method:
    if method := own_method(name):
        return method
    if ours := _spelled(name, [*BUILT_IN, *ALIASES, *VARIANTS]):
        return built_in_method(ALIASES.get(ours, ours))
    if carets := _spelled(name, SUBSTITUTES):
        raise CircumflexError(f"caret's method '{carets}' is not built in. {SUBSTITUTES[carets]}")
    if of_r := _spelled(name, R_FUNCTIONS):
        raise CircumflexError(f"R's '{of_r}' is not a method here. {R_FUNCTIONS[of_r]}")
    raise unknown("method", name, [*method_names(), *ALIASES, *VARIANTS])


def _spelled(name: str, known: Collection[str]) -> str | None:
    """The member of `known` that `name` spells, without regard to case or underscores."""
    if name in known:
        return name
    return next((each for each in known if fold_name(each) == fold_name(name)), None)


@functools.cache
def _plug_ins() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _instance(method: Any) -> Method:
    instance = method() if isinstance(method, type) else method
    if not isinstance(instance, Method):
        raise CircumflexError(f"{method!r} is not a method. Subclass circumflex.Method.")
    return instance


def _ours(method: str, how: str = "") -> str:
    return f"The nearest is '{method}', {how}." if how else f"The nearest is '{method}'."


def _with_step(name: str) -> str:
    return either(f'with preprocess="{name}"', f"with --preprocess {name}")


def _theirs(module: str, *estimators: str) -> str:
    return f"Pass {' or '.join(estimators)}, from sklearn.{module}, as the method."


_SHRUNKEN_LDA = 'LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")'

#: Each piece of advice, and the names that get it.
ADVICE = {
    # Linear models
    _ours("lasso"): "lars2 relaxo blasso blassoAveraged spikeslab",
    _ours("glmnet"): "glmnet_h2o penalized msaenet glmboost BstLm regLogistic sdwd sparseLDA "
    "PenalizedLDA smda",
    _ours("glmnet", 'with params={"alpha": 0}'): "plr",
    _ours("leapForward"): "leapSeq foba",
    _ours("pls"): "spls gpls plsRglm superpc",
    _ours("lm", _with_step("ica")): "icr",
    _ours("glmStepAIC", "or cx.bag of it"): "randomGLM",
    _ours("rq"): "rqlasso rqnc",
    _ours("polr"): "ordinalNet vglmAdjCat vglmContRatio vglmCumulative",
    _theirs("linear_model", "BayesianRidge()"): "bridge",
    _theirs("linear_model", "ARDRegression()"): "rvmLinear",
    _theirs("linear_model", "LinearRegression(positive=True)"): "nnls",
    _theirs("linear_model", "RidgeClassifier()"): "lssvmLinear",
    # Smooth curves
    _ours("gam"): "bam gamLoess gamSpline gamboost bstSm",
    # Discriminants
    _ours("lda"): "lda2 Linda amdai",
    _ours("lda", "within cx.rfe"): "stepLDA",
    _ours("lda", _with_step("pca")): "slda RFlda",
    _ours("qda"): "QdaCov hda",
    _ours("qda", "within cx.rfe"): "stepQDA",
    _ours("fda"): "mda rmda loclda",
    _ours("pam"): "rocc",
    _theirs("discriminant_analysis", _SHRUNKEN_LDA): "pda pda2 sda rlda rrlda Mlda",
    _theirs("discriminant_analysis", "QuadraticDiscriminantAnalysis(reg_param=0.1)"): "rda hdrda "
    "hdda CSimca RSimca",
    _ours("naive_bayes"): "dda binda awnb awtan manb nbDiscrete nbSearch tan tanSearch",
    # Neighbours and kernels
    _ours("knn"): "ownn snn lvq protoclass xyf",
    _theirs(
        "neighbors",
        'KNeighborsClassifier(weights="distance")',
        'KNeighborsRegressor(weights="distance")',
    ): "kknn",
    _ours("svmLinear"): "dwdLinear",
    _ours("svmPoly"): "dwdPoly lssvmPoly rvmPoly",
    _ours("svmRadial"): "dwdRadial lssvmRadial rvmRadial rbf rbfDDA",
    _ours("svmRadial", f"with 'sigma' in {either('tune_grid', '--grid')}"): "svmRadialSigma",
    _ours("svmLinear", _with_step("tfidf")): "svmBoundrangeString svmExpoString svmSpectrumString",
    _theirs("svm", "LinearSVC()", "LinearSVR()"): "svmLinear3",
    _theirs("svm", 'LinearSVC(class_weight="balanced")'): "svmLinearWeights2",
    _theirs("svm", 'SVC(kernel="linear", class_weight="balanced")'): "svmLinearWeights",
    _theirs("svm", 'SVC(class_weight="balanced")'): "svmRadialWeights",
    _theirs("kernel_ridge", 'KernelRidge(kernel="poly")'): "krlsPoly",
    _theirs("kernel_ridge", 'KernelRidge(kernel="rbf")'): "krlsRadial",
    _theirs("gaussian_process", "GaussianProcessClassifier()", "GaussianProcessRegressor()"): (
        "gaussprLinear gaussprPoly"
    ),
    _ours("gaussprARD", 'with params={"spread": 0}'): "gaussprRadial vbmpRadial",
    # Networks
    _ours("nnet"): "mlp mlpWeightDecay brnn elm ppr monmlp",
    _ours("nnet", _with_step("pca")): "pcaNNet",
    _ours(
        "mlpAdam"
    ): "mlpML mlpWeightDecayML mlpSGD mlpKerasDecay mlpKerasDecayCost mlpKerasDropout "
    "mlpKerasDropoutCost mxnet mxnetAdam neuralnet dnn",
    # Trees and rules
    _ours("rpart"): "evtree partDSA rpartScore PRIM",
    _ours(
        "rpart", either('with TrainControl(selection="oneSE")', "with --selection oneSE")
    ): "rpart1SE",
    _ours("rpart", f"with {keyword('weights')} for the costs"): "rpartCost",
    _ours("rpart2", 'with params={"max_depth": 1}'): "OneR",
    _ours("ctree"): "chaid",
    _ours("ctree", f"with 'max_depth' in {either('tune_grid', '--grid')}"): "ctree2",
    _ours("C5.0", 'with params={"trials": 1, "model": "tree", "winnow": False}'): "C5.0Tree "
    "J48 LMT",
    _ours("C5.0", 'with params={"trials": 1, "model": "rules", "winnow": False}'): "C5.0Rules "
    "JRip PART",
    _ours("C5.0", f"with {keyword('weights')} for the costs"): "C5.0Cost",
    _ours("C5.0", "whose rules are not fuzzy"): "FH.GBML FRBCS.CHI FRBCS.W SLAVE",
    _ours("cubist"): "M5 M5Rules",
    _ours("cubist", "whose rules are not fuzzy"): "ANFIS DENFIS FIR.DM FS.HGD GFS.FR.MOGUL "
    "GFS.LT.RS GFS.THRIFT HYFIS SBC WM",
    _ours("earth", 'with params={"degree": 2}'): "pre nodeHarvest rfRules logreg",
    # Ensembles
    _ours("treebag", "and cx.bag bags any other method"): "bag AdaBag logicBag",
    _ours("ranger"): "Rborist RRF RRFglobal wsrf rFerns ordinalRF ORFlog ORFpls ORFridge ORFsvm "
    "rotationForest rotationForestCp",
    _ours("ranger", 'with params={"split_rule": "extratrees"}'): "extraTrees",
    _ours("lightgbm", f"with {keyword('quantiles')}"): "qrf qrnn",
    _ours("gbm"): "gbm_h2o blackboost bstTree bartMachine LogitBoost deepboost",
    _ours("xgbTree"): "xgbDART",
    _ours("glmnet", "which has the same two penalties"): "xgbLinear",
    _theirs("ensemble", "AdaBoostClassifier()"): "ada adaboost AdaBoost.M1",
}

SUBSTITUTES = {name: advice for advice, names in ADVICE.items() for name in names.split()}

#: The same for R's modelling functions that caret has no method for.
R_FUNCTIONS = {
    name: advice
    for advice, names in {
        "Use 'glm'.": "lrm logistic logit",
        "Use 'lm'.": "ols",
        "Use 'polr'.": "orm clm",
        "Use 'coxph'.": "cph cox",
        "Use 'survreg'.": "psm aft flexsurvreg",
        "Use 'ranger'.": "rfsrc",
        "Use 'bayesglm', which also stays finite under separation.": "logistf brglm",
        f"Use 'coxph', and name the event in {keyword('positive')}.": "CSC",
        f"Use 'fineGray', and name the event in {keyword('positive')}.": "crr FGR cmprsk",
        f"Use 'glm'. {NO_RANDOM_EFFECTS}": "glmer glmmTMB geeglm gee",
        f"Use 'lm'. {NO_RANDOM_EFFECTS}": "lmer lme",
        f"Use 'coxph'. {NO_RANDOM_EFFECTS}": "coxme",
    }.items()
    for name in names.split()
}
