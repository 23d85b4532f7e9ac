"""Ridge regression, which fits every head of the cohort, and the features that it is fitted on."""

from typing import NamedTuple

import numpy as np

from dml.tasks.discriminant import ROWS_AT_ONCE, check_width

# Both are for features of about unit length, and were chosen on flowers, groceries, CIFAR-10 and
# Fashion-MNIST with 3 to 100 labels in a class. Whitening the features cost up to 8 points.
PENALTY = 0.3
COMPONENTS = 256
MAX_SAMPLE = 8000  # of the images from which the principal components are found


class Linear(NamedTuple):
    """The map from rows x [n, d] to x·kernel + bias."""

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        starts = range(0, max(len(rows), 1), ROWS_AT_ONCE)  # the rows may be many, and float16
        return np.vstack([rows[i : i + ROWS_AT_ONCE] @ self.kernel + self.bias for i in starts])

    def scaled(self, slopes: np.ndarray, offsets: np.ndarray) -> "Linear":
        """Returns the map whose outputs are this one's times `slopes`, plus `offsets`."""
        return Linear(
            (self.kernel * slopes).astype("f4"), (self.bias * slopes + offsets).astype("f4")
        )


def fit(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: float = PENALTY,
) -> Linear:
    """Returns the ridge regression from features [n, d] to targets [n, k], with row weights [n]."""
    weights = np.ones(len(features), "f4") if weights is None else weights.astype("f4")
    centre, mean = (
        weights @ each.astype("f4", copy=False) / weights.sum() for each in (features, targets)
    )
    roots = np.sqrt(weights)[:, None]
    rows, wanted = (features - centre) * roots, (targets - mean) * roots
    if len(rows) < rows.shape[1]:  # the same solution, from the smaller matrix
        kernel = rows.T @ _solve(rows @ rows.T, wanted, penalty)
    else:
        kernel = _solve(rows.T @ rows, rows.T @ wanted, penalty)
    return Linear(kernel, mean - centre @ kernel)


def principal(features: np.ndarray, known: np.ndarray, count: int = COMPONENTS) -> np.ndarray:
    """Returns features [n, d] by the main components of the rows `known`, at unit length."""
    check_width(features)
    sample = features[known[:: -(-len(known) // MAX_SAMPLE)]].astype(np.float32)
    centre = sample.mean(axis=0)
    sample = unit(sample - centre)
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -count:]
    return unit(Linear(axes, -centre @ axes)(features))


def unit(rows: np.ndarray) -> np.ndarray:
    """Returns rows [n, d] at unit length."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def _solve(gram: np.ndarray, right: np.ndarray, penalty: float) -> np.ndarray:
    matrix = gram + penalty * np.eye(len(gram))  # which makes it float64
    # SciPy's solvers have threads of their own, which fight with NumPy's for the cores.
    return np.linalg.solve(matrix, right).astype(np.float32)
