# Writes more_train_cases.json: the methods and tasks that the other files lack. Run from this folder.
source("record.R")
suppressMessages({library(earth); library(mda)})
EXACT <- 1e-6
oj_terms <- "Purchase ~ WeekofPurchase + StoreID + PriceCH + PriceMM + DiscCH + DiscMM + SpecialCH + SpecialMM + LoyalCH"
calls <- "number_customer_service_calls ~ account_length + total_day_minutes + total_eve_calls + international_plan + churn"
poisson_case <- function(...) c(record_train(..., family = "poisson"), list(params = list(family = "poisson")))

# One row in one fold moves accuracy by 0.005 on sonar and glass, and by 0.007 on iris.
cases <- list(
  poisson_case("churn_glm_poisson", "churn", calls, "glm", EXACT),
  record_train("boston_glm_gaussian", "boston", "medv ~ .", "glm", EXACT),
  record_train("iris_qda", "iris", "Species ~ .", "qda", EXACT),
  record_train("iris_naive_bayes", "iris", "Species ~ .", "naive_bayes", 0.01, grid(laplace = 0, usekernel = c(FALSE, TRUE), adjust = 1)),
  record_train("oj_multinom", "oj", oj_terms, "multinom", 0.001, grid(decay = c(0, 0.1, 3)), "ROC", trace = FALSE),
  record_train("sonar_pls", "sonar", "Class ~ .", "pls", EXACT, grid(ncomp = 1:5), "ROC"),
  record_train("glass_pls", "glass", "factor(Type) ~ .", "pls", EXACT, grid(ncomp = 1:5)),
  record_train("alzheimer_glmnet_ridge", "alzheimer", "Class ~ . - Genotype", "glmnet", 0.005, grid(alpha = 0, lambda = c(0.1, 1)), "ROC"),
  record_train("glass_rpart", "glass", "factor(Type) ~ .", "rpart", 0.01, grid(cp = c(0.01, 0.05))),
  record_train("sonar_ctree", "sonar", "Class ~ .", "ctree", 0.01, grid(mincriterion = c(0.5, 0.95))),
  record_train("glass_ctree", "glass", "factor(Type) ~ .", "ctree", 0.01, grid(mincriterion = c(0.5, 0.95))),
  record_train("boston_ctree", "boston", "medv ~ .", "ctree", 0.01, grid(mincriterion = c(0.5, 0.95))),
  record_train("iris_earth", "iris", "Species ~ .", "earth", 0.03, grid(nprune = c(3, 6), degree = 1)),
  record_train("iris_fda", "iris", "Species ~ .", "fda", 0.03, grid(nprune = c(3, 6), degree = 1)),
  record_train("oj_fda", "oj", oj_terms, "fda", 0.02, grid(nprune = c(2, 5, 9), degree = 1), "ROC"),
  record_train("oj_blanked_median", "oj_blanked", oj_terms, "glm", 1e-4, metric = "ROC", preprocess = "medianImpute"),
  record_train("oj_blanked_knn", "oj_blanked", oj_terms, "glm", 0.002, metric = "ROC", preprocess = "knnImpute"),
  record_train("glass_rf", "glass", "factor(Type) ~ .", "rf", 0.025, grid(mtry = c(2, 6)), runs = 3),
  record_train("boston_ranger", "boston", "medv ~ .", "ranger", 0.025, grid(mtry = 7, splitrule = c("variance", "extratrees"), min.node.size = 5), runs = 3, num.threads = 1),
  record_train("iris_gbm", "iris", "Species ~ .", "gbm", 0.025, grid(n.trees = c(50, 150), interaction.depth = 2, shrinkage = 0.1, n.minobsinnode = 10), runs = 3, verbose = FALSE),
  record_train("sonar_treebag", "sonar", "Class ~ .", "treebag", 0.04, metric = "ROC", runs = 3)
  # No bagEarth for two classes: caret swaps them, and scores an accuracy of 0.18 on oj.
)
write_reference(cases, "more_train_cases.json")

ozone <- read_table(DATA, "ozone"); wage <- read_table(DATA, "wage"); churn <- read_table(DATA, "churn")
at <- data.frame(wind = c(4, 9, 15, 25), temperature = c(90, 75, 62, 50))
surface <- function(span, degree) list(span = span, degree = degree, predicted = unname(predict(
  loess(ozone ~ wind + temperature, ozone, span = span, degree = degree, surface = "direct"), at)))
counts <- glmnet::glmnet(model.matrix(as.formula(calls), churn)[, -1], churn$number_customer_service_calls,
                         family = "poisson", alpha = 0.5, lambda = c(0.1, 0.01), thresh = 1e-14)
terms <- "wage ~ age + education + jobclass + maritl"
bayes <- naivebayes::naive_bayes(churn ~ total_day_minutes + international_plan + area_code, churn, laplace = 1)
write_reference(list(
  loess = list(at = at, fits = list(surface(0.5, 2), surface(0.75, 1), surface(2, 2))),
  glmnet_poisson = list(formula = calls, alpha = 0.5, penalty = 0.01, coefficients = as.numeric(coef(counts)[, 2])),
  ctree_categories = list(formula = terms, rows = 400, predicted = as.numeric(predict(party::ctree(as.formula(terms), wage[1:400, ])))),
  naive_bayes_categories = unname(predict(bayes, churn[1:8, names(bayes$tables)], type = "prob")[, "yes"])
), "more_function_cases.json")
