"""Figures as Markdown, ready for docs/performance.md."""

import sys
from collections import defaultdict
from statistics import median


class Samples(defaultdict):
    """The repeats of each figure, by any key."""

    def __init__(self):
        super().__init__(list)

    def add(self, *key, **figures):
        for name, value in figures.items():
            self[*key, name].append(value)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def spread(values):
    """The median, then the least and the most."""
    least, middle, most = map(number, (min(values), median(values), max(values)))
    return middle if least == most else f"{middle} ({least} to {most})"


def ratios(ours, theirs):
    """Repeat by repeat, since neighbours in time share the machine's mood."""
    return [one / other for one, other in zip(ours, theirs, strict=True)]


def target(what, values, *, least=None, most=None):
    """A row for `targets`. The median decides."""
    met = median(values) >= least if most is None else median(values) <= most
    bound = f"at least {least:,}" if most is None else f"at most {most:,}"
    return what, spread(values), bound, "met" if met else "**missed**"


def targets(*rows):
    table(["Measure", "Result", "Target", ""], rows)


def table(titles, rows):
    for row in [titles, ["---"] * len(titles), *rows]:
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def progress(text):
    print(f"... {text}", file=sys.stderr, flush=True)
