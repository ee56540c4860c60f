"""The docs' claims, each as a difference between two methods on the same splits."""

from typing import Any, NamedTuple

from experiments.configs.bvwc_readings import READINGS
from experiments.configs.bvwc_tuning import TRIALS
from experiments.configs.llc_figures import BASE
from experiments.tables import on_both_sets
from experiments.verdicts import Claim

_BVWC = [
    ("Two levels beat one", "2km-LSAC", "1km-LSAC"),
    ("Spectral clustering beats k-means", "BVWC", "2km-LSAC"),
    ("BVWC beats soft assignment", "BVWC", "1km-LSAC"),
    ("BVWC beats LLC", "BVWC", "LLC"),
    ("Learning the projection helps", "BVWC", "BVWC, regression only"),
]
_SCENES_ONLY = [
    ("BVWC beats VQ", "BVWC", "VQ"),
    ("BVWC beats sparse coding", "BVWC", "SC"),
]
_LLC = [
    ("Algorithm 4.1 beats k-means, 2,048 words", "Algorithm 4.1, 2,048 words", BASE),
    (
        "Algorithm 4.1 beats k-means, 1,024 words",
        "Algorithm 4.1, 1,024 words",
        "k-means, 1,024 words",
    ),
    ("5 neighbours beat 40", BASE, "40 neighbours"),
    ("5 neighbours beat 2", BASE, "2 neighbours"),
    ("Shift-invariant beats unconstrained", BASE, "Unconstrained"),
    ("Non-negative codes do worse", BASE, "Non-negative"),
    (
        "Non-negative, shift-invariant codes do worse",
        BASE,
        "Non-negative, shift-invariant",
    ),
    ("Max pooling beats sum pooling", BASE, "Sum pooling, L2 norm"),
    ("The L2 norm beats the sum norm", BASE, "Max pooling, sum norm"),
]
_CONTROLS = [
    ("BVWC beats PCA to the same width", "BVWC", "PCA to 32, 1km-LSAC"),
    ("The projection beats first-level search", "BVWC", "BVWC, first-level search"),
]
_SUMS = "Sum pooling, L2 norm", "Sum pooling, sum norm"
_PRESETS = [
    (f"`{better}` beats `{worse}`", better, worse)
    for better, worse in [
        ("auto", "bvwc"),
        ("accurate", "auto"),
        ("accurate", "vlad"),
        ("vlad", "bvwc"),
        ("vlad", "fisher"),
        ("fisher", "bvwc"),
        ("fast", "bvwc"),
    ]
]
_LOSSES = [
    ("Least squares beats the SVM", "Least squares", "SVM", "even"),
    ("Least squares beats the SVM on uneven classes", "Least squares", "SVM", "uneven"),
    (
        "Balancing helps least squares on uneven classes",
        "Least squares, balanced",
        "Least squares",
        "uneven",
    ),
    (
        "Balanced least squares beats the balanced SVM",
        "Least squares, balanced",
        "SVM, balanced",
        "uneven",
    ),
]
_PAPERS_TABLES = {"Caltech-101": "bvwc_table1", "15-Scenes": "bvwc_table2"}
# The better of the two features that need no words.
_PLAIN_TOKENS = {"Caltech-101": "Class token", "15-Scenes": "Mean of patches"}


class Table(NamedTuple):
    """Claims, with the headings of their first column and of the methods' scores."""

    claims: list[Claim]
    title: str = "Claim"
    sides: tuple[str, ...] = ()


def _on_each(experiments: dict[str, str], rows: list[Any]) -> list[Claim]:
    return [
        Claim(f"{text}, {title}", name, *rest)
        for title, name in experiments.items()
        for text, *rest in rows
    ]


TABLES = {
    "claims": Table(
        _on_each(_PAPERS_TABLES, _BVWC)
        + _on_each({"15-Scenes": "bvwc_table2"}, _SCENES_ONLY)
        + [Claim(f"LLC: {text}", "llc_figures", *pair) for text, *pair in _LLC]
    ),
    "controls": Table(
        _on_each(_PAPERS_TABLES, _CONTROLS)
        + [
            Claim("LLC: 20 neighbours beat 5", "llc_figures", "20 neighbours", BASE),
            Claim(
                "LLC: The L2 norm beats the sum norm with sum pooling",
                "llc_figures",
                *_SUMS,
            ),
        ]
    ),
    "best_case": Table(
        [
            Claim(name, "bvwc_readings", own.name, other.name)
            for name, (own, other) in READINGS.items()
        ]
        + _on_each(
            on_both_sets("bvwc_few"),
            [(f"{n} images a class", "BVWC", "1km-LSAC", n) for n in ("3", "6")],
        ),
        "Setting",
        ("BVWC", "1km-LSAC"),
    ),
    "tuning": Table(
        [
            Claim(name, "bvwc_tuning", name, "Default")
            for name in TRIALS
            if TRIALS[name]
        ],
        "BVWC gains from",
        ("With it", "Without"),
    ),
    "preset_gains": Table(_on_each(on_both_sets("presets"), _PRESETS)),
    "pretrained_gains": Table(
        [
            Claim(
                f"`pretrained` beats `accurate`, {title}",
                name,
                "pretrained",
                "accurate",
                worse_in=on_both_sets("presets")[title],
            )
            for title, name in on_both_sets("pretrained").items()
        ]
    ),
    "finetuning": Table(
        _on_each(
            on_both_sets("presets"),
            [("Fine-tuning helps BVWC", "bvwc, fine-tuned", "bvwc")],
        )
    ),
    "losses": Table(_on_each(on_both_sets("losses"), _LOSSES)),
    "pretrained_losses": Table(
        _on_each(on_both_sets("losses_pretrained"), _LOSSES[:2])
    ),
    "token_gains": Table(
        [
            Claim(
                f"{title}, {size} a class",
                f"{name}_{size}",
                "LLC",
                _PLAIN_TOKENS[title],
            )
            for title, name in on_both_sets("token_coding").items()
            for size in (1, 5, 30)
        ],
        "LLC beats the better plain feature on",
    ),
}
