"""Train a small convolutional network on 4,000 MNIST digits, and test it on 1,000 others."""

import argparse
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

DIGITS = "/opt/mnist_5k.csv.gz"
TEST_DIGITS = 1000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--batch-size", type=int, default=32, help="for each replica")
options = parser.parse_args()

# The strategy must come before any other TensorFlow operation.
strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = strategy.cluster_resolver.task_id or 0
simulated = " (simulated, so the CPU does the work)" if "MLYARD_SIMULATED_GPUS" in os.environ else ""
print(f"worker {worker} has GPU {os.environ.get('NVIDIA_VISIBLE_DEVICES', 'void')}{simulated}")

rows = np.random.default_rng(0).permutation(np.loadtxt(DIGITS, delimiter=",", dtype=np.uint8))
images, labels = rows[:, :-1].reshape(-1, 28, 28, 1).astype(np.float32) / 255, rows[:, -1].astype(np.int32)
global_batch = options.batch_size * strategy.num_replicas_in_sync
steps = (len(rows) - TEST_DIGITS) // global_batch


def shard(context: tf.distribute.InputContext) -> tf.data.Dataset:
    digits = tf.data.Dataset.from_tensor_slices((images[TEST_DIGITS:], labels[TEST_DIGITS:]))
    own = digits.shard(context.num_input_pipelines, context.input_pipeline_id)
    return own.shuffle(len(rows)).repeat().batch(options.batch_size)


with strategy.scope():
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


# Keras 3's `fit` does not work with several workers, so the loop is written out.
@tf.function
def train_step(batches: tf.distribute.DistributedIterator) -> tf.Tensor:
    def on_replica(batch_images: tf.Tensor, batch_labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch_labels, model(batch_images, training=True))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=global_batch)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return strategy.reduce("SUM", strategy.run(on_replica, next(batches)), axis=None)


# The run's folder is the same after a restart, so training goes on from the last whole epoch.
run_dir = Path(os.environ["MLYARD_RUN_DIR"])
epochs_done = tf.Variable(0)
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, epochs_done=epochs_done)
checkpoint.restore(tf.train.latest_checkpoint(run_dir / "checkpoints"))
# Every worker takes part in saving, but only the first one's copy is kept.
output = run_dir if worker == 0 else Path(tempfile.mkdtemp())
checkpoints = tf.train.CheckpointManager(checkpoint, output / "checkpoints", max_to_keep=2)

batches = iter(strategy.distribute_datasets_from_function(shard))
for epoch in range(int(epochs_done), options.epochs):
    loss = np.mean([train_step(batches) for _ in range(steps)])
    epochs_done.assign_add(1)
    checkpoints.save()
    print(f"epoch {epoch + 1}: loss {loss:.3f}")

accuracy = np.mean(np.argmax(model(images[:TEST_DIGITS]), axis=1) == labels[:TEST_DIGITS])
print(f"test accuracy {accuracy:.1%} from {strategy.num_replicas_in_sync} replicas")
model.save(output / "model.keras")
if worker == 0:
    print(f"saved {output / 'model.keras'}")

# The first worker hosts the group's coordination service, so it must not leave before the others are done.
strategy.reduce("SUM", tf.function(lambda: strategy.run(lambda: tf.constant(1.0)), autograph=False)(), axis=None)
