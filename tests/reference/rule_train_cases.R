# Writes rule_train_cases.json: rpart2, cforest, cubist and C5.0. Run from this folder.
source("record.R")

# These bound our score on both sides, so a better one is not let through.
record <- function(...) {
  case <- record_train(...)
  case$better_is_fine <- FALSE
  for (part in c("grid", "results")) names(case[[part]]) <- sub("maxdepth", "max_depth", names(case[[part]]))
  case
}
committee <- grid(committees = c(10, 20), neighbors = c(0, 9))
boosted <- grid(trials = c(1, 10), model = c("tree", "rules"), winnow = FALSE)

cases <- list(
  # One depth at a time, because caret grows a tree only for the largest depth of a grid.
  record("boston_rpart2", "boston", "medv ~ .", "rpart2", 1e-8, grid(maxdepth = 2)),
  record("glass_rpart2", "glass", "factor(Type) ~ .", "rpart2", 1e-8, grid(maxdepth = 3)),
  record("sonar_rpart2", "sonar", "Class ~ .", "rpart2", 1e-8, grid(maxdepth = 3), "ROC"),
  record("ozone_cforest", "ozone", "ozone ~ .", "cforest", 0.02, grid(mtry = c(1, 3)), runs = 3),
  record("glass_cforest", "glass", "factor(Type) ~ .", "cforest", 0.025, grid(mtry = 3), runs = 3),
  record("sonar_cforest", "sonar", "Class ~ .", "cforest", 0.015, grid(mtry = 8), "ROC", runs = 3),
  # The rules come from the published descriptions, and are not the same as R's.
  record("boston_cubist", "boston", "medv ~ .", "cubist", 0.08, committee),
  record("concrete_cubist", "concrete", "compressive_strength ~ .", "cubist", 0.08, committee),
  record("oj_c50", "oj", "Purchase ~ .", "C5.0", 0.02, boosted),
  record("glass_c50", "glass", "factor(Type) ~ .", "C5.0", 0.05, boosted),
  record("sonar_c50", "sonar", "Class ~ .", "C5.0", 0.05, boosted, "ROC"),
  record("iris_c50_winnowed", "iris", "Species ~ .", "C5.0", 0.03, transform(boosted, winnow = TRUE), runs = 3)
)
write_reference(cases, "rule_train_cases.json")
