"""Formats the metrics of an evaluation as a table of text."""

from bvwc_jax.core.errors import plural, some
from bvwc_jax.core.types import JsonObject
from bvwc_jax.evaluation.metrics import cautions, headlines, percent


def summary(metrics: JsonObject, most_classes: int | None = None) -> str:
    """Returns the table. Of many classes, it shows those with the least recall."""
    lines, rows = ["Images  Precision   Recall  Class"], metrics["per_class"]
    if shortened := most_classes and len(rows) > most_classes:
        rows = sorted(rows, key=lambda x: (not x["images"], x["recall"]))[:most_classes]
    for row in rows:
        precision, recall = percent(row["precision"]), percent(row["recall"])
        lines.append(f"{row['images']:6}  {precision:>9}  {recall:>7}  {row['class']}")
    if shortened:
        lines.append(
            f"These have the least recall of {len(metrics['per_class'])} classes."
        )
    if "flagged_by_class" in metrics:
        lines = ["Images  Flagged  Class"] + [
            f"{row['images']:6}  {percent(row['flagged']):>7}  {row['class']}"
            for row in metrics["flagged_by_class"]
        ]
    lines += ["", *(f"{name}: {text}" for name, text in headlines(metrics))]
    for text, rest in cautions(metrics):
        lines += [text, *(f"  {name}: {figure}" for name, figure in rest)]
    if metrics["trained_on"] == metrics["images"]:
        lines.append("  So these figures say nothing of new images. Try bvwc crossval.")
    elif not metrics.get("training_images_known", True):
        lines.append(
            "The model has no record of its training images, to check these by."
        )
    elif not metrics["trained_on"] and "config" not in metrics:
        images = plural(metrics["images"], "image")
        lines.append(f"The model was trained on none of these {images}.")
    if unknown := metrics["unknown_classes"]:
        lines.append(f"Unknown to the model, and not scored: {some(unknown, 10)}")
    if metrics["skipped"]:
        lines.append(f"Skipped: {plural(len(metrics['skipped']), 'unreadable image')}")
    return "\n".join(lines)
