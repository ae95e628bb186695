# Writes calibration_cases.json: validation of given risks on a made-up table. Run it in this folder.
suppressMessages({library(survival); library(rms); library(riskRegression); library(metafor); library(jsonlite)})
set.seed(11)
n <- 480
d <- data.frame(centre = sample(letters[1:6], n, TRUE, 3:8), family = sample(120, n, TRUE), w = sample(3, n, TRUE))
for (name in letters[22:26][-2]) d[[name]] <- round(rnorm(n), 2)
place <- match(d$centre, letters)
link <- c(-0.6, 0.5, 0, 0.7, -0.4, 0.1)[place] + c(0.3, 1.4, 0.8, 0.5, 1.3, 0.9)[place] * d$x
ends <- cbind(runif(n, 2, 14), rexp(n, 0.12 * exp(link)), rexp(n, 0.06 * exp(0.4 * d$y)))
d$time <- ceiling(apply(ends, 1, min) * 20) / 20
d$cause <- apply(ends, 1, which.min) - 1
d$status <- as.integer(d$cause == 1)
d$start <- round(d$time * runif(n) * rbinom(n, 1, 0.5) * 0.8, 2) + 0.001
d$risk <- round(1 - exp(-0.5 * exp(d$x + 0.3 * d$v)), 6) * 0.998 + 0.001
d$id <- seq_len(n)
at <- 5
cloglog <- function(risk) log(-log(1 - risk))
cut <- function(rows) transform(rows, cause = cause * (time <= at), status = status * (time <= at), time = pmin(time, at))
estimate <- function(fit, term = 1) unname(c(coef(fit)[term], sqrt(diag(vcov(fit)))[term]))

# The log of O/E, with the infinitesimal jackknife's error, by numerical derivatives in the weights.
ratio <- function(rows, end, weights = rep(1, nrow(rows)), units = rows$id) {
  value <- function(w) {
    fit <- survfit(Surv(rows$time, factor(rows[[end]], 0:2)) ~ 1, weights = w, se.fit = FALSE)
    log(fit$pstate[findInterval(at, fit$time), 2] / weighted.mean(rows$risk, w))
  }
  pulls <- sapply(unique(units), function(unit) (value(weights * (1 + 1e-6 * (units == unit))) - value(weights)) / 1e-6)
  c(value(weights), sqrt(sum(pulls^2)))
}
slope <- function(rows, ...) estimate(coxph(Surv(time, status) ~ cloglog(risk), cut(rows), ...))
fine_gray <- function(formula, rows) {
  long <- do.call(finegray, list(formula, rows, etype = "1", id = rows$id))
  estimate(coxph(Surv(fgstart, fgstop, fgstatus) ~ cloglog(risk), long, weights = fgwt, cluster = id))
}
scores <- function(formula) {
  found <- Score(list(d$risk), formula, d, times = at + 0.01, cause = 1, null.model = FALSE, se.fit = FALSE)
  found$AUC$score$AUC
}
entered <- cut(d[d$start < at, ])
risks <- list(
  plain = list(ratio = ratio(d, "status"), slope = slope(d), auc = scores(Hist(time, status) ~ 1)),
  weighted = list(ratio = ratio(d, "status", d$w),
                  slope = estimate(coxph(Surv(time, status) ~ cloglog(risk), cut(d), weights = w, robust = TRUE))),
  grouped = list(ratio = ratio(d, "status", units = d$family),
                 slope = estimate(coxph(Surv(time, status) ~ cloglog(risk), cut(d), cluster = family))),
  competing = list(ratio = ratio(d, "cause"), slope = fine_gray(Surv(time, factor(cause)) ~ risk + id, cut(d)),
                   auc = scores(Hist(time, cause) ~ 1)),
  late = list(slope = estimate(coxph(Surv(start, time, status) ~ cloglog(risk), entered))),
  late_competing = list(slope = fine_gray(Surv(start, time, factor(cause)) ~ risk + id, entered))
)

pool <- function(each, undo = identity) {
  fit <- rma(each[1, ], sei = each[2, ], method = "REML", test = "knha", control = list(threshold = 1e-12))
  # No narrower than Wald's interval.
  wald <- update(fit, test = "z")
  fit$vb[] <- max(fit$vb, wald$vb * (qnorm(0.975) / qt(0.975, fit$k - 1))^2)
  found <- predict(fit)
  c(undo(c(found$pred, found$ci.lb, found$ci.ub, found$pi.lb, found$pi.ub)), sqrt(fit$tau2), fit$I2 / 100)
}
by_centre <- function(measure, undo = identity) pool(sapply(split(d, d$centre), measure), undo)
on_logits <- function(share, error) c(qlogis(share), error / (share * (1 - share)))
delong <- function(rows) {
  wins <- (sign(outer(rows$risk[rows$status == 1], rows$risk[rows$status == 0], "-")) + 1) / 2
  on_logits(mean(wins), sqrt(var(rowMeans(wins)) / nrow(wins) + var(colMeans(wins)) / ncol(wins)))
}
logistic <- function(formula, rows) glm(formula, binomial, rows, control = list(epsilon = 1e-12))
two_classes <- list(
  `observed over expected` = by_centre(function(rows) with(rows, c(log(sum(status) / sum(risk)), sqrt((1 - mean(status)) / sum(status)))), exp),
  intercept = by_centre(function(rows) estimate(logistic(status ~ offset(qlogis(risk)), rows))),
  slope = by_centre(function(rows) estimate(logistic(status ~ qlogis(risk), rows), 2)),
  AUC = by_centre(delong, plogis)
)
over_time <- list(
  `observed over expected` = by_centre(function(rows) ratio(rows, "status"), exp),
  slope = by_centre(slope),
  concordance = by_centre(function(rows) with(concordance(Surv(time, status) ~ risk, rows, reverse = TRUE), on_logits(concordance, sqrt(var))), plogis)
)

# A Cox model of the first 100 rows, and its risks for the next five once it is refitted to the rest.
first <- d[1:100, ]
rest <- d[-(1:100), ]
rest$link <- predict(coxph(Surv(time, status) ~ v + x + y + z, first), rest)
again <- coxph(Surv(time, status) ~ link, rest)
risks_of <- function(fit) 1 - drop(summary(survfit(fit, rest[1:5, ]), at)$surv)
checked <- rms::validate(cph(Surv(time, status) ~ v + x + y + z + w + family, first[1:70, ], x = TRUE, y = TRUE), B = 4000)
write_json(list(
  table = d[names(d) != "id"], risks = risks, two_classes = two_classes, over_time = over_time,
  recalibrated = list(slope = estimate(again), logistic = risks_of(again),
                      intercept = risks_of(coxph(Surv(time, status) ~ link, rest, init = 1, iter.max = 0))),
  corrected_slope = checked["Slope", "index.corrected"]
), "calibration_cases.json", dataframe = "columns", auto_unbox = TRUE, digits = I(10))
