# What mice answers, on one made-up table with values missing at random. Writes imputation_cases.json.
suppressMessages({library(mice); library(survival); library(jsonlite)})
set.seed(1)
n <- 300
a <- rnorm(n)
b <- 0.5 * a + rnorm(n)
colour <- c("blue", "green", "red")[max.col(cbind(0, 0.7 * a, -0.5 * b) - log(-log(matrix(runif(3 * n), n))))]
score <- 0.5 * a - 0.6 * b + 0.7 * (colour == "red")
onset <- ceiling(20 * rexp(n) / exp(score))
ended <- ceiling(runif(n, 5, 60))
d <- data.frame(a = round(a, 3), b = round(b, 3), colour = factor(colour), amount = round(score + rnorm(n), 3),
                sick = factor(ifelse(runif(n) < plogis(score), "yes", "no")), time = pmin(onset, ended),
                status = as.integer(onset <= ended))
d$b[runif(n) < plogis(-0.8 + 0.8 * a)] <- NA
d$colour[runif(n) < plogis(-1.5 - 0.5 * a)] <- NA
d$c <- ifelse(runif(n) < 0.25, NA, round(0.5 * b + rexp(n), 3))
d$hazard <- nelsonaalen(d, time, status)

models <- list(
  lm = list(outcome = "amount", fit = function(t) lm(reformulate(t$terms, "amount"), t$rows)),
  glm = list(outcome = "sick", fit = function(t) glm(reformulate(t$terms, "sick"), binomial, t$rows, control = list(epsilon = 1e-12))),
  coxph = list(outcome = c("status", "hazard"), fit = function(t) coxph(reformulate(t$terms, "Surv(time, status)"), t$rows)))
imputed <- function(model, m, last, ...) {
  rows <- d[c("a", "b", last, model$outcome)]
  tables <- complete(mice(rows, m, maxit = 5, printFlag = FALSE, ...), "all")
  lapply(tables, function(each) cbind(each, d[setdiff(names(d), names(each))]))
}
fits <- function(model, tables, terms) {
  as.mira(lapply(unname(tables), function(rows) model$fit(list(terms = terms, rows = rows))))
}
pooled <- function(model, tables, last) {
  whole <- fits(model, tables, c("a", "b", last))
  all <- pool(whole)
  shown <- summary(all, conf.int = TRUE)
  joint <- D1(whole, fits(model, tables, c("a", "b")))$result
  list(estimate = shown$estimate, error = shown$std.error, lower = shown$conf.low, upper = shown$conf.high,
       p = shown$p.value, df = all$pooled$df, fmi = all$pooled$fmi, between = all$pooled$b, joint = unname(joint[1, 1:4]))
}
many <- function(last, ...) lapply(models, function(model) pooled(model, imputed(model, 500, last, ...), last))
# The same five tables serve every model, so that only the rules are compared.
five <- imputed(models$lm, 5, "colour")
write_json(list(
  table = d[names(d) != "hazard"],
  completed = lapply(unname(five), function(rows) lapply(c(b = "b", colour = "colour"), function(name) rows[is.na(d[[name]]), name])),
  exact = lapply(models, pooled, five, "colour"),
  numbers = many("c"), polyreg = many("colour"), pmm = many("colour", method = "pmm")
), "imputation_cases.json", auto_unbox = TRUE, digits = I(10), na = "null", null = "null", dataframe = "columns")
