"""Train on MNIST with parameter servers: only the chief runs this, and mlyard runs the servers and the workers."""

import argparse
import os
from pathlib import Path

import digits
import tensorflow as tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--batch-size", type=int, default=64)
options = parser.parse_args()

cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
strategy = tf.distribute.ParameterServerStrategy(cluster)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    model, optimizer = digits.network()


@tf.function
def train_step(batches: tf.data.Iterator) -> tf.Tensor:
    losses = strategy.run(lambda batch: digits.learn(model, optimizer, *batch), [next(batches)])
    return strategy.reduce("SUM", losses, axis=None)


@tf.function
def worker_batches() -> tf.distribute.DistributedDataset:
    return strategy.distribute_datasets_from_function(lambda _: digits.batches(options.batch_size))


# The parameter servers write the checkpoints, so the run's folder must be on a shared volume.
run_dir = Path(os.environ["MLYARD_RUN_DIR"])
epochs_done = tf.Variable(0)
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, epochs_done=epochs_done)
checkpoints = tf.train.CheckpointManager(checkpoint, run_dir / "checkpoints", max_to_keep=2)
checkpoints.restore_or_initialize()

batches = iter(coordinator.create_per_worker_dataset(worker_batches))
for epoch in range(int(epochs_done), options.epochs):
    for _ in range(digits.TRAINING // options.batch_size):
        coordinator.schedule(train_step, [batches])
    coordinator.join()
    epochs_done.assign_add(1)
    checkpoints.save()
    print(f"epoch {epoch + 1} done")

print(f"test accuracy {digits.accuracy(model):.1%} from {cluster.cluster_spec().num_tasks('worker')} workers")
model.save(run_dir / "model.keras")
