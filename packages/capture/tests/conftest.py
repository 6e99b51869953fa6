"""Tests run in strict mode, and Hypothesis draws the same examples on every run."""

import os
import sys

from hypothesis import HealthCheck, Phase, settings

os.environ["GRAPHLIFT_STRICT"] = "1"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# Under --sabotage every test fails, and shrinking each failure would take minutes.
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.generate])
settings.load_profile("unshrunk" if "--sabotage" in " ".join(sys.argv) else "seeded")
