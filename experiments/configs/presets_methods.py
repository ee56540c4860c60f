"""The presets as users get them, and BVWC with fine-tuning."""

from experiments.settings import Method

_SCORED = (
    "auto",
    "accurate",
    "fast",
    "vlad",
    "fisher",
    "llc2010",
    "spm_kernel",
    "bvwc",
)
# The papers' tables score these. They are here to be timed beside the others.
_TIMED = ("lsac", "lsac_bilevel", "llc", "vq", "scspm")

METHODS = [
    *(Method(name, name) for name in _SCORED),
    Method("bvwc, fine-tuned", "bvwc", {"finetune.epochs": 5}),
    *(Method(name, name, splits=0) for name in _TIMED),
]
