# What R answers for the linear models, on one made-up table. Writes linear_cases.json.
source("record.R")
suppressMessages({library(MASS); library(sandwich); library(quantreg); library(glmnet)})
set.seed(1)
n <- 150
d <- data.frame(a = round(rnorm(n), 3), b = round(runif(n, 1, 9), 3), w = sample(1:3, n, TRUE),
                colour = factor(sample(c("blue", "green", "red"), n, TRUE)), site = sample(1:20, n, TRUE),
                years = round(runif(n, 0.5, 4), 2))
score <- 0.7 * d$a - 0.1 * d$b + 0.5 * (d$colour == "red") + rnorm(20, sd = 0.5)[d$site]
d$amount <- round(score + rnorm(n), 3)
d$event <- rbinom(n, 1, plogis(score))
d$count <- rnbinom(n, size = 2, mu = d$years * exp(1 + score))
d$cost <- round(rgamma(n, 3, 3 / exp(3 + score)), 3)
d$grade <- cut(score + rlogis(n), c(-Inf, -1.5, 0, 1, Inf), labels = FALSE)
d$twice <- 2 * d$a
d$red <- as.numeric(d$colour == "red")
tight <- glm.control(1e-13, 100)
cells <- function(x) unname(as.matrix(x))

# For a weighted polr, vcovCL mixes the number of rows with the sum of the weights. Repeated rows spare it that.
robust <- function(fit, by = "site") {
  d$row <- seq_len(n)
  if (!inherits(fit, "polr")) return(cells(vcovCL(fit, cluster = d[[by]])))
  if (fit$method == "loglog") return(NULL)
  repeated <- d[rep(seq_len(n), d$w), ]
  fit <- polr(factor(grade) ~ a + b + colour, repeated, Hess = TRUE, method = fit$method, control = list(reltol = 1e-15, maxit = 1000))
  cells(vcovCL(fit, cluster = repeated[[by]]))
}
described <- function(fit) {
  test <- if (class(fit)[1] == "lm") "F" else "Chisq"
  dropped <- as.data.frame(drop1(fit, test = test))[-1, ]
  list(table = cells(coef(summary(fit))), covariance = cells(vcov(fit)), robust = robust(fit),
       weighted = if (test != "F") robust(fit, "row"),
       deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), fitted = head(cells(fitted(fit)), 5),
       theta = fit$theta, theta_error = fit$SE.theta, cuts = unname(fit$zeta),
       terms = rownames(dropped), tests = cells(dropped[, c(1, ncol(dropped) - 1, ncol(dropped))]))
}
with_offset <- count ~ a + b + colour + offset(log(years))
ordered_by <- function(link) polr(factor(grade) ~ a + b + colour, d, w, Hess = TRUE, method = link, control = list(reltol = 1e-15, maxit = 1000))
fits <- list(
  lm = lm(amount ~ a + b + colour, d, weights = w),
  lm_through_zero = lm(amount ~ a + b - 1, d),
  lm_aliased = lm(amount ~ a + b + colour + twice + red, d, weights = w),
  binomial = glm(event ~ a + b + colour, binomial, d, w, control = tight),
  binomial_aliased = glm(event ~ a + b + colour + twice + red, binomial, d, w, control = glm.control(1e-10)),
  poisson = glm(with_offset, poisson, d, w, control = tight),
  quasipoisson = glm(with_offset, quasipoisson, d, w, control = tight),
  gamma = glm(cost ~ a + b + colour, Gamma("log"), d, w, control = tight),
  negative_binomial = glm.nb(with_offset, d, w, control = tight),
  logistic = ordered_by("logistic"), probit = ordered_by("probit"), cloglog = ordered_by("cloglog"), loglog = ordered_by("loglog"))

# With whole weights, the median's solution is not unique.
quantiles <- lapply(c(0.1, 0.5, 0.8), function(tau)
  list(tau = tau, table = cells(coef(summary(rq(cost ~ a + b + colour, tau, d, weights = years), se = "nid")))))

x <- model.matrix(~ a + b + colour, d)[, -1]
net <- function(y, family, factors) {
  fit <- glmnet(x, d[[y]], family, d$w, alpha = 0.6, lambda = 0.05, penalty.factor = factors, control = list(thresh = 1e-20))
  first <- glmnet(x, d[[y]], family, d$w, alpha = 0.6, penalty.factor = factors, control = list(thresh = 1e-20))$lambda[1]
  list(outcome = y, factors = as.character(factors), coefficients = as.numeric(coef(fit)), largest = first)
}
nets <- list(net("amount", "gaussian", c(0, 1, 3, 0.5)), net("event", "binomial", c(2, 0, 1, 1)), net("amount", "gaussian", c(3, Inf, 1, 0.5)))
write_reference(list(table = as.list(d), fits = lapply(fits, described), quantiles = quantiles, nets = nets), "linear_cases.json")
