# The forecast package's ets() and thetaf() on R's own public series. Writes series_cases.json.
suppressMessages({library(forecast); library(jsonlite)})
set.seed(1)
SERIES <- list(
  AirPassengers = AirPassengers, USAccDeaths = USAccDeaths, nottem = nottem, ldeaths = ldeaths,
  UKgas = UKgas, JohnsonJohnson = JohnsonJohnson, austres = austres,
  Nile = Nile, WWWusage = WWWusage, BJsales = BJsales, airmiles = airmiles,
  signed = ts(round(cumsum(rnorm(84, 0, 0.5)) + rnorm(7, 0, 2) + rnorm(84), 2), frequency = 7)
)
# Every form is fitted to these, and only the automatic choice to the rest.
EVERY_FORM <- c("AirPassengers", "USAccDeaths", "UKgas", "Nile", "WWWusage", "signed")
horizon <- function(y) max(2 * frequency(y) + 1, 6)

record <- function(fit) {
  parts <- fit$components
  made <- forecast(fit, horizon(fit$x), level = 80)
  list(form = paste(parts[1:3], collapse = ""), damped = parts[4] == "TRUE",
       parameters = as.list(fit$par[names(fit$par) %in% c("alpha", "beta", "gamma", "phi")]),
       states = as.list(fit$states[1, ]), log_likelihood = fit$loglik, aicc = fit$aicc,
       forecast = as.numeric(made$mean), error = signif(as.numeric(made$upper - made$mean) / qnorm(0.9), 4))
}
every_form <- function(y) {
  kinds <- if (min(y) > 0) c("A", "M") else "A"
  forms <- expand.grid(error = kinds, trend = c("N", "A", "Ad"), season = c("N", if (frequency(y) > 1) kinds), stringsAsFactors = FALSE)
  forms <- forms[!(forms$error == "A" & forms$season == "M"), ]
  unname(Map(function(e, t, s) record(ets(y, paste0(e, substr(t, 1, 1), s), damped = t == "Ad")), forms$error, forms$trend, forms$season))
}
case <- function(y, name) {
  theta <- thetaf(y, horizon(y), level = 80)
  list(values = as.numeric(y), season = frequency(y), chosen = record(ets(y)),
       forms = if (name %in% EVERY_FORM) every_form(y) else list(),
       theta = list(forecast = as.numeric(theta$mean), error = signif(as.numeric(theta$upper - theta$mean) / qnorm(0.9), 4)))
}
write_json(Map(case, SERIES, names(SERIES)), "series_cases.json", auto_unbox = TRUE, digits = I(12))
