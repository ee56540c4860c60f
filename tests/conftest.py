import contextlib
import gc
import io
import logging
import os
from pathlib import Path
from typing import NamedTuple

import jax
import pytest

import bvwc_jax
from bvwc_jax.cli.main import main
from bvwc_jax.configs.sections import KINDS
from bvwc_jax.datasets import synthetic
from tests.helpers import COLOR, released, small_config, tinted, write_network

FAST_COMPILES = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_optimization_level=1"
)
# Compiling is most of the suite's time, and these flags more than halve it.
# Later versions may drop them, and XLA aborts on one that it does not know.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", FAST_COMPILES)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the slow tests.")


# Costly cases, left to --slow so that the default run stays under 20 minutes.
SLOW_CASES = (
    "test_a_small_run[accurate]",
    "test_a_small_run[pretrained_accurate]",
    "test_a_small_run[normal]",
    "test_a_small_run[normal_pretrained]",
    "test_a_small_run[pretrained]",
    "test_a_small_run[auto]",
    "test_a_small_run[fisher]",
    "test_a_small_run[scspm]",
    "test_a_small_run[fast]",
    "test_every_path_agrees[all]",
    "test_every_path_agrees[some]",
    "gives_the_same_answer[multi-label]",
    "gives_the_same_answer[kernel svm]",
    "gives_the_same_answer[calibrated]",
    "test_a_sharded_batch_and_shard_map[bvwc-]",
    "test_gradients_to_c_and_theta_agree_with_finite_differences",
    "test_with_nothing_kept_no_name_is_saved[True]",
    "test_turned_copies_do_not_flatter_a_threshold",
    "gives_the_plain_scan[options1]",
    "test_it_takes_each_preset[fisher]",
    "test_it_takes_each_preset[scspm]",
    "test_a_notebook_runs_and_draws[walkthrough-8]",
    "test_programs_give_the_same_scores_with_only_jax",
    "test_other_settings_keep_the_novelty_reference",
    "test_the_preset_is_a_pure_function_with_exact_explanations",
    "test_code_runs[today guide/research.md]",
    "test_demo",
    "gives_the_same_answer[detector]",
    "gives_the_same_answer[threshold]",
    "gives_the_same_answer[svm]",
    "test_a_detector_stops_a_blank_frame_everywhere_and_explains_a_good_one_as_good",
    "test_grid_search_and_pickle",
    "test_a_good_image_that_is_shorter_than_a_tile_passes",
    "test_fit_goes_by_that_config",
    "the_same_under_jit[maps]",
    "true_gradient[maps]",
    "test_code_runs[v3 guide/search.md]",
    "is_of_that_kind[detector]",
    "gradients_match_finite_differences[llc]",
    "test_a_full_sparse_code_ends_its_search_early",
    "test_a_setting_that_the_user_gave_is_used",
    "test_the_real_network_knows_things_across_views",
    "test_it_takes_each_preset[spm_kernel]",
    "test_it_takes_each_preset[vlad]",
    "test_it_takes_each_preset[lsac_bilevel]",
    "differentiated_and_exported[llc2010]",
    "test_it_picks_up_after_a_kill_and_keeps_a_users_table",
    "test_good_images_alone_find_a_flaw_and_show_it",
    "survives_saving[llc_exact]",
    "test_tiles_find_what_shrinking_loses_and_leave_no_seams",
    "test_a_flaw_in_a_long_strip_is_caught",
    "test_jit_and_an_export_give_the_same_map",
    "test_two_classes_on_a_stack_with_probabilities",
    "weights_are_chosen_under_jit_as_fit_chooses_them",
    "test_the_novelty_of_many_images_has_one_shape_for_any_seed",
    "test_a_rare_kind_of_good_part_can_be_kept",
    "takes_the_small_images_that_it_did[accurate-32]",
    "the_same_under_jit[tiles]",
    "test_a_notebook_runs_and_draws[sweeps-2]",
    "true_gradient[tiles]",
    "true_gradient[auto]",
    "runs_without_jax[classifier]",
    "finite_differences[two channels]",
    "finite_differences[fisher]",
    "survives_saving[sparse]",
    "differentiated_and_exported[accurate]",
    "saves_and_explains[scspm-{}]",
    "saves_and_explains[llc-{'codebook': {'subspaces': 3}}]",
)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.name.endswith(SLOW_CASES):
            item.add_marker("slow")
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[x for x in items if "slow" in x.keywords])
        items[:] = [x for x in items if "slow" not in x.keywords]


@pytest.fixture(scope="session", autouse=True)
def one_compile_cache(tmp_path_factory):
    """Shared by the workers and the processes that tests start; fresh for each run."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    for name, value in [
        ("jax_compilation_cache_dir", str(folder)),
        ("jax_persistent_cache_min_compile_time_secs", 0),
    ]:
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_programs():
    """Frees JAX's compiled programs before they use up the process's memory mappings.

    Linux allows 65,530 by default, and XLA crashes when it cannot have another.
    """
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def library_logging():
    """Undoes what a main did to the logger, so that caplog sees it."""
    log = logging.getLogger("bvwc_jax")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture(autouse=True)
def own_stages_are_forgotten():
    before = {kind: dict(kind.registry) for kind in KINDS}
    yield
    for kind, registry in before.items():
        kind.registry.clear()
        kind.registry.update(registry)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A root with train and test folders of four classes. Tests leave it unchanged."""
    root = tmp_path_factory.mktemp("data")
    synthetic.write_images(root / "train", per_class=8, seed=0)
    synthetic.write_images(root / "test", per_class=4, seed=1)
    return root


@pytest.fixture(scope="session")
def model(data):
    return bvwc_jax.fit(data, config=small_config())


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def two_channels():
    config = small_config(
        "vlad", pooling={"views": "mirror"}, channels={"color": COLOR}
    )
    return bvwc_jax.fit(*tinted(4, 0), config=config)


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="session")
def real():
    try:
        return bvwc_jax.load_dinov2()
    except bvwc_jax.InputError as error:
        pytest.skip(f"The real weights cannot be had: {error}")


@pytest.fixture
def named(request):
    """Gives a stored model of that name, or that of two channels and two views."""
    return lambda name: (
        request.getfixturevalue("two_channels")
        if name == "two channels"
        else released(name)
    )


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def bvwc():
    """Runs a command, or another main, in this process."""

    def run(*arguments, main=main):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stopped,
        ):
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, out.getvalue(), err.getvalue())

    return run
