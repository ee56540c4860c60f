"""The presets that the papers' tables lack, and BVWC with fine-tuning."""

from experiments.settings import Method

METHODS = [
    Method("accurate", "accurate"),
    Method("fast", "fast"),
    Method("vlad", "vlad"),
    Method("fisher", "fisher"),
    Method("llc2010", "llc2010", splits=1),
    Method("spm_kernel", "spm_kernel", splits=1),
    Method("bvwc", "bvwc"),
    Method("bvwc, fine-tuned", "bvwc", {"finetune.epochs": 5}, splits=1),
]
