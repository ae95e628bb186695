# Writes table.rds and tables.rda. Run from this folder.
flowers <- cbind(iris, day = as.Date("2024-01-01") + 0:149, count = c(NA, 1:149))
small <- head(cars)
saveRDS(flowers, "table.rds")
save(flowers, small, file = "tables.rda", compress = "xz")
