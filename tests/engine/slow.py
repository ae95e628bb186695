"""A method whose fits take a while and can be counted, in any process."""

import os
import time
from pathlib import Path

from circumflex.methods.neighbours import Knn


class SlowKnn(Knn):
    """Each job leaves a line with its process in the file that SLOW_LOG names."""

    shared = ()

    def __init__(self, seconds=0.05):
        self.seconds = seconds

    def predict_group(self, train, test, candidates, options):
        time.sleep(self.seconds)
        answer = super().predict_group(train, test, candidates, options)
        with Path(os.environ["SLOW_LOG"]).open("a") as log:
            print(os.getpid(), file=log)
        return answer


def jobs_done():
    log = Path(os.environ["SLOW_LOG"])
    return log.read_text().split() if log.exists() else []


def wait_for_jobs(n_jobs):
    give_up = time.monotonic() + 120
    while len(jobs_done()) < n_jobs:
        assert time.monotonic() < give_up, "The run never got that far."
        time.sleep(0.005)
