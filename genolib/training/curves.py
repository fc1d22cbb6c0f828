"""What a report says of a fit on the shared loop."""

from typing import Any

import numpy as np

from genolib.run import report
from genolib.run.progress import duration


def account(card: dict[str, Any], unit: str) -> report.Section:
    """`card` holds the loop's state, and the number of parameters."""
    return report.Section(
        f"A model of {card['parameters']:,} parameters took {card['step']:,} steps over {card['items']:,.0f} {unit} in "
        f"{duration(card['seconds'])}, which is {card['items'] / card['seconds']:,.0f} {unit} a second. "
        f"The weights of step {card['best_step']:,} did best on validation data, and were kept.",
        report.warning("no step improved on the starting weights. Try a lower learning_rate, or more steps.")
        if not card["best_step"]
        else None,
    )


def draw(axes: Any, card: dict[str, Any], key: str, scale: float = 1, **style: Any) -> np.ndarray:
    steps, values = np.array([(record["step"], record[key] * scale) for record in card["history"] if key in record]).T
    axes.plot(steps, values, **style)
    axes.xaxis.get_major_locator().set_params(integer=True)
    return values


def summary(card: dict[str, Any], unit: str, loss: str) -> report.Section:
    if not card["step"]:
        return report.Section("With steps: 0 the model is not trained, only applied.")
    picture = report.Picture(height=2.8)
    (axes,) = picture.axes
    draw(axes, card, "loss", color="#BBBBBB", linewidth=1, label="Training")
    values = draw(axes, card, "validation_loss", color=report.BLUE, marker="o", label="Validation")
    # An untrained model's first point would flatten the rest.
    axes.set_ylim(0, 1.1 * min(values.max(), 2 * values[1:].max()))
    report.label(axes, "Learning curves (lower is better)", "Step", loss)
    return report.Section(account(card, unit), picture)
