# Prints the seconds and the best score of caret's train() for one workload, on one thread.
# Usage: Rscript caret.R WORKLOAD_AS_JSON TABLE.csv
arguments <- commandArgs(trailingOnly = TRUE)
workload <- jsonlite::fromJSON(arguments[1])
table <- read.csv(arguments[2], stringsAsFactors = TRUE)

# Loading packages is no part of the time.
needed <- c("caret", caret::getModelInfo(workload$method, regex = FALSE)[[1]]$library)
for (package in needed) suppressMessages(library(package, character.only = TRUE))

steps <- workload$k_from_to_by
settings <- Filter(Negate(is.null), list(
  method = workload$method,
  preProcess = workload$preprocess,
  trControl = trainControl(workload$resampling, workload$number),
  tuneLength = workload$tune_length,
  tuneGrid = if (!is.null(steps)) data.frame(k = seq(steps[1], steps[2], steps[3])),
  num.threads = if (workload$method == "ranger") 1,
  verbose = if (workload$method == "gbm") FALSE,
  trace = if (workload$method %in% c("avNNet", "lmStepAIC", "glmStepAIC")) FALSE
))
set.seed(1)
started <- proc.time()[["elapsed"]]
fit <- suppressWarnings(do.call(train, c(list(as.formula(workload$formula), table), settings)))
cat("\n", proc.time()[["elapsed"]] - started, getTrainPerf(fit)[[1]], "\n")
