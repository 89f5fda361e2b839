"""Compare what we send and the models that we name with the vendors' SDKs, and exit with status 1 if they differ."""

import logging
import sys

from tests.vendors import bodies, models

logging.disable(logging.WARNING)  # The calls fail on purpose.
if differences := [*bodies.drift(), *models.drift()]:
    sys.exit("\n".join(differences))
print("The bodies and the names of models agree with the vendors' SDKs.")
