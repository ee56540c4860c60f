"""Controls that take BVWC's projection apart. The paper has no figures for them."""

from experiments.settings import paper_method

CONTROLS = [
    paper_method("BVWC, regression only", "bvwc", {"projection.method": "regression"}),
    paper_method(
        "BVWC, first-level search", "bvwc", {"projection.method": "first_level_search"}
    ),
    paper_method("PCA to 32, 1km-LSAC", "lsac", {"codebook.pca_dim": 32}),
]
