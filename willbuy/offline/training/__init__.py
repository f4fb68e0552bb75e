"""From the history to a model: examples, learners, recipes, tuning and judging."""
