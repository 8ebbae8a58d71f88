"""Draw docs/images/which-criterion.png, by running the code of docs/which-criterion.md at full size."""

import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from bicpick.output.plots.style import INK, MAIN, PALETTE, STYLE, WINNER

DOCS = Path(__file__).parent.parent
COLOURS = {"BIC": WINNER, "AIC": MAIN, "CV": PALETTE[2], "KL": INK}
LABELS = {"BIC": "BIC", "AIC": "AIC", "CV": "leave-one-out CV", "KL": "least KL (needs the truth)"}


def main() -> None:
    page: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "which-criterion.md").read_text(), re.DOTALL)[0], page)
    plt.rcParams.update(STYLE)
    figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey="row", layout="constrained")
    worlds = {"The truth is a candidate (degree 2)": "parabola", "The truth is no candidate (a kink)": "kink"}
    for (top, bottom), (title, truth) in zip(panels.T, worlds.items(), strict=True):
        table = page["simulate"](page[truth], [30, 100, 300, 1000, 3000, 10_000], repeats=400)
        print(title, table.round(2).to_string(), sep="\n")
        for rule, colour in COLOURS.items():
            style = {"color": colour, "marker": "o", "markersize": 4, "linestyle": "--" if rule == "CV" else "-"}
            top.semilogx(table["degree"][rule], label=LABELS[rule], **style)
            bottom.semilogx(table["loss"][rule], **style)
        top.set_title(title)
        bottom.set(xlabel="observations, n")
    panels[0, 0].set_ylabel("mean degree chosen")
    panels[1, 0].set_ylabel("mean KL divergence, over the least")
    panels[0, 0].legend()
    figure.savefig(DOCS / "images/which-criterion.png")


if __name__ == "__main__":
    main()
