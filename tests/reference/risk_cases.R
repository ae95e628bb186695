# What R answers for strata, late entry, competing risks, splines, contrasts and tests of
# assumptions, on one made-up table with ties. Writes risk_cases.json.
suppressMessages({library(survival); library(rms); library(riskRegression); library(prodlim)
                  library(glmnet); library(MASS); library(jsonlite)})
set.seed(2)
n <- 600
d <- data.frame(a = round(rnorm(n), 3), b = round(runif(n, 1, 9), 3), w = sample(1:3, n, TRUE),
                share = round(runif(n, 0.2, 2), 2), site = sample(1:40, n, TRUE),
                colour = factor(sample(c("blue", "green", "red"), n, TRUE)),
                centre = factor(sample(c("east", "north", "west"), n, TRUE)), sex = sample(0:1, n, TRUE))
score <- 0.7 * d$a + 0.06 * (d$b - 5)^2 + 0.5 * (d$colour == "red") - 0.6
onsets <- cbind(runif(n, 2, 45), 14 * (rexp(n) / exp(score))^c(0.6, 0.9, 1.2)[d$centre],
                30 * rexp(n) / exp(-0.5 * d$a + 0.3 * d$sex), 70 * rexp(n) / exp(0.1 * d$b - 0.5))
d$time <- ceiling(4 * apply(onsets, 1, min)) / 4
d$exact <- round(apply(onsets, 1, min), 6)
d$cause <- apply(onsets, 1, which.min) - 1
d$status <- as.integer(d$cause == 1)
d$start <- floor(4 * d$time * runif(n) * (runif(n) < 0.6)) / 4
d$id <- 1:n
d$ill <- rbinom(n, 1, plogis(score))
d$amount <- round(score + rnorm(n), 3)
d$grade <- cut(score + rlogis(n) * exp(0.3 * d$a), c(-Inf, -1, 0, 1.2, Inf), labels = FALSE)
times <- c(3, 10, 20.1)
new <- d[1:6, ]
horizon <- signif(sort(d$exact)[ceiling(0.9 * (n - 1)) + 1], 3)
cells <- function(x) unname(as.matrix(x))
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-12)
each_row <- function(f) t(sapply(1:nrow(new), function(i) f(new[i, ])))
errors <- function(fit) unname(sqrt(diag(vcov(fit))))

cox <- function(fit, band = FALSE) {
  curve <- function(row, part) 1 - summary(survfit(fit, row, conf.type = "log-log"), times, extend = TRUE)[[part]]
  list(estimates = unname(coef(fit)), errors = errors(fit), risks = each_row(function(row) curve(row, "surv")),
       lower = if (band) each_row(function(row) curve(row, "upper")),
       upper = if (band) each_row(function(row) curve(row, "lower")))
}
fine_gray <- function(within = NULL) {
  left <- Surv(time, factor(cause)) ~ a + b + colour + centre + id
  long <- finegray(if (is.null(within)) left else update(left, . ~ . + strata(centre)), d, etype = 1)
  right <- paste("Surv(fgstart, fgstop, fgstatus) ~ a + b + colour", within)
  cox(coxph(as.formula(right), long, weights = fgwt, cluster = id, control = tight, model = TRUE))
}
# Without ties, since the curves of a model of several states are always Breslow's.
causes <- function(formula) {
  fit <- coxph(formula, cbind(d, zero = 0), id = id, control = tight, model = TRUE)
  own <- grepl("_1:2$", names(coef(fit)))
  list(estimates = unname(coef(fit)[own]),
       risks = each_row(function(row) summary(survfit(fit, row), times, extend = TRUE)$pstate[, 1, 2]),
       means = each_row(function(row) {
         curve <- survfit(fit, row)
         horizon - sum(diff(c(0, curve$pstate[, 1, 2])) * pmax(horizon - curve$time, 0))
       })[1, ])
}
fits <- list(
  plain = cox(coxph(Surv(time, status) ~ a + b + colour, d, control = tight), TRUE),
  strata = cox(coxph(Surv(time, status) ~ a + b + colour + strata(centre), d, control = tight), TRUE),
  crossed = cox(coxph(Surv(time, status) ~ a + b + strata(centre, sex), d, control = tight), TRUE),
  by_stratum = cox(coxph(Surv(time, status) ~ b + a * strata(centre), d, control = tight)),
  entry = cox(coxph(Surv(start, time, status) ~ a + b + colour, d, control = tight), TRUE),
  all_three = cox(coxph(Surv(start, time, status) ~ a + b + strata(centre), d, weights = share, cluster = site, control = tight)),
  spline = cox(coxph(Surv(time, status) ~ a + rcs(b, 4), d, control = tight)),
  fine_gray = fine_gray(), fine_gray_strata = fine_gray("+ strata(centre)"))
few <- with(d, data.frame(exact, ending = cause, a, b, colour))
untied <- CSC(Hist(exact, ending) ~ a + b + colour, data = few, cause = 1)

incidence <- survfit(Surv(time, factor(cause)) ~ 1, d)
late <- survfit(Surv(start, time, factor(cause)) ~ 1, d, id = id)
risks <- sapply(times, function(t) 1 - exp(-exp(0.6 * d$a - 0.05 * d$b) * t / 22))
scored <- Score(list(risks), Hist(time, cause) ~ 1, d, cause = 1, times = times, se.fit = FALSE, null.model = FALSE)
x <- model.matrix(~ a + b + colour, d)[, -1]
penalties <- c(0.1, 0.02, 0.002)

