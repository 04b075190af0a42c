"""Fisher's exact test."""

from math import exp, lgamma


def compute_fisher_p_value(old_failures: int, old_count: int, new_failures: int, new_count: int) -> float:
    """Return the one-sided p-value for a higher new failure rate: the upper tail of a hypergeometric distribution."""
    failures = old_failures + new_failures
    log_total = _compute_log_binomial(old_count + new_count, failures)
    return sum(
        exp(_compute_log_binomial(new_count, k) + _compute_log_binomial(old_count, failures - k) - log_total)
        for k in range(new_failures, min(failures, new_count) + 1)
    )


def _compute_log_binomial(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
