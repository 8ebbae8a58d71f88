"""The clusters' profile as a grid: each cell has its value, and a colour for how far that stands out."""

import textwrap

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from bicpick.clustering.profile.sentences import percent, short_name, value_text
from bicpick.clustering.profile.tables import largest_groups, leading_lines, sampling, what_was_cut
from bicpick.clustering.result import ClusterComparison
from bicpick.core.display import display_width
from bicpick.output.plots.style import INK, MAIN, MUTED, WINNER, literal

_MOST_LINES, _MOST_CLUSTERS, _NAME_WIDTH = 25, 16, 36
_LETTER, _ROW = 0.085, 0.3  # Inches: the width of a digit, with some to spare, and the height of a cell.
_COLOURS = LinearSegmentedColormap.from_list("shift", [MAIN, "#f7f7f7", WINNER])


def draw_profile(figure: Figure, result: ClusterComparison) -> None:
    profile = result.breakdown
    lines, groups = leading_lines(profile, _MOST_LINES), largest_groups(profile, _MOST_CLUSTERS)
    values = np.column_stack([profile.lines.values[np.ix_(lines, groups)], profile.lines.overall[lines]])
    shifts = np.column_stack([profile.lines.shifts[np.ix_(lines, groups)], np.zeros(len(lines))])
    cells = [[value_text(profile, line, value) for value in row] for line, row in zip(lines, values, strict=True)]
    names = [short_name(profile, line, _NAME_WIDTH) + " (not used)" * (not profile.used[line]) for line in lines]
    total = profile.sizes.sum()
    heads = [f"{profile.groups[g]}\n{profile.sizes[g]:,}\n{percent(profile.sizes[g] / total)}" for g in groups]

    # The figure grows with its text, so that no two labels can meet.
    cell_width = _LETTER * (max(7, len(f"{total:,}"), *(len(cell) for row in cells for cell in row)) + 1)
    width = max(1.5 * _LETTER * max(map(display_width, names)) + max(cell_width * values.shape[1], 3.2) + 0.4, 7)
    remarks = "Means, and shares of each level.", sampling(profile), what_was_cut(profile, lines, groups)
    caption = textwrap.fill(" ".join(filter(None, remarks)), int(width / _LETTER))
    figure.set_size_inches(width, _ROW * len(lines) + 1.9 + 0.16 * caption.count("\n"))
    figure.suptitle("The clusters, most distinguishing columns first", x=0.01, ha="left", fontweight="bold")
    figure.supxlabel(caption, x=0.01, ha="left", size=9, color=MUTED)

    axes, key = figure.subplots(2, height_ratios=[_ROW * len(lines), 0.12])
    mesh = axes.pcolormesh(shifts, cmap=_COLOURS, vmin=-1, vmax=1, edgecolors="white", linewidth=1.5)
    for (row, place), shift in np.ndenumerate(shifts):
        colour = "white" if abs(shift) > 0.8 else INK
        axes.text(
            place + 0.5, row + 0.5, cells[row][place], ha="center", va="center", size=9, c=colour, in_layout=False
        )
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, [*heads, f"overall\n{total:,}\n100%"], size=9)
    axes.set_yticks(np.arange(len(lines)) + 0.5, [literal(name, 200) for name in names], size=9)
    for label, is_used in zip(axes.get_yticklabels(), profile.used[lines], strict=True):
        label.set_color(INK if is_used else MUTED)
    axes.annotate(
        "cluster\nrows\nshare",
        (0, 1),
        (-4, 3.5),
        "axes fraction",
        "offset points",
        ha="right",
        va="bottom",
        size=9,
        c=MUTED,
    )
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, cax=key, orientation="horizontal").outline.set_visible(False)
    key.set_xticks([-1, 1], ["below all other rows", "above them all"], size=9)
    for label, side in zip(key.get_xticklabels(), ("left", "right"), strict=True):
        label.set(ha=side)
    key.tick_params(length=0)