knots <- lapply(list(plain = d$b, low_tie = c(rep(0, 60), d$b), both_ties = c(rep(0, 60), d$b, rep(10, 60)),
                     few_rows = d$b[1:50], few_with_tie = c(rep(0, 20), d$b[1:90]), counts = rpois(300, 3),
                     few_values = rep(1:7, 30)),
                function(x) list(x = x, knots = lapply(3:7, function(k) suppressWarnings(attr(rcs(x, k), "parms")))))

dd <- datadist(d); options(datadist = "dd")
contrasts <- function(fit) with(contrast(fit, list(b = 8, a = 1, colour = "red"), list(b = 4, a = 1, colour = "blue")),
                                c(Contrast, Lower, Upper, Pvalue))
nonlinear <- function(fit) { table <- anova(fit); unname(table[grep("Nonlinear", rownames(table))[1], c(1, ncol(table))]) }
logistic <- lrm(ill ~ a * colour + rcs(b, 4), d, eps = 1e-10)
linear <- ols(amount ~ a + colour + rcs(b, 4), d)
hazards <- cph(Surv(time, status) ~ a + colour + rcs(b, 4), d, eps = 1e-10)
link <- predict(logistic, new, se.fit = TRUE)
zph <- function(fit) cells(cox.zph(fit)$table)
bends <- function(fit) unname(tail(unlist(anova(fit, update(fit, . ~ . - b + rcs(b, 4)), test = if (class(fit)[1] == "lm") "F" else "Chisq")[2, ]), 1))
straight <- coxph(Surv(time, status) ~ a + b + colour, d, control = tight)
# Brant's test, as one fit to a copy of the rows for each cut.
stacked <- do.call(rbind, lapply(1:3, function(k) cbind(d, cut = factor(k, 1:3), above = d$grade > k)))
by_cut <- glm(above ~ cut * (a + b + colour), binomial, stacked, epsilon = 1e-12)
brant <- function(pattern) {
  at <- grep(pattern, names(coef(by_cut)))
  covariance <- sandwich::vcovCL(by_cut, cluster = stacked$id, type = "HC0", cadjust = FALSE)
  c(coef(by_cut)[at] %*% solve(covariance[at, at], coef(by_cut)[at]), length(at))
}
weibull <- survreg(Surv(time, status) ~ a + b + colour, d)
weibull_band <- each_row(function(row) {
  z <- (log(10) - predict(weibull, row, type = "lp")) / weibull$scale
  slopes <- c(model.matrix(~ a + b + colour, row) / weibull$scale, z)
  1 - exp(-exp(z + qnorm(c(0.5, 0.025, 0.975)) * sqrt(c(slopes %*% vcov(weibull) %*% slopes))))
})
# Partial dependence of a line is its prediction at the other columns' means.
shown <- cbind(1, mean(d$a), mean(d$colour == "green"), mean(d$colour == "red"), 0:1)
simple <- lm(amount ~ a + colour + sex, d)
margins <- qt(0.975, simple$df.residual) * sqrt(diag(shown %*% vcov(simple) %*% t(shown)))

write_json(list(
  table = d, times = times, fits = fits, knots = knots,
  causes = list(plain = causes(Surv(zero, exact, factor(cause)) ~ a + b + colour),
                entry = causes(Surv(start, exact, factor(cause)) ~ a + b + colour)),
  untied = list(estimates = unname(coef(untied$models[[1]])), risks = cells(predictRisk(untied, few[1:6, ], times, cause = 1)),
                fine_gray = unname(FGR(Hist(exact, ending) ~ a + b + colour, data = few, cause = 1, gtol = 1e-10)$crrFit$coef)),
  incidence = list(risks = summary(incidence, times)$pstate[, 2], late = summary(late, times)$pstate[, 2],
                   jackknife = summary(incidence, times)$std.err[, 2], pseudo = cells(pseudo(incidence, times)[1:20, 2, ])),
  scores = list(brier = scored$Brier$score$Brier, auc = scored$AUC$score$AUC,
                competing = concordance(Surv(ifelse(cause > 1, 999, time), status) ~ risks[, 1], d, reverse = TRUE)$concordance,
                entry = concordance(Surv(start, time, status) ~ risks[, 1], d, reverse = TRUE)$concordance),
  penalties = penalties,
  path = t(cells(coef(glmnet(x, stratifySurv(Surv(d$start, d$time, d$status), d$centre), "cox", lambda = penalties,
                             cox.ties = "efron", control = list(thresh = 1e-16))))),
  contrasts = list(glm = contrasts(logistic), lm = contrasts(linear), coxph = contrasts(hazards)),
  nonlinear = list(glm = nonlinear(logistic), coxph = nonlinear(hazards),
                   lm = unname(anova(linear)[" Nonlinear", c("F", "P")])),
  logistic = list(estimates = unname(coef(glm(ill ~ rcs(b, 4), binomial, d))),
                  band = cells(plogis(link$linear.predictors + outer(link$se.fit, qnorm(c(0.5, 0.025, 0.975)))))),
  zph = list(plain = zph(straight), strata = zph(coxph(Surv(time, status) ~ a + rcs(b, 4) + strata(centre), d, control = tight)),
             entry = zph(coxph(Surv(start, time, status) ~ a + b + colour, d, control = tight))),
  bends = list(glm = bends(glm(ill ~ a + b + colour, binomial, d, epsilon = 1e-12)), coxph = bends(straight),
               lm = bends(lm(amount ~ a + b + colour, d))),
  brant = t(sapply(c(":a", ":b", ":colour", ":"), brant, USE.NAMES = FALSE)), weibull = weibull_band,
  effect = c(shown %*% coef(simple)) + outer(margins, c(0, -1, 1))
), "risk_cases.json", auto_unbox = TRUE, digits = I(10), na = "null", null = "null", dataframe = "columns")
