# Writes kernel_train_cases.json: kNN, SVMs and nnet. Run from this folder.
source("record.R")
scaled <- c("center", "scale")
oj_terms <- "Purchase ~ StoreID + PriceCH + PriceMM + SpecialCH + LoyalCH + Store7"
set.seed(3); boot_boston <- createResample(1:506, 5); boot_sonar <- createResample(1:208, 10)
poly <- grid(degree = 2:3, scale = c(0.01, 0.1), C = 1)

# One row in one fold moves accuracy by 0.005 on sonar and glass, and by 0.007 on iris.
cases <- list(
  record_train("iris_knn", "iris", "Species ~ .", "knn", 0.015, grid(k = c(1, 5, 15))),
  record_train("boston_knn_boot", "boston", "medv ~ .", "knn", 0.002, grid(k = c(1, 4, 12)), preprocess = scaled, index = boot_boston, resampling = "boot"),
  record_train("sonar_svm_poly", "sonar", "Class ~ .", "svmPoly", 0.01, poly),
  record_train("sonar_svm_radial_boot", "sonar", "Class ~ .", "svmRadial", 0.005, grid(sigma = 0.012, C = c(0.25, 2)), "ROC", index = boot_sonar, resampling = "boot"),
  record_train("oj_svm_radial_indicators", "oj", oj_terms, "svmRadial", 0.005, grid(sigma = 0.2, C = c(0.25, 4))),
  record_train("glass_svm_radial", "glass", "factor(Type) ~ .", "svmRadial", 0.015, grid(sigma = 0.3, C = c(1, 8))),
  record_train("iris_svm_linear", "iris", "Species ~ .", "svmLinear", 0.01, grid(C = c(0.05, 1))),
  record_train("iris_svm_poly", "iris", "Species ~ .", "svmPoly", 0.01, poly),
  record_train("boston_svm_linear_boot", "boston", "medv ~ .", "svmLinear", 0.005, grid(C = c(0.02, 0.5)), index = boot_boston, resampling = "boot"),
  record_train("ozone_svm_poly", "ozone", "temperature ~ .", "svmPoly", 0.005, poly),
  # nnet does not scale for itself, so caret does it, and the formula brings the outcome near SD 1.
  record_train("glass_nnet", "glass", "factor(Type) ~ .", "nnet", 0.04, grid(size = 5, decay = c(0.1, 1)), preprocess = scaled, runs = 3, trace = FALSE),
  record_train("boston_nnet", "boston", "I((medv - 22.5) / 9.2) ~ .", "nnet", 0.08, grid(size = 4, decay = c(0.1, 1)), preprocess = scaled, runs = 3, trace = FALSE, linout = TRUE)
)
write_reference(cases, "kernel_train_cases.json")
