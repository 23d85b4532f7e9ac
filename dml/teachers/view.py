"""The students' augmented images, as another model needs them."""

from dml.backend import Tensor, tf
from dml.data import Shape

_MEAN = (123.68, 116.779, 103.939)  # of ImageNet's red, green and blue
_TORCH_MEAN, _TORCH_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

NORMALISATIONS = {
    "none": lambda x: x,
    "unit": lambda x: x / 255,
    "inception": lambda x: x / 127.5 - 1,
    "vgg": lambda x: x - _MEAN,
    "caffe": lambda x: (x - _MEAN)[..., ::-1],
    "imagenet": lambda x: (x / 255 - _TORCH_MEAN) / _TORCH_SPREAD,
}


def as_seen_by(images: Tensor, shape: Shape) -> Tensor:
    """From uint8 [b, H, W, C] to float32 [b, *shape], still in 0..255."""
    x = tf.cast(images, tf.float32)
    if tuple(x.shape[1:3]) != shape[:2]:
        shrinks = x.shape[1] > shape[0] or x.shape[2] > shape[1]
        x = tf.image.resize(x, shape[:2], antialias=shrinks)
    if x.shape[3] == shape[2]:
        return x
    return tf.image.rgb_to_grayscale(x) if shape[2] == 1 else tf.tile(x, (1, 1, 1, 3))
