"""Slow float64 NumPy versions of the stages, written from the equations."""

import itertools
import math

import numpy as np
import scipy.signal


def hog(image, size, stride, threshold=1.0):
    """Descriptors by their (row, column) corner."""
    g = np.exp(-(np.arange(-2.0, 3.0) ** 2) / (2 * 0.8**2))
    g /= g.sum()
    dg = np.gradient(g)
    dg *= 2 / np.abs(dg).sum()
    image = image.astype(float)
    dx = scipy.signal.correlate2d(image, np.outer(g, dg), "same")
    dy = scipy.signal.correlate2d(image, np.outer(dg, g), "same")
    angles = np.arctan2(dy, dx)[..., None] - np.arange(8) * np.pi / 4
    maps = np.hypot(dx, dy)[..., None] * np.maximum(np.cos(angles), 0) ** 9
    centres = (np.arange(4)[:, None] + 0.5) * size / 4 - 0.5
    weights = np.maximum(0, 1 - np.abs(np.arange(size) - centres) / (size / 4))
    starts = [
        range((n - size) % stride // 2, n - size + 1, stride) for n in image.shape
    ]
    result = {}
    for top, left in itertools.product(*starts):
        patch = maps[top : top + size, left : left + size]
        raw = np.einsum("iy,jx,yxo->jio", weights, weights, patch).ravel()
        if np.linalg.norm(raw) >= threshold:
            raw = np.minimum(raw / np.linalg.norm(raw), 0.2)
            result[top, left] = raw / np.linalg.norm(raw)
        else:
            result[top, left] = np.minimum(raw, 0.2)
    return result


def squared_distances(points, words):
    points, words = np.asarray(points, float), np.asarray(words, float)
    return np.stack([((words - point) ** 2).sum(1) for point in points])


def nearest(points, words, k):
    return np.argsort(squared_distances(points, words), 1, kind="stable")[:, :k]


def local_codes(points, words, k, solve):
    """Dense codes, with solve(point, its k nearest words) as the weights."""
    codes = np.zeros((len(points), len(words)))
    for code, point, rows in zip(codes, points, nearest(points, words, k), strict=True):
        code[rows] = solve(point.astype(float), words[rows].astype(float))
    return codes


def soft(point, bases, theta=10, power=2):
    weights = np.exp(-theta * np.linalg.norm(bases - point, axis=1) ** power)
    return weights / weights.sum()


def llc(point, bases):
    covariance = (bases - point) @ (bases - point).T
    covariance += 1e-4 * np.trace(covariance) * np.eye(len(bases))
    weights = np.linalg.solve(covariance, np.ones(len(bases)))
    return weights / weights.sum()


def adaptor(point, words, sigma):
    distances = np.linalg.norm(words - point, axis=1)
    return np.exp((distances - distances.max()) / sigma)


def exact_llc(point, words, locality, sigma):
    """By the whole m × m system."""
    point, words = point.astype(float), words.astype(float)
    penalty = np.diag(locality * adaptor(point, words, sigma) ** 2)
    code = np.linalg.solve(
        (words - point) @ (words - point).T + penalty, np.ones(len(words))
    )
    return code / code.sum()


def pyramid(codes, positions, size, grids, method="max", normalization="l2"):
    cells = []
    for rows, columns in grids:
        where = [
            (math.ceil(y * rows / size[0]) - 1, math.ceil(x * columns / size[1]) - 1)
            for y, x in np.asarray(positions, float)
        ]
        for cell in itertools.product(range(rows), range(columns)):
            inside = codes[[own == cell for own in where]]
            cells.append(getattr(inside, method)(0) if len(inside) else 0 * codes[0])
    feature = np.concatenate(cells)
    norms = {"l2": np.linalg.norm(feature), "sum": feature.sum(), "none": 1}
    return feature / norms[normalization]


def svm_objectives(features, targets, weights, bias, c):
    weights, bias = np.asarray(weights, float), np.asarray(bias, float)
    slack = np.maximum(1 - targets * (features @ weights + bias), 0) * (targets != 0)
    return 0.5 * (weights**2).sum(0) + 0.5 * bias**2 + c * (slack**2).sum(0)


def pixel_scores(maps, masks):
    """Pixel AUC, and AUPRO as the mean of each defect's own ROC curve up to 0.3."""
    from skimage.measure import label
    from sklearn.metrics import auc, roc_auc_score, roc_curve

    values, truth = (
        np.concatenate([x.ravel() for x in each]) for each in (maps, masks)
    )
    good, grid, areas = values[~truth], np.linspace(0, 0.3, 30001), []
    for own, regions in zip(maps, map(label, masks), strict=True):
        for inside in (own[regions == x] for x in range(1, regions.max() + 1)):
            kinds = np.r_[np.zeros(len(good)), np.ones(len(inside))]
            false, found, _ = roc_curve(kinds, np.r_[good, inside])
            areas.append(auc(grid, np.interp(grid, false, found)) / 0.3)
    return roc_auc_score(truth, values), np.mean(areas)
