"""The chart in docs/performance.md."""

from statistics import median

from matplotlib.figure import Figure

from benchmarks.speed.report import number

_COLOURS = {"Empty workflow": "#c4c9d1", "Bare loop": "#c4c9d1", "pydantic-ai": "#7d8694", "Bramka": "#1d5fd1"}


def draw(path, panels):
    """Each panel is a title, a subtitle and each contender's repeats."""
    figure = Figure(figsize=(11, 3), dpi=130, layout="constrained")
    for axes, (title, subtitle, samples) in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        for name, values in samples.items():
            middle = median(values)
            whiskers = [[middle - min(values)], [max(values) - middle]]
            bar = axes.barh(name, middle, 0.62, color=_COLOURS[name], xerr=whiskers, error_kw={"linewidth": 1})
            axes.bar_label(bar, [number(middle)], padding=5)
        axes.set_title(f"{title}\n{subtitle}", loc="left", fontsize=10)
        axes.set_xlim(0, 1.25 * max(map(max, samples.values())))
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    note = "Median, least and most. The model is an instant stand-in."
    figure.supxlabel(note, fontsize=8.5, color="#555555")
    figure.savefig(path)
