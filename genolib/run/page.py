"""An executed notebook as one HTML file without code. It has no script, and loads nothing."""

import html
from pathlib import Path

from genolib.errors import InputError, brief
from genolib.io import paths

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 60em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
div:has(> table) { overflow-x: auto }
table { border-collapse: collapse; margin: 1em 0; font-size: 0.9em }
th, td { padding: 0.25em 0.8em; border-bottom: 1px solid #e4e4e4 }
img { max-width: 100% }
pre { white-space: pre-wrap }
"""


def export(path: Path) -> Path:
    import nbformat
    from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

    try:
        cells = nbformat.reads(path.read_text(encoding="utf-8"), 4).cells
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path}: is no notebook ({brief(error, 60)}). Name the one that papermill wrote.") from None
    if any(output.output_type == "error" for cell in cells for output in cell.get("outputs", ())):
        raise InputError(f"{path}: ended in an error. Mend that, and run it again.")
    if not all(cell.execution_count for cell in cells if cell.cell_type == "code" and cell.source.strip()):
        raise InputError(
            f"{path}: has not been run to its end. Run it with papermill, and name the notebook that it writes."
        )
    parts = []
    for cell in cells:
        if cell.cell_type == "markdown" and "not-in-report" not in cell.metadata.get("tags", ()):
            parts.append(MarkdownWithMath(renderer=IPythonRenderer(exclude_anchor_links=True)).render(cell.source))
        # Streams are progress, which is of no use afterwards.
        parts += [_shown(output.data) for output in cell.get("outputs", ()) if "data" in output]
    title = html.escape(cells[0].source.partition("\n")[0].lstrip("# ") if cells else "")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = "\n".join(parts)
    paths.write_text(
        target := path.with_suffix(".html"),
        f'<!doctype html>\n<html lang="en">{head}<style>{_STYLE}</style>\n{body}\n</html>\n',
    )
    return target


def _shown(data: dict[str, str]) -> str:
    plain = html.escape(data.get("text/plain", ""))
    if "image/png" in data:
        return f'<p><img src="data:image/png;base64,{data["image/png"]}" alt="{plain}"></p>'
    return "" if data.get("text/html", "").startswith("<progress") else data.get("text/html") or f"<pre>{plain}</pre>"
