# riskRegression's scores of a Cox model on the table of survival_cases.json. Writes survival_scores.json.
suppressMessages({library(survival); library(riskRegression); library(jsonlite)})
cases <- read_json("survival_cases.json", simplifyVector = TRUE)
d <- as.data.frame(cases$table)
# Rounded predictors give tied risks.
fit <- coxph(Surv(time, status) ~ round(a) + colour, d[1:80, ], x = TRUE)
scores <- function(rows) {
  risks <- function(times) list(1 - t(summary(survfit(fit, rows), times, extend = TRUE)$surv))
  score <- function(times, ...) Score(risks(times), Hist(time, status) ~ 1, rows, times = times, null.model = FALSE, se.fit = FALSE, ...)
  at <- score(c(5, 12))
  whole <- score(seq(0, cases$training_horizon, length.out = 21), metrics = "brier", summary = "ibs")
  list(Brier = at$Brier$score$Brier, ROC = at$AUC$score$AUC, IntegratedBrier = tail(whole$Brier$score$IBS, 1))
}
cases$training_horizon <- sort(d$time[1:80])[ceiling(0.9 * 79) + 1]
new <- d[81:160, ]
agreement <- function(weights) concordance(Surv(time, status) ~ predict(fit, new), new, weights = weights, reverse = TRUE)$concordance
# A whole weight is the row so many times.
write_json(list(plain = c(scores(new), Concordance = agreement(rep(1, 80))),
                weighted = c(scores(new[rep(1:80, new$w), ]), Concordance = agreement(new$w))),
           "survival_scores.json", auto_unbox = TRUE, digits = I(10))
