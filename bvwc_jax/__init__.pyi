from .codebooks.codebook import Codebook as Codebook
from .codebooks.dictionary import learn_dictionary as learn_dictionary
from .codebooks.kmeans import kmeans as kmeans
from .codebooks.llc_online import optimize_codebook as optimize_codebook
from .codebooks.mixture import fit_mixture as fit_mixture
from .codebooks.projection import learn_projection as learn_projection
from .codebooks.projection import passive_aggressive_step as passive_aggressive_step
from .codebooks.projection import regress_projection as regress_projection
from .codebooks.projection import rule_words as rule_words
from .codebooks.shortlists import fit_shortlists as fit_shortlists
from .codebooks.spectral import spectral_embedding as spectral_embedding
from .coding.coder import Coder as Coder
from .coding.coder import LocalCoder as LocalCoder
from .coding.codes import Codes as Codes
from .coding.llc import llc as llc
from .coding.llc_exact import calibrate_sigma as calibrate_sigma
from .coding.llc_exact import llc_exact as llc_exact
from .coding.posterior import posteriors as posteriors
from .coding.soft import soft_assignment as soft_assignment
from .coding.sparse import sparse_code as sparse_code
from .coding.vq import vq as vq
from .configs.loading import get_config as get_config
from .core.errors import InputError as InputError
from .core.settings import setting as setting
from .core.stages import register as register
from .data.benchmarks import download_benchmark as download_benchmark
from .data.benchmarks import read_benchmark as read_benchmark
from .data.dataset import Dataset as Dataset
from .data.images import read_image as read_image
from .data.sources import read_dataset as read_dataset
from .data.splits import per_class_split as per_class_split
from .data.walk import list_images as list_images
from .descriptors.color import dense_color as dense_color
from .descriptors.curvature import dense_curvature as dense_curvature
from .descriptors.descriptor import Descriptor as Descriptor
from .descriptors.dinov2 import dense_dinov2 as dense_dinov2
from .descriptors.hog import dense_hog as dense_hog
from .descriptors.patches import Patches as Patches
from .descriptors.precomputed import LocalFeatures as LocalFeatures
from .descriptors.transforms import append_position as append_position
from .descriptors.transforms import fit_whitening as fit_whitening
from .descriptors.transforms import root_sift as root_sift
from .descriptors.transforms import whiten as whiten
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.explain import explain as explain
from .evaluation.metrics import compute_metrics as compute_metrics
from .heads.dual import Svm as Svm
from .heads.dual import fit_kernel_svm as fit_kernel_svm
from .heads.dual import fit_svm_dual as fit_svm_dual
from .heads.kernels import kernel_matrix as kernel_matrix
from .heads.primal import fit_svm_primal as fit_svm_primal
from .method.model import Judgement as Judgement
from .neighbors.approximate import (
    nearest_words_approximate as nearest_words_approximate,
)
from .neighbors.exact import nearest_words as nearest_words
from .neighbors.hierarchical import (
    nearest_words_hierarchical as nearest_words_hierarchical,
)
from .pooling.normalization import power_normalize as power_normalize
from .pooling.pooling import Pooling as Pooling
from .pooling.pyramid import spatial_pyramid as spatial_pyramid
from .pooling.residuals import fisher_vector as fisher_vector
from .pooling.residuals import vlad as vlad
from .retrieval.building import build_index as build_index
from .retrieval.duplicates import find_duplicates as find_duplicates
from .retrieval.index import Index as Index
from .retrieval.index import open_index as open_index
from .storage.encoder import Encoder as Encoder
from .storage.encoder import stream_features as stream_features
from .storage.model import Model as Model
from .storage.model import load as load
from .storage.ready_codebook import encode as encode
from .storage.weights import load_dinov2 as load_dinov2
from .training.fit import fit as fit
from .training.fit import fit_encoder as fit_encoder
from .training.head import fit_classifier as fit_classifier

__version__: str
