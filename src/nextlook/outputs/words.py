"""Counts in words, for the terminal and the picture."""

from nextlook.model.finds import Count, Finds

IN_ALL = '"In all" is what a full scan would count, with its 95% interval.'


def count_in_words(count: Count, is_scanned: bool) -> str:
    """A scan leaves nothing to estimate."""
    if is_scanned or count.estimate is None:
        return f"{count.found:,} found"
    estimate = f", about {count.estimate:,.0f} in all ({count.low:,} to {count.high:,})"
    return f"{count.found:,} found" + estimate


def true_count_in_words(count: Count) -> str:
    if count.true_estimate is None:
        return ""
    return f"true count about {count.true_estimate:,.0f} ({count.true_low:,} to {count.true_high:,})"


def share_read(finds: Finds) -> str:
    percent = 100 * finds.pixels_read
    return f"from {percent:.0f}% of the pixels" if percent >= 10 else f"from {percent:.2g}% of the pixels"
