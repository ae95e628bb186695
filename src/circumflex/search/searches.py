"""The searches by name."""

from circumflex.search.base import Search
from circumflex.search.bayes import BayesSearch
from circumflex.search.grid import GridSearch
from circumflex.search.race import Race
from circumflex.search.random import RandomSearch

SEARCHES: dict[str, type[Search]] = {
    "grid": GridSearch,
    "random": RandomSearch,
    "race": Race,
    "bayes": BayesSearch,
}
