"""Finds photos of one scene, such as a shelf from several angles, by a teacher's features.

Their pixels have little in common, but their features are closer than a class's usually are. Each
class is clustered by average linkage, which does not chain.
"""

from typing import NamedTuple

import numpy as np

from dml.data.classes import by_label
from dml.data.groups.linkage import pairs_of
from dml.data.groups.neighbours import leaves

# With DINOv2-small, groups above this cosine move the cross-validated accuracy on independent
# photos (flowers, CIFAR-10 and Fashion-MNIST) by two points at most.
MIN_COSINE = 0.65
MIN_CONVNET_COSINE = 0.55  # which gives as many groups with MobileNetV3-large
# Of the cosines within the classes. It was chosen on shop photos, by how near the held-out accuracy
# came to that on another visit's photos.
CLASS_QUANTILE = 0.6
MAX_CLASS_SHARE = 0.5
# The links of a further teacher chain with the first one's. On flowers that made groups of 46.
MAX_FURTHER_SIZE = 8
MAX_AT_ONCE = 2048  # a larger class is clustered in parts, so that the time stays linear
SAMPLE = 20_000  # of the pairs within classes


class SceneFeatures(NamedTuple):
    """A teacher's features [n, d], and the least cosine at which they may show one scene."""

    features: np.ndarray
    min_cosine: float = MIN_COSINE


def links(
    features: np.ndarray,
    labels: np.ndarray,
    ids: np.ndarray,
    min_cosine: float = MIN_COSINE,
    is_first: bool = True,
) -> np.ndarray:
    """Returns pairs [p, 2] of images that show one scene, by a teacher's `features` [n, d].

    `labels` [n] are their classes, and `ids` [n] their groups so far. No link makes a group grow
    past half of a class or, unless this teacher `is_first`, past a few images.
    """
    from scipy.cluster.hierarchy import DisjointSet, linkage  # slow to import
    from scipy.spatial.distance import squareform

    units = features.astype(np.float32) - features.mean(axis=0, dtype=np.float32)
    units /= np.linalg.norm(units, axis=1, keepdims=True) + 1e-12
    classes = by_label(labels)
    max_distance, pairs = 1 - max(min_cosine, threshold(units, classes)), []
    for members in classes:
        most = min(MAX_CLASS_SHARE * len(members), np.inf if is_first else MAX_FURTHER_SIZE)
        sets = DisjointSet(members.tolist())
        for a, b in members[pairs_of(ids[members])].tolist():
            sets.merge(a, b)
        for part in leaves(units, members, np.random.default_rng(0), MAX_AT_ONCE):
            if len(part) < 2:
                continue
            distances = squareform((1 - units[part] @ units[part].T).clip(0), checks=False)
            examples = part.tolist()  # an image of each cluster, as `linkage` numbers them
            for first, second, distance, _ in linkage(distances, "average"):
                a, b = examples[int(first)], examples[int(second)]
                examples.append(a)
                size = sets.subset_size(a) + sets.subset_size(b)
                if distance <= max_distance and size <= most:
                    sets.merge(a, b)
                    pairs.append((a, b))
    return np.array(pairs, int).reshape(-1, 2)


def threshold(units: np.ndarray, classes: list[np.ndarray]) -> float:
    """Returns the cosine from which photos show one scene, which most pairs in a class lack.

    `units` [n, d] are centred features of unit length, and `classes` has the rows of each class.
    """
    random = np.random.default_rng(0)
    drawn = [random.choice(rows, (SAMPLE * len(rows) // len(units) + 1, 2)) for rows in classes]
    first, second = np.concatenate(drawn).T
    within = np.vecdot(units[first], units[second])[first != second]
    return float(np.quantile(within, CLASS_QUANTILE)) if len(within) else 1.0
