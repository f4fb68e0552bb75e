"""From the history to a model: examples, learners, recipes, tuning and judging."""

import os

# OpenMP's threads spin while they wait for each other. Where a worker shares the cores, that makes
# training many times slower. The variable is read when XGBoost or torch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
