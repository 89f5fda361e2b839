"""Made-up populations of documents whose truth is known, on which a threshold's promise can be checked.

Each value has a sign that is informative, and some that are noise, which a scorer can overfit. A threshold is fitted on
a sample, and its true precision is taken from the known chances of a large new one.
"""

import math
import random
from dataclasses import dataclass

from jsonrail._evaluation._fitting import Judged, fit_calibration
from jsonrail._types._features import Features

PRECISION = 0.95


@dataclass(frozen=True)
class World:
    #: The numbers of values that a document may have.
    sizes: tuple = (4,)
    #: A value's log-odds of being right are `level`, plus `slope` times its sign, plus its document's luck.
    level: float = 2.5
    slope: float = 2.0
    luck: float = 0.0
    #: The share of the documents in which everything is wrong, with no sign of it.
    ruined: float = 0.0
    noise_signs: int = 0
    #: The sign is -1 or 1, as it is when a backend gives no probabilities.
    is_coarse: bool = False

    def values(self, rng, documents):
        """Yield each value's document, its features, and its chance of being right."""
        for document in range(documents):
            luck, is_ruined = rng.gauss(0, self.luck), rng.random() < self.ruined
            for position in range(rng.choice(self.sizes)):
                sign = rng.choice((-1, 1)) if self.is_coarse else rng.gauss(0, 1)
                signs = {"confidence": sign} | {f"noise {n}": rng.gauss(0, 1) for n in range(self.noise_signs)}
                features = Features(
                    claim="value", field=f"/{position % 4}", confidence=0, is_flagged=False, signs=signs
                )
                yield document, features, 0 if is_ruined else 1 / (1 + math.exp(-self.level - self.slope * sign - luck))


WORLDS = {
    "independent errors": World(),
    "errors that share a document's luck": World(level=3.5, luck=2),
    "3% of documents wholly wrong": World(sizes=(8,), level=3.5, ruined=0.03),
    "5.5% of documents wholly wrong, and no other error": World(sizes=(8,), level=12, slope=0, ruined=0.055),
    "documents of 1 to 30 values": World(sizes=(1, 1, 2, 2, 4, 30), level=3.5, luck=1.5, ruined=0.02),
    "94.5% right, and only noise to go by": World(level=2.844, slope=0, noise_signs=10),
    "two levels of confidence": World(level=3.3, slope=1.1, is_coarse=True),
}


def trials(world, labels, count, new_documents=5000):
    """Yield, for each trial, whether the promise holds and the share of the new values that are accepted."""
    rng = random.Random(0)
    new = [(features, chance) for _, features, chance in world.values(rng, new_documents)]
    for _ in range(count):
        places = [Judged(doc, features, rng.random() < chance) for doc, features, chance in world.values(rng, labels)]
        calibration, _ = fit_calibration(places, model="", output={}, precision=PRECISION)
        threshold = calibration.threshold
        accepted = [chance for each, chance in new if threshold and calibration.confidence(each) >= threshold]
        yield sum(accepted) >= PRECISION * len(accepted), len(accepted) / len(new)
