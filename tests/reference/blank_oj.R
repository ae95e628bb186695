# Writes oj_blanked.csv.gz: oj with 1.5% of its numeric cells blanked. Run from this folder.
source("record.R")
oj <- read_table(DATA, "oj")
set.seed(2024)
for (name in names(oj)[sapply(oj, is.numeric)]) oj[sample(nrow(oj), 16), name] <- NA
write.csv(oj, gzfile("oj_blanked.csv.gz"), row.names = FALSE)
