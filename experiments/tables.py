"""Markdown tables of the results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Results = Mapping[str, Any]

CONTESTS = {
    "bvwc": "BVWC, pixels to feature",
    "llc": "LLC, pixels to feature",
    "hog": "Dense HOG",
    "search128": "5-nearest search, 128-d",
    "search32": "5-nearest search, 32-d",
    "kmeans": "k-means",
    "svm": "SVM",
    "split": "One split, files to accuracy",
    "scores": "Files to scores",
    "camera": "The same, 12-megapixel photos",
    "small": "The same, 32 × 32 images",
    "auto": "The same, `auto`",
    "sparse": "Sparse coding",
    "first_model": "Files to a trained model",
}


def on_both_sets(experiment: str) -> dict[str, str]:
    """The names of an experiment's two result files, by their data sets' titles."""
    sets = {"Caltech-101": "caltech101", "15-Scenes": "scenes15"}
    return {title: f"{experiment}_{name}" for title, name in sets.items()}


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def scores_by_size(entry: Results) -> dict[str, np.ndarray]:
    """One method's scores in every finished split, in the order of the seeds."""
    splits = [entry["splits"][seed] for seed in sorted(entry["splits"], key=int)]
    sizes = splits[0]["scores"] if splits else []
    return {size: np.array([s["scores"][size] for s in splits]) for size in sizes}


def accuracy_table(results: Results) -> str:
    """Mean ± standard deviation, with the paper's figure in brackets."""
    methods = results["methods"]
    sizes = list(dict.fromkeys(s for e in methods.values() for s in scores_by_size(e)))
    timed = any("encoding_ms" in entry for entry in methods.values())
    rows = []
    for name, entry in methods.items():
        scores = scores_by_size(entry)
        cells = [_score(scores.get(size), entry["paper"].get(size)) for size in sizes]
        time = f"{entry['encoding_ms']:.1f}" if "encoding_ms" in entry else ""
        if scores or not timed:
            splits = str(len(entry["splits"]))
            rows.append([name, splits, _c(entry), *cells] + [time] * timed)
    header = ["Method", "Splits", "C", *(f"{size} images" for size in sizes)]
    return markdown(header + ["ms per image"] * timed, rows)


def _c(entry: Results) -> str:
    classifier = entry["config"]["classifier"]
    return "chosen" if classifier["c_grid"] else f"{classifier['c']:g}"


def _score(scores: np.ndarray | None, paper: float | None) -> str:
    text = "not run" if scores is None else f"{scores.mean():.2f}"
    if scores is not None and len(scores) > 1:
        text += f" ± {scores.std(ddof=1):.2f}"
    return text if paper is None else f"{text} ({paper:.2f})"


def losses_table(results: Mapping[str, Results]) -> str:
    """Each classifier's mean scores, on even and on uneven classes."""
    columns = dict[str, dict[str, str]]()
    for title, name in on_both_sets("losses").items():
        methods = results.get(name, {}).get("methods", {})
        for method, entry in methods.items():
            plain = [split["by_frequency"] for split in entry["splits"].values()]
            for kind, scores in (scores_by_size(entry) | {"plain": plain}).items():
                column = columns.setdefault(
                    f"{title}, {kind}", dict.fromkeys(methods, "")
                )
                column[method] = f"{np.mean(scores):.1f}"
    return _side_by_side(columns)


def benchmark_table(results: Results) -> str:
    """Median seconds and range, and the speed-up on each path."""
    titles, rows = {"avx2": "AVX2 alone", "jax": "Pure JAX"}, []
    paths = [
        x for x in titles if any(x in row["slower_paths"] for row in results.values())
    ]
    for name, title in CONTESTS.items():
        if row := results.get(name):
            ours, peer = row["seconds"]["ours"], row["seconds"]["peer"]
            slower = [row["slower_paths"].get(x) for x in paths]
            if name == "first_model":
                title += ", of {accuracy:.1f}% (peer: {peer_accuracy:.1f}%)".format(
                    **row["quality"]
                )
            rows.append(
                [
                    title,
                    str(len(ours)),
                    _seconds(ours),
                    _seconds(peer),
                    f"{row['speedup']:.1f}×",
                    *(f"{x:.1f}×" if x else "" for x in slower),
                ]
            )
    header = ["Work", "Runs", "Ours, s", "Peer, s", "Speed-up"]
    return markdown(header + [titles[x] for x in paths], rows)


def _seconds(times: Sequence[float]) -> str:
    return f"{np.median(times):.3g} ({min(times):.3g}–{max(times):.3g})"


def scale_table(results: Results) -> str:
    """Seconds from process start, and peak resident memory."""
    rows = [
        [name, f"{run['seconds']:.1f}", f"{run['peak_gb']:.2f}"]
        for name, run in sorted(results["runs"].items())
    ]
    return markdown(["Command", "Seconds", "Peak GB"], rows)


def network_table(results: Results) -> str:
    """Median milliseconds an image and their range, and how far the tokens differ."""
    rows = [
        [name, _seconds(x["alone"]), _seconds(x["together"]), f"{x['difference']:.0e}"]
        for name, x in results["milliseconds"].items()
    ]
    header = ["One at a time, ms", "Six at once, ms each", "Differs from PyTorch by"]
    return markdown(["", *header], rows)


def holidays_table(results: Results) -> str:
    """mAP over all queries, and in brackets over those of the unseen scenes."""
    rows = [
        [
            f"`{name}`",
            *(
                f"{x[k]['all']:.1f} ({x[k]['unseen'] or 0:.1f})"
                for k in ("signatures", "verified")
            ),
            f"{x['bytes_per_image']:,}",
        ]
        for name, x in results.items()
    ]
    return markdown(["Preset", "Signatures alone", "Verified", "Bytes an image"], rows)


