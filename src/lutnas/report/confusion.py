"""Which classes a winner takes for which."""

import numpy as np

from lutnas.lut_data.searches import Tested
from lutnas.report.figures import Plot, heat_map, new_axes, shortened

_MOST_CLASSES = 10


def confusion_matrix(tested: Tested) -> Plot:
    counts = np.zeros((len(tested.classes),) * 2, int)
    for truth, guess, count in tested.confusion:
        counts[truth, guess] = count
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    cells, names = counts[np.ix_(shown, shown)], [shortened(tested.classes[n]) for n in shown]
    figure, axes = new_axes(4, xlabel="taken for", ylabel="true class")
    shares = cells / np.maximum(counts.sum(1)[shown, None], 1)
    heat_map(axes, shares, [[str(count or "") for count in row] for row in cells], "Blues")
    axes.set_xticks(np.arange(len(shown)) + 0.5, names, rotation=90)
    axes.set_yticks(np.arange(len(shown)) + 0.5, names)
    caption = "Counts of images. Those off the diagonal are mistakes."
    caption += f" These are the {len(shown)} classes with the most." * (len(shown) < len(counts))
    return Plot("confusion", "Confusion matrix", caption, figure)
