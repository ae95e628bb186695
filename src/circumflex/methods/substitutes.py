"""What to use for each of caret's methods that we do not have."""

from __future__ import annotations


def _ours(method: str, how: str = "") -> str:
    return f"The nearest is '{method}'{how and ', ' + how}."


def _theirs(module: str, *estimators: str) -> str:
    return f"Pass {' or '.join(estimators)}, from sklearn.{module}, as the method."


_MLP = _theirs("neural_network", "MLPClassifier()", "MLPRegressor()")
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
    _ours("lm", 'with preprocess="ica"'): "icr",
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
    _ours("lda", 'with preprocess="pca"'): "slda RFlda",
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
    _ours("svmRadial", "with 'sigma' in tune_grid"): "svmRadialSigma",
    _ours("svmLinear", 'with preprocess="tfidf"'): "svmBoundrangeString svmExpoString "
    "svmSpectrumString",
    _theirs("svm", "LinearSVC()", "LinearSVR()"): "svmLinear3",
    _theirs("svm", 'LinearSVC(class_weight="balanced")'): "svmLinearWeights2",
    _theirs("svm", 'SVC(kernel="linear", class_weight="balanced")'): "svmLinearWeights",
    _theirs("svm", 'SVC(class_weight="balanced")'): "svmRadialWeights",
    _theirs("kernel_ridge", 'KernelRidge(kernel="poly")'): "krlsPoly",
    _theirs("kernel_ridge", 'KernelRidge(kernel="rbf")'): "krlsRadial",
    _theirs("gaussian_process", "GaussianProcessClassifier()", "GaussianProcessRegressor()"): (
        "gaussprLinear gaussprPoly gaussprRadial vbmpRadial"
    ),
    # Networks
    _ours("nnet"): "mlp mlpWeightDecay brnn elm ppr monmlp",
    _ours("nnet", 'with preprocess="pca"'): "pcaNNet",
    _MLP: "mlpML mlpWeightDecayML mlpSGD mlpKerasDecay mlpKerasDecayCost mlpKerasDropout "
    "mlpKerasDropoutCost mxnet mxnetAdam neuralnet dnn",
    # Trees and rules
    _ours("rpart"): "evtree partDSA rpartScore PRIM",
    _ours("rpart", 'with TrainControl(selection="oneSE")'): "rpart1SE",
    _ours("rpart", "with weights= for the costs"): "rpartCost",
    _ours("rpart2", 'with params={"max_depth": 1}'): "OneR",
    _ours("ctree"): "chaid",
    _ours("ctree", "with 'max_depth' in tune_grid"): "ctree2",
    _ours("C5.0", 'with params={"trials": 1, "model": "tree", "winnow": False}'): "C5.0Tree "
    "J48 LMT",
    _ours("C5.0", 'with params={"trials": 1, "model": "rules", "winnow": False}'): "C5.0Rules "
    "JRip PART",
    _ours("C5.0", "with weights= for the costs"): "C5.0Cost",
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
    _ours("lightgbm", "with quantiles="): "qrf qrnn",
    _ours("gbm"): "gbm_h2o blackboost bstTree bartMachine LogitBoost deepboost",
    _ours("xgbTree"): "xgbDART",
    _ours("glmnet", "which has the same two penalties"): "xgbLinear",
    _theirs("ensemble", "AdaBoostClassifier()"): "ada adaboost AdaBoost.M1",
}

SUBSTITUTES = {name: advice for advice, names in ADVICE.items() for name in names.split()}
