# Writes regression_train_cases.json and regression_tables.json: the shrunken, robust, stepwise and
# additive regressions, avNNet and pam. Run from this folder.
source("record.R")
scaled <- c("center", "scale")
oj_terms <- "Purchase ~ StoreID + PriceCH + PriceMM + SpecialCH + SpecialMM + DiscMM + LoyalCH + Store7"
wage_terms <- "wage ~ year + age + education + jobclass + health + health_ins"
set.seed(3); boot_boston <- createResample(1:506, 5); boot_oj <- createResample(1:1070, 5)

# The grid is the one that caret chose for itself, so a test can hold ours to it.
on_default_grid <- function(..., tuneLength = 3) {
  invisible(capture.output(case <- record_train(..., tuneLength = tuneLength)))
  tuned <- snake(as.data.frame(as.list(setNames(nm = as.character(modelLookup(case$method)$parameter)))))
  names <- intersect(names(case$results), names(tuned))
  if (length(names)) case$grid <- case$results[names]
  case$tune_length <- tuneLength
  case
}
# record.R leaves out a parameter called intercept, which rlm tunes.
snake <- local({
  without <- snake
  function(frame) if ("psi" %in% names(frame)) cbind(without(frame), frame["intercept"]) else without(frame)
})

cases <- list(
  on_default_grid("boston_ridge", "boston", "medv ~ .", "ridge", 1e-7),
  on_default_grid("boston_lasso", "boston", "medv ~ .", "lasso", 1e-7, tuneLength = 5),
  on_default_grid("mtcars_lasso", "mtcars", "mpg ~ .", "lasso", 1e-7),
  on_default_grid("concrete_enet", "concrete", "compressive_strength ~ .", "enet", 1e-7),
  on_default_grid("boston_enet_boot", "boston", "medv ~ .", "enet", 1e-7, index = boot_boston, resampling = "boot"),
  record_train("mtcars_enet_wide", "mtcars", "mpg ~ (disp + hp + drat + wt + qsec + gear + carb + cyl)^2", "enet", 1e-6, grid(fraction = c(0.02, 0.3, 1), lambda = c(0.01, 1))),
  on_default_grid("boston_pcr", "boston", "medv ~ .", "pcr", 1e-7, tuneLength = 20),
  on_default_grid("wage_pcr", "wage", wage_terms, "pcr", 1e-7, preprocess = scaled),
  on_default_grid("boston_rlm", "boston", "medv ~ .", "rlm", 1e-6),
  on_default_grid("ozone_rlm", "ozone", "ozone ~ .", "rlm", 1e-6),
  on_default_grid("mtcars_bayesglm", "mtcars", "mpg ~ .", "bayesglm", 1e-5),
  on_default_grid("boston_bayesglm", "boston", "medv ~ .", "bayesglm", 1e-5),
  on_default_grid("sonar_bayesglm", "sonar", "Class ~ .", "bayesglm", 1e-6, metric = "ROC"),
  on_default_grid("oj_bayesglm", "oj", "Purchase ~ .", "bayesglm", 1e-4, metric = "ROC"),
  on_default_grid("boston_lm_step", "boston", "medv ~ .", "lmStepAIC", 1e-7, trace = 0),
  on_default_grid("mtcars_lm_step", "mtcars", "mpg ~ .", "lmStepAIC", 1e-7, trace = 0),
  on_default_grid("wage_glm_step", "wage", wage_terms, "glmStepAIC", 1e-7, trace = 0),
  on_default_grid("oj_glm_step_boot", "oj", oj_terms, "glmStepAIC", 1e-7, metric = "ROC", index = boot_oj, resampling = "boot", trace = 0),
  on_default_grid("oj_glm_step_aliased", "oj", "Purchase ~ .", "glmStepAIC", 1e-7, metric = "ROC", trace = 0),
  on_default_grid("boston_leap_forward", "boston", "medv ~ .", "leapForward", 1e-7, tuneLength = 11),
  on_default_grid("mtcars_leap_forward", "mtcars", "mpg ~ .", "leapForward", 1e-7),
  on_default_grid("boston_leap_backward", "boston", "medv ~ .", "leapBackward", 1e-7, tuneLength = 11),
  on_default_grid("wage_leap_backward", "wage", wage_terms, "leapBackward", 1e-7),
  record_train("faithful_gam", "faithful", "eruptions ~ waiting", "gam", 1e-5, grid(select = FALSE, method = "GCV.Cp")),
  # With `select`, GCV has several shallow minima, and two searches may end in different ones.
  on_default_grid("ozone_gam", "ozone", "ozone ~ .", "gam", 0.01),
  on_default_grid("boston_gam", "boston", "medv ~ lstat + rm + chas + rad", "gam", 1e-3),
  on_default_grid("concrete_gam", "concrete", "compressive_strength ~ .", "gam", 0.01),
  on_default_grid("oj_gam", "oj", "Purchase ~ LoyalCH + PriceDiff + WeekofPurchase + Store7", "gam", 0.002, metric = "ROC"),
  record_train("ozone_gam_reml", "ozone", "ozone ~ .", "gam", 1e-3, grid(select = c(TRUE, FALSE), method = "REML")),
  on_default_grid("sonar_pam", "sonar", "Class ~ .", "pam", 1e-7, metric = "ROC", tuneLength = 5),
  on_default_grid("glass_pam", "glass", "factor(Type) ~ .", "pam", 1e-7),
  # Names that stand for another method.
  record_train("boston_lars", "boston", "medv ~ .", "lars", 1e-7, grid(fraction = c(0.2, 0.6, 0.95))),
  record_train("glass_kernelpls", "glass", "factor(Type) ~ .", "kernelpls", 1e-7, grid(ncomp = c(2, 5))),
  record_train("boston_widekernelpls", "boston", "medv ~ .", "widekernelpls", 1e-6, grid(ncomp = c(2, 5))),
  record_train("boston_simpls", "boston", "medv ~ .", "simpls", 1e-7, grid(ncomp = c(2, 5))),
  record_train("sonar_simpls", "sonar", "Class ~ .", "simpls", 1e-7, grid(ncomp = c(2, 5)), "ROC"),
  on_default_grid("ozone_gcv_earth", "ozone", "ozone ~ .", "gcvEarth", 0.03),
  on_default_grid("sonar_svm_linear2", "sonar", "Class ~ .", "svmLinear2", 0.01),
  # nnet does not scale for itself, so caret does it, and the formula brings the outcome near SD 1.
  record_train("iris_av_nnet", "iris", "Species ~ .", "avNNet", 0.025, grid(size = 3, decay = c(0.01, 0.1), bag = FALSE), preprocess = scaled, runs = 3, trace = FALSE),
  record_train("boston_av_nnet", "boston", "I((medv - 22.5) / 9.2) ~ .", "avNNet", 0.05, grid(size = 3, decay = 0.1, bag = c(FALSE, TRUE)), preprocess = scaled, runs = 3, trace = FALSE, linout = TRUE)
)
# Bounded on both sides, since a leak would score better.
for (at in seq_along(cases)) cases[[at]]$better_is_fine <- FALSE
write_reference(cases, "regression_train_cases.json")

estimates <- function(model) unname(coef(summary(model))[, 1:2])
write_reference(list(bayesglm = estimates(arm::bayesglm(vs ~ wt + hp + am + qsec, binomial, mtcars)),
                     rlm = estimates(MASS::rlm(mpg ~ wt + hp, mtcars))), "regression_tables.json")
