"""A fitted calibration, and its file."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, ClassVar

from jsonrail._types._errors import ConfigError
from jsonrail._types._features import Claim, Features

#: The names and meanings of the signs are part of the format, as the keys of the file are.
_FORMAT = 1
_KIND = "jsonrail calibration"
_FIT_AGAIN = "Fit a calibration with `evaluate`, and write it with its `save`."
#: A flagged place keeps this share of the threshold at most, so that it stays doubtful.
_BELOW_THRESHOLD = 0.99


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Makes confidence a probability, for one model, one output and one kind of text.

    `evaluate` fits it. Pass it to a client or a call as `calibration=`.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"strict": True, "allow_inf_nan": False}

    #: The model that it was fitted for.
    model: str
    #: The share of the accepted values that the threshold promises to be right, with 90% confidence.
    precision: float
    #: The probability from which a value is accepted. It is `None` if the labels promise nothing, and so none is.
    threshold: float | None
    #: The number of distinct labelled examples that it was fitted on.
    labels: int
    #: About how many more it would take to get a threshold. It is 0 if there is one, and `None` if no number would do.
    more_labels: int | None
    #: A digest of each field of the output, by its name.
    output: Mapping[str, str] = field(repr=False, hash=False)
    #: For each kind of claim, the weights of a logistic regression.
    weights: Mapping[Claim, Mapping[str, float]] = field(repr=False, hash=False)

    def __post_init__(self) -> None:
        if not (0 < self.precision <= 1 and (self.threshold is None or 0 < self.threshold <= 1)):
            raise ValueError("The precision and the threshold must be above 0 and at most 1.")

    def __str__(self) -> str:
        labels = f"{self.labels:,} labelled example{'' if self.labels == 1 else 's'}"
        precision = f"{self.precision * 100:g}% precision"
        if self.threshold is not None:
            return f"{labels} promise {precision} from a probability of {self.threshold} up, with 90% confidence."
        if self.more_labels is None:
            advice = "More labels would not help. Ask for less, or try a better model or prompt."
        else:
            advice = f"Label about {self.more_labels:,} more."
        return f"{labels} cannot promise {precision}, so nothing is accepted. {advice}"

    def confidence(self, features: Features) -> float:
        """Return the probability that a place in an answer is right."""
        chance = probability(self.weights.get(features.claim, {}), features.terms)
        return min(chance, (self.threshold or 1) * _BELOW_THRESHOLD) if features.is_flagged else chance

    def save(self, path: str | PathLike[str]) -> None:
        """Write a small JSON file. It names the model and the output's fields, and holds no text and no label."""
        text = json.dumps({"kind": _KIND, "version": _FORMAT, **vars(self)}, indent=1)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text + "\n")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Calibration:
        """Read a file that `save` has written.

        Raises:
            ConfigError: The file cannot be read, is damaged, or is from a later release.
        """
        from pydantic import TypeAdapter, ValidationError

        try:
            with open(path, "rb") as file:
                data = json.load(file)
        except OSError as error:
            raise ConfigError(f"The calibration {path} cannot be read: {error.strerror}.", hint=_FIT_AGAIN) from error
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is no calibration, since it is not JSON: {error}", hint=_FIT_AGAIN) from error
        if not (isinstance(data, dict) and data.get("kind") == _KIND and isinstance(data.get("version"), int)):
            raise ConfigError(f"{path} is no calibration.", hint=_FIT_AGAIN)
        if data["version"] > _FORMAT:
            raise ConfigError(f"{path} was written by a newer jsonrail.", hint="Upgrade jsonrail.")
        try:
            return TypeAdapter(cls).validate_json(json.dumps(data))
        except ValidationError as error:
            fault = error.errors()[0]
            place = "".join(f"{step}: " for step in fault["loc"])
            raise ConfigError(f"The calibration {path} is damaged. {place}{fault['msg']}", hint=_FIT_AGAIN) from error


def probability(weights: Mapping[str, float], terms: Mapping[str, float]) -> float:
    """Apply a logistic regression."""
    total = sum(weights.get(name, 0.0) * term for name, term in terms.items())
    # This form of the logistic function cannot overflow.
    return 0.5 + 0.5 * math.tanh(total / 2)