def copies_table(results: Results) -> str:
    """The percentage of each kind of copy that is in its photo's group."""
    finders = results["finders"].values()
    rows = [
        [kind.capitalize(), *(f"{x['found'][kind]:g}" for x in finders)]
        for kind in next(iter(finders))["found"]
    ]
    rows += [
        ["Groups", *(f"{x['groups']:,}" for x in finders)],
        [
            "Groups with two different source photos",
            *(str(len(x["mixed"])) for x in finders),
        ],
    ]
    return markdown(["", *results["finders"]], rows)


def copies_verdicts_table(results: Results) -> str:
    """The percentage of each kind that is marked as removable, and the originals."""
    verdicts = results["verdicts"]
    no_finer = verdicts["may_go_if_no_finer"]
    advice = [
        [
            kind.capitalize(),
            f"{share:g}",
            f"{no_finer[kind]:g}" if kind in no_finer else "",
        ]
        for kind, share in verdicts["may_go"].items()
    ]
    advice.append(["Originals marked to go", str(verdicts["originals_to_go"]), ""])
    header = ["", "Marked to go, %", "Of those saved no finer than their original, %"]
    return markdown(header, advice)


def index_table(results: Results) -> str:
    """The parts of `index_scale` that were run."""
    rows = []
    if speed := results.get("speed"):
        ours, other = (speed[name]["seconds"] for name in ("index", "encode"))
        title = (
            f"Indexing {speed['images']:,} photos, against `bvwc encode` with `bvwc`"
        )
        rows.append([title, f"{ours:.0f} s against {other:.0f} s: {ours / other:.1f}×"])
        rows.append(["Its peak memory", f"{speed['index']['peak_gb']:.2f} GB"])
    for count, run in results.get("memory", {}).items():
        title = f"Peak memory, indexing {int(count):,} images of 28 pixels"
        rows.append([title, f"{run['peak_gb']:.2f} GB"])
    if run := results.get("duplicates"):
        title = "`bvwc duplicates` on {images:,} images, {photos:,} of them photos"
        title = title.format(**run)
        rows.append([title, f"{run['seconds']:.0f} s, in {run['peak_gb']:.2f} GB"])
    if found := results.get("search"):
        rows += [
            [
                f"Approximate search among {found['signatures']:,}",
                f"{found['approximate_ms']:.0f} ms a query, recall@10 "
                f"{found['recall']}, in {found['peak_gb']:.1f} GB",
            ],
            [
                "Exact search, from the file",
                f"{found['exact_ms']:,} ms; in a batch of 100, "
                f"{found['exact_in_a_batch_ms']:,} ms each",
            ],
            [
                "Exact search by faiss, with all in memory",
                f"{found['exact_in_memory_ms']:,} ms",
            ],
            [
                "Building the approximate search; opening it",
                f"{results['build']['seconds']} s; {found['opening_seconds']} s",
            ],
        ]
    return markdown(["", "Measured"], rows)


def _means(results: Mapping[str, Results], name: str) -> dict[str, str]:
    """Each method's score in an experiment of one training size."""
    methods = results.get(name, {}).get("methods", {})
    return {
        method: _score(scores, None)
        for method, entry in methods.items()
        for scores in scores_by_size(entry).values()
    }


def _side_by_side(columns: Mapping[str, Mapping[str, str]]) -> str:
    methods = dict.fromkeys(method for column in columns.values() for method in column)
    rows = [[m, *(x.get(m, "not run") for x in columns.values())] for m in methods]
    return markdown(["", *columns], rows)


def pretrained_table(results: Mapping[str, Results]) -> str:
    """The presets on DINOv2, on both data sets."""
    return _side_by_side(
        {
            title: _means(results, name)
            for title, name in on_both_sets("pretrained").items()
        }
    )


def token_coding_table(results: Mapping[str, Results]) -> str:
    """Each way to pool tokens, by data set and training images a class."""
    return _side_by_side(
        {
            f"{title}, {size} a class": _means(results, f"{name}_{size}")
            for title, name in on_both_sets("token_coding").items()
            for size in (1, 5, 30)
        }
    )


def default_times_table(results: Results) -> str:
    """Of default_times.json."""
    rows = [
        [
            f"{'Detector' if run['detector'] else 'Classifier'}, {run['images']:,}",
            f"{run['seconds']:.0f}",
            f"{run['peak_gb']:.1f}",
            f"{run['predict_ms']:.1f}",
            f"{run['onnx_ms']:.0f}" if run["onnx_ms"] else "",
        ]
        for run in results["runs"].values()
    ]
    titles = ["Model and images", "Training, s", "Peak GB", "File to scores, ms"]
    return markdown([*titles, "ONNX, ms"], rows)


def pure_training_table(results: Results) -> str:
    """Of pure_training.json."""
    rows = [
        [
            "{}, `{}` by `{}`".format(*name.split(",")),
            f"{np.mean(run['scores']):.2f} ± {np.std(run['scores'], ddof=1):.2f}",
            f"{run['seconds'][0]:.0f}",
            f"{np.mean(run['seconds'][1:]):.0f}",
            f"{run['peak_gb']:.1f}",
        ]
        for name, run in results["runs"].items()
    ]
    titles = ["", "Accuracy ± s.d.", "First call, s", "Later calls, s", "Peak GB"]
    return markdown(titles, rows)
