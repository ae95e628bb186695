# The points of rms's nomograms, on a made-up table. Writes nomogram_cases.json.
suppressMessages({library(rms); library(survival); library(jsonlite)})
set.seed(3)
n <- 250
d <- data.frame(age = round(runif(n, 30, 80), 1), marker = round(exp(runif(n, 0, 3)), 2),
                sodium = round(runif(n, 130, 150), 1), stage = factor(sample(c("I", "II", "III"), n, TRUE)))
score <- 0.03 * d$age + 0.9 * log(d$marker) + 0.012 * (d$sodium - 140)^2 + c(0, 1, 0.4)[d$stage] - 4
d$sick <- rbinom(n, 1, plogis(score))
onset <- rexp(n, exp(score) / 10)
ended <- runif(n, 2, 15)
d$time <- round(pmin(onset, ended), 3) + 0.001
d$status <- as.integer(onset <= ended)
ranges <- datadist(d)
options(datadist = "ranges")
values <- list(age = seq(30, 80, 10), marker = c(1, 2, 5, 10, 20), sodium = seq(130, 150, 2))
risks <- c(0.1, 0.3, 0.5, 0.7, 0.9)

points <- function(fit, fun) {
  drawn <- do.call(nomogram, c(list(fit, fun = fun, fun.at = risks, funlabel = names(fun), lp = FALSE), values))
  axis <- function(name) list(value = drawn[[name]][[1]], points = unname(drawn[[name]]$points))
  totals <- function(name) list(risk = as.numeric(drawn[[name]]$x.real), total = unname(drawn[[name]]$x))
  list(axes = sapply(c(names(values), "stage"), axis, simplify = FALSE), risks = sapply(names(fun), totals, simplify = FALSE))
}
logistic <- lrm(sick ~ age + log(marker) + rcs(sodium, 4) + stage, d, eps = 1e-10)
cox <- cph(Surv(time, status) ~ age + log(marker) + rcs(sodium, 4) + stage, d, surv = TRUE, x = TRUE, y = TRUE, eps = 1e-8)
chance <- Survival(cox)
cases <- list(
  logistic = points(logistic, list("Risk of '1'" = plogis)),
  cox = points(cox, list("Risk by 2" = function(lp) 1 - chance(2, lp), "Risk by 5" = function(lp) 1 - chance(5, lp)))
)
write_json(list(table = d, values = values, cases = cases), "nomogram_cases.json", digits = 10, dataframe = "columns")
