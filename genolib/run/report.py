"""The pieces of a report: sentences, tables and figures. They are static, and all text is escaped."""

import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#666666"
# Without these classes, MathJax would typeset whatever lies between two dollar signs.
_NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<p {_NO_MATHS} style="max-width:55em;{self.style}">{html.escape(self.text)}</p>'


def headline(text: str) -> Text:
    return Text(text, "font-size:1.2em;font-weight:600")


def heading(text: str) -> Text:
    return Text(text, "font-size:1.1em;font-weight:600;margin-top:1.2em")


def warning(text: str) -> Text:
    return Text(f"Warning: {text}", f"border-left:4px solid {RED};padding-left:0.7em")


class Table:
    def __init__(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.columns, self.rows = list(columns), [list(row) for row in rows]

    def __repr__(self) -> str:
        return "\n".join(" | ".join(map(_cell, row)) for row in [list[object](self.columns), *self.rows])

    def _repr_html_(self) -> str:
        numeric = [any(isinstance(row[i], int | float) for row in self.rows) for i in range(len(self.columns))]

        def line(tag: str, row: Sequence[object]) -> str:
            cells = (
                f'<{tag} style="text-align:{"right" if right else "left"}">{html.escape(_cell(value))}</{tag}>'
                for value, right in zip(row, numeric, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<div {_NO_MATHS}><table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table></div>"


def _cell(value: object) -> str:
    if isinstance(value, float):
        decimals = 3 - sum(abs(value) >= power for power in (10, 100, 1000))
        return "" if value != value else f"{value:.2g}" if 0 < abs(value) < 0.005 else f"{value:,.{decimals}f}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


class Picture:
    """A row of matplotlib axes that needs no pyplot. `figure.savefig` writes it to a file."""

    def __init__(self, panels: int = 1, *, height: float = 3.2, **layout: Any) -> None:
        from matplotlib.figure import Figure

        self.figure = Figure(figsize=(9.5, height), layout="constrained")
        self.axes: list[Any] = list(self.figure.subplots(1, panels, squeeze=False, **layout)[0])
        for axes in self.axes:
            axes.spines[["top", "right"]].set_visible(False)

    def __repr__(self) -> str:
        return f"Figure: {'; '.join(filter(None, (axes.get_title('left') for axes in self.axes)))}"

    def _repr_png_(self) -> bytes:
        from matplotlib.text import Text as Label

        for label in self.figure.findobj(Label):
            # Tick labels of a log axis are matplotlib's own maths; any other dollar sign is a user's.
            label.set_parse_math("$" not in label.get_text() or label.get_text().startswith(r"$\mathdefault"))
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
        return buffer.getvalue()


def label(axes: Any, title: str, x: str, y: str) -> None:
    """Give the axes their title and labels, and a legend if anything drawn has a name."""
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=9)


class Section:
    """Pieces shown one after the other; a str is a paragraph, and empty ones are left out."""

    def __init__(self, *parts: "str | Text | Table | Picture | Section | None") -> None:
        self.parts = [Text(part) if isinstance(part, str) else part for part in parts if part]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.parts))

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(*self.parts)


def long_table(columns: Sequence[str], rows: Sequence[Sequence[object]], most: int = 25) -> Section:
    """The first rows, without the columns that are empty in all of them."""
    kept = [place for place in range(len(columns)) if any(row[place] is not None for row in rows[:most])]
    table = Table([columns[place] for place in kept], ([row[place] for place in kept] for row in rows[:most]))
    return Section(table, f"And {len(rows) - most:,} more." if len(rows) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
