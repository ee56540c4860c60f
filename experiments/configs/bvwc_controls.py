"""Controls that take BVWC's projection apart. The paper has no figures for them."""

from experiments.settings import Method

CONTROLS = [
    Method("BVWC, regression only", "bvwc", {"projection.method": "regression"}),
    Method(
        "BVWC, first-level search", "bvwc", {"projection.method": "first_level_search"}
    ),
    Method("PCA to 32, 1km-LSAC", "lsac", {"codebook.pca_dim": 32}),
]
