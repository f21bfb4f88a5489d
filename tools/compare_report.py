"""Turns the trials of tools.compare into a table and two charts."""

import html
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

Trial = dict[str, Any]
NORMAL_QUANTILE = 1.96
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 340, 50, 520, 30, 300


def interval(groups: list[list[bool]]) -> tuple[float, float]:
    """Wilson's, as `kvsift eval` gives it: the count is lowered as far as a sample's facts are found together."""
    facts = sum(map(len, groups))
    share = sum(map(sum, groups)) / facts
    squares = sum((sum(group) - share * len(group)) ** 2 for group in groups)
    variance = squares * len(groups) / max(len(groups) - 1, 1) / facts**2
    count = min(max(share * (1 - share) / variance, len(groups)), facts) if variance else facts
    pull = NORMAL_QUANTILE**2 / count
    centre, reach = share + pull / 2, math.sqrt(pull * (share * (1 - share) + pull / 4))
    return max(0, 100 * (centre - reach) / (1 + pull)), 100 * (centre + reach) / (1 + pull)


@dataclass
class Row:
    name: str
    share: float
    trials: list[Trial]

    def score(self, task: str | None = None) -> float:
        return 100 * fmean(fact for trial in self.trials if task in (None, trial["task"]) for fact in trial["found"])

    def seconds(self) -> float:
        return fmean(trial["seconds"] for trial in self.trials)

    def mebibytes(self) -> float:
        return float(max(trial["resident"] for trial in self.trials) / 2**20)


def table(rows: list[Row]) -> str:
    tasks = list(dict.fromkeys(trial["task"] for trial in rows[0].trials))
    best = min(row.seconds() for row in rows if row.share == 1)
    lines = [["Setting", "Cache", "Removed", "Score", "/".join(tasks), "Peak MiB", "Time"], ["---"] * 7]
    for row in rows:
        low, high = interval([trial["found"] for trial in row.trials])
        by_task = "/".join(f"{row.score(task):.0f}" for task in tasks)
        score, time = f"{row.score():.0f} ({low:.0f}-{high:.0f})", f"{row.seconds() / best:.2f}x"
        removed = fmean(trial["removed"] for trial in row.trials)
        lines.append([row.name, f"{row.share:.0%}", f"{removed:.0%}", score, by_task, f"{row.mebibytes():.0f}", time])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n1x is {best:.1f} s for a sample.\n"


def chart(rows: list[Row], title: str, measure: Callable[[Row], float]) -> str:
    """Against peak memory. Points lie close, so their names stand in a column at the right."""
    least = 20 * (min(row.mebibytes() for row in rows) // 20)
    most = 20 * (max(row.mebibytes() for row in rows) // 20 + 1)
    highest = 20 * math.ceil(max(*map(measure, rows), 1) / 20)
    parts = [f"<text x='8' y='16' font-weight='bold'>{title}, against peak resident MiB</text>"]
    for step in range(5):
        x, y = LEFT + (RIGHT - LEFT) * step / 4, BOTTOM - (BOTTOM - TOP) * step / 4
        parts.append(f"<path d='M{LEFT} {y}H{RIGHT}' stroke='#ddd'/>")
        parts.append(f"<text x='{LEFT - 6}' y='{y + 4}' text-anchor='end'>{highest * step / 4:.0f}</text>")
        parts.append(
            f"<text x='{x}' y='{BOTTOM + 18}' text-anchor='middle'>{least + (most - least) * step / 4:.0f}</text>"
        )
    for place, row in enumerate(sorted(rows, key=measure, reverse=True)):
        x = LEFT + (RIGHT - LEFT) * (row.mebibytes() - least) / (most - least)
        y, name_y = (
            BOTTOM - (BOTTOM - TOP) * measure(row) / highest,
            TOP + (BOTTOM - TOP) * place / max(len(rows) - 1, 1),
        )
        colour = "#d9730d" if row.name.startswith("llama.cpp") else "#1463b8"
        parts.append(f"<path d='M{x:.0f} {y:.0f}L{RIGHT + 12} {name_y:.0f}' stroke='{colour}' opacity='0.25'/>")
        parts.append(f"<circle cx='{x:.0f}' cy='{y:.0f}' r='4' fill='{colour}'/>")
        name = html.escape(f"{row.name}, {row.share:.0%}")
        parts.append(f"<text x='{RIGHT + 16}' y='{name_y + 4:.0f}' fill='{colour}'>{name}</text>")
    head = f"<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{WIDTH}' viewBox='0 0 {WIDTH} {HEIGHT}'"
    paper = " font-family='sans-serif' font-size='11'><rect width='100%' height='100%' fill='white'/>"
    return "\n".join([head + paper, *parts, "</svg>\n"])


def write_report(trials: list[Trial], stem: Path) -> str:
    """Writes STEM-score.svg and STEM-time.svg, and returns the table."""
    grouped: dict[tuple[str, float], list[Trial]] = defaultdict(list)
    for trial in trials:
        grouped[trial["setting"], trial["share"]].append(trial)
    rows = [Row(name, share, own) for (name, share), own in grouped.items()]
    Path(f"{stem}-score.svg").write_text(chart(rows, "Facts found, percent", Row.score))
    Path(f"{stem}-time.svg").write_text(chart(rows, "Seconds to the finished answers", Row.seconds))
    return table(rows)
