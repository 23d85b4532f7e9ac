"""Times the schedule of the paper's authors, in which every net runs forward for each update.

It uses dml's nets, with Keras's own layers and Adam, and TensorFlow's own threads. So it is their
schedule on today's TensorFlow, and not their TensorFlow 1 code.
"""

import keras
import tensorflow as tf

from benchmarks.speed import turns
from dml import nets


def build(name: str) -> keras.Model:
    images = keras.Input((32, 32, 3))
    features = nets.NETS[name].build(images, turns.CLASSES, False)
    return keras.Model(images, keras.layers.Dense(turns.CLASSES)(features.embedding))


pixels, classes = turns.batch()
images, labels = tf.constant(pixels / 127.5 - 1, tf.float32), tf.one_hot(classes, turns.CLASSES)
models = [build(name) for name in turns.nets()]
targets = [tf.function(lambda x, model=model: model(x, training=True)) for model in models]


def updater(model: keras.Model):
    """Returns a function that runs all nets on a batch, and updates only `model`."""
    optimizer = keras.optimizers.Adam()

    @tf.function
    def update(images, labels):
        others = [run(images) for run, net in zip(targets, models, strict=True) if net is not model]
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = keras.losses.categorical_crossentropy(labels, logits, True, 0.1)
            for other in others:
                loss += keras.losses.kl_divergence(tf.nn.softmax(other), tf.nn.softmax(logits))
            kernels = [tf.nn.l2_loss(w) for w in model.trainable_weights if w.ndim > 1]
            loss = tf.reduce_mean(loss) + 4e-5 * tf.add_n(kernels)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    return update


updates = [updater(model) for model in models]
turns.serve(lambda: [update(images, labels).numpy() for update in updates])
