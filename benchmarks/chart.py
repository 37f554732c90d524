"""Draw the first table of docs/performance.md as docs/figures/speed.png."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def first_table(page: Path) -> list[dict[str, str]]:
    lines = re.search(r"(^\|.*\n)+", page.read_text(encoding="utf-8"), re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def main() -> None:
    rows = first_table(DOCS / "performance.md")[::-1]
    ratios = [float(row["Speed-up"].rstrip("×")) for row in rows]
    figure = Figure(figsize=(9, 1 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 0.6, left=1, color="#3b75af")
    for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        axes.text(1.08 * ratio, place, f"{row['Speed-up']} {row['Peer']}", va="center", size=9)
    axes.set_yticks(range(len(rows)), [row["Work"].replace("`", "") for row in rows], size=9)
    axes.set(xscale="log", xlim=(1, 12 * max(ratios)), xlabel="The peer's time over Tickwise's")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "figures" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
