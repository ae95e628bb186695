# Writes validation_cases.json. Run it in this folder, with the packages rms and jsonlite.
oj <- read.csv("../../src/circumflex/tables/data/oj.csv.gz")
oj$y <- oj$Purchase == "MM"
oj$store <- factor(oj$StoreID)
development <- oj[1:500, ]
validation <- oj[501:1070, ]
model <- glm(y ~ LoyalCH + PriceDiff + store, binomial, development)
p <- predict(model, validation, type = "response")
line <- glm(y ~ qlogis(p), binomial, validation, control = list(epsilon = 1e-12))
level <- glm(y ~ 1 + offset(qlogis(p)), binomial, validation, control = list(epsilon = 1e-12))
with_interval <- function(fit) unname(cbind(coef(fit), confint.default(fit)))
jsonlite::write_json(list(
  odds_ratios = exp(with_interval(model)),
  p = unname(coef(summary(model))[, 4]),
  term_p = drop1(model, test = "Chisq")[["Pr(>Chi)"]][-1],
  val_prob = as.list(rms::val.prob(p, validation$y, pl = FALSE)[c("Intercept", "Slope", "Brier", "C (ROC)")]),
  line = with_interval(line),
  level = with_interval(level)
), "validation_cases.json", digits = NA, auto_unbox = TRUE)
