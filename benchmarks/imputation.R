# Seconds for mice to impute a table, fit a logistic regression to each completed one, and pool them.
suppressMessages(library(mice))
given <- commandArgs(TRUE)
rows <- read.csv(given[1], stringsAsFactors = TRUE, na.strings = "")
formula <- reformulate(setdiff(names(rows), "y"), "y")
cat(system.time({
  tables <- mice(rows, m = as.integer(given[2]), maxit = as.integer(given[3]), printFlag = FALSE)
  pool(lapply(complete(tables, "all"), function(each) glm(formula, binomial, each)))
})[["elapsed"]])
