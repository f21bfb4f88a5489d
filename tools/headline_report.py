"""Turns the turns of tools.headline into a table and a chart."""

import html
import math
from dataclasses import dataclass
from statistics import fmean

from tools.journal import Record

BASELINE = "llama.cpp, f16"
PANEL, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 440, 270, 44, 420, 44, 228
LETTER = 6  # Its mean width.
COLOURS = {"llama.cpp": "#b85c00", "ik_llama.cpp": "#6b6b6b", "kvsift": "#1463b8"}


@dataclass(frozen=True)
class Row:
    name: str
    mebibytes: float
    prefill: float  # Tokens a second, as is the next.
    decode: float
    restart: float  # Seconds to the first token.
    same: list[bool]  # For each answer, whether the engine's full cache gave it.

    @staticmethod
    def of(name: str, turns: list[Record], resident: int, same: list[bool]) -> "Row":
        def total(field: str) -> float:
            return float(sum(turn.get(field, 0) for turn in turns))

        peak = max(resident, *(turn["resident"] for turn in turns)) / 2**20
        prefill, decode = total("prefilled") / total("prefill_seconds"), total("decoded") / total("decode_seconds")
        return Row(name, peak, prefill, decode, fmean(turn["restart"] for turn in turns), same)


def table(title: str, rows: list[Row]) -> str:
    """Each ratio is to the best that llama.cpp's f16 cache does in that column, and higher is better."""
    stock = [row for row in rows if row.name.startswith(BASELINE)]
    prefill, decode = max(row.prefill for row in stock), max(row.decode for row in stock)
    restart = min(row.restart for row in stock)
    lines = [[title, "Peak memory", "Prefill", "Decode", "Restart", "Same answers"], ["---"] * 6]
    for row in rows:
        speeds = [f"{ratio:.2f}x" for ratio in (row.prefill / prefill, row.decode / decode, restart / row.restart)]
        same = f"{sum(row.same)} of {len(row.same)}" if row.same else "Full cache"
        lines.append([row.name, f"{row.mebibytes:,.0f} MiB", *speeds, same])
    units = (
        f"1x is {prefill:.1f} tokens/s of prefill, {decode:.2f} tokens/s of decoding and a restart of {restart:.1f} s."
    )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{units}\n"


def ticks(most: float) -> list[float]:
    """Round numbers from 0 to past `most`."""
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 6 * unit * factor > most)
    return [step * index for index in range(int(most / step) + 2)]


def panel(title: str, rows: list[Row]) -> list[str]:
    across, up = ticks(max(row.mebibytes for row in rows)), ticks(max(row.decode for row in rows))

    def x(mebibytes: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * mebibytes / across[-1])

    def y(speed: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * speed / up[-1])

    parts = [
        f"<text x='8' y='16' font-weight='bold'>{html.escape(title)}</text>",
        "<text x='8' y='32'>Decode, tokens/s</text>",
        f"<text x='{RIGHT}' y='{BOTTOM + 34}' text-anchor='end'>Peak resident memory, MiB</text>",
    ]
    for speed in up:
        parts.append(f"<path d='M{LEFT} {y(speed)}H{RIGHT}' stroke='#ddd'/>")
        parts.append(f"<text x='{LEFT - 6}' y='{y(speed) + 4}' text-anchor='end'>{speed:g}</text>")
    parts += [f"<text x='{x(size)}' y='{BOTTOM + 16}' text-anchor='middle'>{size:,.0f}</text>" for size in across]
    # Boxes as left, right and the middle's height. A name takes the first place by its point that covers none.
    taken = [(x(row.mebibytes) - 4, x(row.mebibytes) + 4, y(row.decode)) for row in rows]
    for row in rows:
        across_at, up_at, width = x(row.mebibytes), y(row.decode), LETTER * len(row.name)
        centred = max(LEFT, min(across_at - width // 2, PANEL - width))
        places = [(across_at - 8 - width, 0), (across_at + 8, 0), (centred, -12), (centred, 12)]
        boxes = [(left, left + width, up_at + shift) for left, shift in places if LEFT <= left <= PANEL - width]
        box = min(boxes, key=lambda box: sum(box[0] < b and a < box[1] and abs(box[2] - c) < 11 for a, b, c in taken))
        taken.append(box)
        colour = COLOURS[row.name.split(",")[0]]
        parts.append(f"<circle cx='{across_at}' cy='{up_at}' r='4' fill='{colour}'/>")
        place = f"x='{(box[0] + box[1]) // 2}' y='{box[2] + 4}' text-anchor='middle'"
        parts.append(f"<text {place} fill='{colour}'>{html.escape(row.name)}</text>")
    return parts


def chart(results: dict[str, list[Row]]) -> str:
    """Decoding speed against memory, with a panel for each model."""
    width = PANEL * len(results)
    parts = [
        f"<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{width}' viewBox='0 0 {width} {HEIGHT}'"
        " font-family='sans-serif' font-size='11'><rect width='100%' height='100%' fill='white'/>"
    ]
    for place, (title, rows) in enumerate(results.items()):
        parts += [f"<g transform='translate({PANEL * place})'>", *panel(title, rows), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
