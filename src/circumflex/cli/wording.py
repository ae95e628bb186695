"""The library's messages name Python keywords. At the command line they name options."""

import re
import shlex

_OPTIONS = (
    "task|levels|quantiles|baseline|positive|weights|groups|time|time_limit|preprocess|sampling|search|selection|metric|"
    "number|repeats|sheet|header_line|separator|encoding|decimal|missing|text|case|"
    "by|background|label|kind|eval_times|skip_lines|labels|skip|gap"
)
_KEYWORD = re.compile(rf"(?<![\w'])({_OPTIONS})=(?:'([^']*)'|(\d+)|\[([\d., ]+)\])?")
_PHRASES = {
    "day_first=True": "--day-first",
    "day_first=False": "--month-first",
    "header=False": "--no-header",
    "groups=False": "--no-groups",
    "slim=True": "--slim",
    "original_scale=True": "--original-scale",
    "original_scale='mean'": "--original-mean",
    "exponentiate=True": "--exponentiate",
    "coefficient_table(counts=True)": "coefficients --counts",
    "effect() and explain()": "The commands effect and explain",
    "; .table has every": "; --json has every",
    ".curve has all": "--output writes all",
    "tune_grid": "--grid",
    "tune_length": "--tune-length",
    "initial_window": "--initial-window",
    "predict_proba()": "the predicted probabilities",
    "predict_survival()": "--times",
    "predict_interval()": "--interval",
    "with with_threshold()": "with --threshold",
    ", or call evaluate(x, y)": "",
    "in load(path, trusted=[...]), or with": "with",
}


def for_the_shell(message: str) -> str:
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    message = re.sub(r"TrainControl\('(\w+)'(?:,( \w+=\d+))?\)", r"--resampling \1\2", message)
    message = re.sub(r"TrainControl\((\w+=\d+)\)", r"\1", message)
    return _KEYWORD.sub(_as_option, message)


def _as_option(found: re.Match[str]) -> str:
    value = found[2] or found[3] or (found[4] or "").replace(" ", "")
    return f"--{found[1].replace('_', '-')}" + (f" {shlex.quote(value)}" if value else "")
