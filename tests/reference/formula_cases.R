# Writes formula_cases.json: some rows of R's design matrices for iris. Run from this folder.
source("record.R")
library(splines)
iris <- read_table(DATA, "iris")
rows <- c(1, 60, 150)
formulas <- c(
  "Sepal.Length ~ .", "Sepal.Length ~ . - Species", "Sepal.Length ~ Species - 1",
  "Sepal.Length ~ Species * Petal.Width", "Sepal.Length ~ Species:Petal.Width",
  "Sepal.Length ~ Petal.Width + Species:Petal.Width", "Sepal.Length ~ Species / Petal.Width",
  "Sepal.Length ~ (Sepal.Width + Petal.Length + Petal.Width)^2", "Sepal.Length ~ .^2",
  "Sepal.Length ~ I(Petal.Width^2) + log(Petal.Length) + sqrt(Sepal.Width)",
  "Sepal.Length ~ poly(Petal.Width, 3)", "Sepal.Length ~ bs(Petal.Width, df = 5)",
  "Sepal.Length ~ ns(Petal.Length, 3)", "Sepal.Length ~ scale(Petal.Width) + offset(Sepal.Width)",
  "Sepal.Length ~ factor(round(Sepal.Width)) * Species"
)
write_reference(lapply(formulas, function(text) {
  design <- model.matrix(as.formula(text), iris)
  list(formula = text, rows = rows - 1, names = colnames(design), values = unname(design[rows, ]))
}), "formula_cases.json")
