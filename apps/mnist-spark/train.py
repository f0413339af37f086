"""Train on the CSV files by all-reduce, with one TensorFlow worker in each of Spark's slots."""

import os
from pathlib import Path

import mlyard_spark

STEPS, BATCH_SIZE = 300, 32


def work(data: Path, run_dir: Path) -> tuple[str, float]:
    """Each worker reads the files itself: TensorFlow stalls on rows that Spark feeds it."""
    import keras
    import numpy as np
    import tensorflow as tf

    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        rows = np.concatenate(
            [np.loadtxt(file, np.int32, delimiter=",") for file in sorted(data.glob(f"{name}/part*"))]
        )
        return rows[:, 1:].astype(np.float32) / 255, rows[:, 0]

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = keras.Sequential([keras.Input((784,)), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)])
        optimizer = keras.optimizers.Adam(0.005)
        optimizer.build(model.trainable_variables)

    def learn(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    training = tf.data.Dataset.from_tensor_slices(read("train"))

    def shard(context: tf.distribute.InputContext) -> tf.data.Dataset:
        own = training.shard(context.num_input_pipelines, context.input_pipeline_id)
        return own.shuffle(len(training)).repeat().batch(BATCH_SIZE)

    batches = iter(strategy.distribute_datasets_from_function(shard))
    step = tf.function(lambda: strategy.run(learn, next(batches)), autograph=False)
    for _ in range(STEPS):
        step()

    images, labels = read("test")
    if not strategy.cluster_resolver.task_id:
        model.save(run_dir / "model.keras")
    gpus = os.environ["NVIDIA_VISIBLE_DEVICES"].split(",")
    gpu = gpus[int(os.environ.get("CUDA_VISIBLE_DEVICES", 0)) % len(gpus)]
    return gpu, float(np.mean(np.argmax(model(images), axis=1) == labels))


results = mlyard_spark.train(work, Path(os.environ["MLYARD_AFTER_DIR"]), Path(os.environ["MLYARD_RUN_DIR"]))
for worker, (gpu, _) in enumerate(results):
    print(f"worker {worker} had GPU {gpu}")
print(f"test accuracy {results[0][1]:.1%} from {len(results)} workers")
