# Prints the least seconds of some fits by survival, and the first coefficient.
# Usage: Rscript hazards.R METHOD FORMULA TABLE.csv
arguments <- commandArgs(trailingOnly = TRUE)
library(survival)
table <- read.csv(arguments[3])
table$cause <- factor(table$cause)
formula <- as.formula(arguments[2])
fit <- function() {
  if (arguments[1] == "coxph") return(coxph(formula, table))
  long <- finegray(formula, table, etype = "1")
  coxph(update(formula, Surv(fgstart, fgstop, fgstatus) ~ .), long, weights = fgwt)
}
seconds <- replicate(if (arguments[1] == "coxph") 5 else 1, system.time(model <<- fit())[["elapsed"]])
cat("\n", min(seconds), coef(model)[1], "\n")
