"""From any layout to one random-access `Dataset`, and from that to seeded batches.

Only NumPy and Pillow are used, so that bad input is refused before TensorFlow has loaded.
"""

# ruff: noqa: F401  these are the names that the other packages use
from dml.data.augment import Augmentation
from dml.data.batching.augmenter import Augmented
from dml.data.batching.batches import Batch, Batches
from dml.data.batching.prefetch import prefetched
from dml.data.batching.samplers import Sampler, sampler
from dml.data.batching.views import Views
from dml.data.dataset import Dataset
from dml.data.defaults.choice import IMAGENET_SIDE
from dml.data.for_models import Origin, digest, labelled, of_run, splits_for
from dml.data.images.preprocessing import Preprocessing, Shape
from dml.data.reading import Embed, as_stored, only_unlabelled, prepare, without_labels
from dml.data.sources.layouts import locate
from dml.data.sources.layouts.npz import cache_arrays
from dml.data.sources.scan import find_images
from dml.data.split import Split
from dml.data.splitting.index import ImageIndex
