# What R answers for a time to an event, on one made-up table with ties. Writes survival_cases.json.
# riskRegression's scores are added by survival_scores.R, which is run afterwards.
suppressMessages({library(survival); library(glmnet); library(ranger); library(jsonlite)})
set.seed(1)
n <- 160
d <- data.frame(a = round(rnorm(n), 3), b = round(runif(n, 1, 9), 3), w = sample(1:3, n, TRUE),
                share = round(runif(n, 0.2, 2), 2), site = sample(1:25, n, TRUE),
                colour = factor(sample(c("blue", "green", "red"), n, TRUE)), shift = round(rnorm(n, sd = 0.3), 2))
score <- 0.7 * d$a - 0.1 * d$b + 0.5 * (d$colour == "red") + rnorm(25, sd = 0.4)[d$site]
onset <- ceiling(12 * (rexp(n) / exp(score))^0.8)
ended <- ceiling(runif(n, 2, 45))
d$time <- pmin(onset, ended)
d$status <- as.integer(onset <= ended)
d$twice <- 2 * d$a
times <- c(0.5, 3, 10, 20.5)
horizon <- sort(d$time)[ceiling(0.9 * (n - 1)) + 1]
cells <- function(x) unname(as.matrix(x))
usual <- Surv(time, status) ~ a + b + colour
tests <- function(fit) cells(as.data.frame(drop1(fit, test = "Chisq"))[-1, c("Df", "LRT")])

cox <- function(fit, exact = TRUE) {
  curves <- survfit(fit, d[1:5, ], se.fit = FALSE)
  list(estimates = unname(coef(fit)), errors = unname(sqrt(diag(vcov(fit)))), log_likelihood = fit$loglik,
       curves = t(cells(summary(curves, times)$surv)), concordance = unname(fit$concordance["concordance"]),
       means = unname(summary(curves, rmean = horizon)$table[, "rmean"]), tests = if (exact) tests(fit))
}
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-12)
accelerated <- function(fit, exact = TRUE) {
  chance <- function(t, link) 1 - psurvreg(t, link, fit$scale, fit$dist)
  links <- predict(fit, d[1:5, ], type = "lp")
  list(estimates = unname(coef(fit)), errors = head(unname(sqrt(diag(vcov(fit)))), -1), log_likelihood = fit$loglik,
       scale = fit$scale, curves = cells(outer(links, times, function(link, t) chance(t, link))),
       concordance = concordance(fit)$concordance, tests = if (exact) tests(fit),
       means = unname(sapply(links, function(link) integrate(chance, 0, horizon, link, rel.tol = 1e-10)$value)))
}
fits <- list(
  cox = cox(coxph(usual, d, control = tight)),
  cox_counted = cox(coxph(usual, d, weights = w, control = tight)),
  cox_sampled = cox(coxph(usual, d, weights = share, control = tight), FALSE),
  cox_grouped = cox(coxph(usual, d, weights = w, cluster = site, control = tight), FALSE),
  cox_offset = cox(coxph(Surv(time, status) ~ a + b + offset(shift), d, control = tight)),
  weibull = accelerated(survreg(usual, d, weights = w)),
  lognormal = accelerated(survreg(usual, d, weights = w, dist = "lognormal")),
  weibull_grouped = accelerated(survreg(usual, d, cluster = site), FALSE))
errors <- function(fit) unname(sqrt(diag(vcov(fit))))
robust <- list(cox_counted = errors(coxph(usual, d, weights = w, robust = TRUE, control = tight)),
               weibull = head(errors(survreg(usual, d, weights = w, robust = TRUE)), -1),
               lognormal = head(errors(survreg(usual, d, weights = w, dist = "lognormal", robust = TRUE)), -1))

x <- model.matrix(~ a + b + colour, d)[, -1]
penalties <- c(0.2, 0.08, 0.02, 0.002)
path <- function(alpha, weights) t(cells(coef(glmnet(x, Surv(d$time, d$status), "cox", weights = weights, alpha = alpha,
  lambda = penalties, cox.ties = "efron", control = list(thresh = 1e-16)))))
weighted <- survfit(Surv(time, status) ~ 1, d, weights = w)
plain <- survfit(Surv(time, status) ~ 1, d)

gbsg <- read.csv("../../src/circumflex/tables/data/gbsg.csv.gz")
folds <- (seq_len(nrow(gbsg)) - 1) %% 5
forest <- function(mtry) mean(sapply(0:4, function(k) {
  fit <- ranger(Surv(rfstime, status) ~ ., gbsg[folds != k, ], mtry = mtry, min.node.size = 15, seed = 1, num.threads = 1)
  held <- gbsg[folds == k, ]
  concordance(Surv(rfstime, status) ~ rowSums(predict(fit, held)$chf), held, reverse = TRUE)$concordance
}))
write_json(list(
  ranger = c(forest(2), forest(6)),
  table = d, times = times, horizon = horizon, fits = fits, robust = robust, penalties = penalties,
  paths = list(lasso = path(1, rep(1, n)), mixed = path(0.3, d$share)),
  kaplan_meier = list(curve = summary(weighted, times)$surv, mean = unname(summary(weighted, rmean = horizon)$table["rmean"])),
  band = with(summary(survfit(Surv(time, status) ~ 1, d, conf.type = "log-log"), times[-1]), cbind(surv, lower, upper, deparse.level = 0)),
  pseudo = cbind(pseudo(plain, horizon, "rmst"), cells(pseudo(plain, times[-1])))[1:20, ]
), "survival_cases.json", auto_unbox = TRUE, digits = I(10), na = "null", null = "null", dataframe = "columns")
