"""The split of `drift.false_incidents_per_month` among the tests that can page."""

from typing import Final


class BudgetShare:
    """A Bonferroni split: the expected numbers of false pages add up, however the tests depend on each other."""

    DRIFT: Final = 0.6
    FIRST_USE: Final = 0.2
    """First uses of tools, actions and destinations."""
    SEGMENTS: Final = 0.2
    """Divided among all monitored segments."""
