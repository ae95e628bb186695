# Writes caret_methods.txt: the name of each of caret's methods. Run from this folder.
writeLines(names(caret::getModelInfo()), "caret_methods.txt")
