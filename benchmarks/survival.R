# Prints the seconds and the best concordance of one search through glmnet or ranger, on one thread.
# Usage: Rscript survival.R METHOD TABLE.csv GRID.csv [own]. The table has time, status, fold and the predictors.
# With `own`, glmnet walks its own path and interpolates the penalties, as under caret.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(survival); library(arguments[1], character.only = TRUE)})
table <- read.csv(arguments[2])
grid <- read.csv(arguments[3])
x <- as.matrix(table[, !names(table) %in% c("time", "status", "fold")])
y <- Surv(table$time, table$status)

# Each candidate's risks for the rows `asked`. One path serves all the penalties of an alpha.
risks <- function(grid, known, asked) {
  if (arguments[1] == "ranger") return(sapply(grid$mtry, function(mtry) {
    fit <- ranger(x = x[known, ], y = y[known], mtry = mtry, num.trees = grid$n_trees[1], min.node.size = 15,
                  num.threads = 1, oob.error = FALSE)
    rowSums(predict(fit, x[asked, ], num.threads = 1)$chf)
  }))
  do.call(cbind, lapply(split(grid, grid$alpha), function(part) {
    fit <- glmnet(x[known, ], y[known], "cox", alpha = part$alpha[1], lambda = if (is.na(arguments[4])) part$penalty,
                  cox.ties = "efron")
    predict(fit, x[asked, ], s = part$penalty)
  }))
}
set.seed(1)
started <- proc.time()[["elapsed"]]
scores <- rowMeans(sapply(unique(table$fold), function(fold) {
  held <- table$fold == fold
  apply(risks(grid, !held, held), 2, function(risk) concordancefit(y[held], risk, reverse = TRUE, std.err = FALSE)$concordance)
}))
final <- risks(grid[which.max(scores), ], TRUE, 1:2)
cat("\n", proc.time()[["elapsed"]] - started, max(scores), "\n")
