"""What both programs share: 5,000 MNIST digits, of which 1,000 are kept for the test, and a small network."""

import keras
import numpy as np
import tensorflow as tf

TRAINING, TEST = 4000, 1000

_rows = np.random.default_rng(0).permutation(np.loadtxt("/opt/mnist_5k.csv.gz", delimiter=",", dtype=np.uint8))
_images, _labels = _rows[:, :-1].reshape(-1, 28, 28, 1).astype(np.float32) / 255, _rows[:, -1].astype(np.int32)


def batches(size: int, shards: int = 1, shard: int = 0) -> tf.data.Dataset:
    digits = tf.data.Dataset.from_tensor_slices((_images[TEST:], _labels[TEST:]))
    return digits.shard(shards, shard).shuffle(TRAINING).repeat().batch(size)


def network() -> tuple[keras.Model, keras.Optimizer]:
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(16, 5, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )
    optimizer = keras.optimizers.Adam(0.003)
    optimizer.build(model.trainable_variables)
    return model, optimizer


def learn(model: keras.Model, optimizer: keras.Optimizer, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Take one step on one replica. Keras 3's `fit` works with neither strategy, so the loop is written out."""
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images, training=True))
        loss = tf.nn.compute_average_loss(losses)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


def accuracy(model: keras.Model) -> float:
    return float(np.mean(np.argmax(model(_images[:TEST]), axis=1) == _labels[:TEST]))
