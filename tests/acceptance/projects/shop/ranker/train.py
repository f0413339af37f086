import argparse
import json
import random
from pathlib import Path

import tensorflow as tf
from libs import features

parser = argparse.ArgumentParser()
parser.add_argument("--metrics", type=Path, default="export/metrics.json")
options = parser.parse_args()

random.seed(0)
items = [(random.uniform(0, 100), random.uniform(0, 5)) for _ in range(500)]
inputs = tf.constant([features.of_item(*item) for item in items])
bought = tf.constant([[float(rating * 20 > price)] for price, rating in items])
model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1, activation="sigmoid")])
model.compile(tf.keras.optimizers.Adam(0.2), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(inputs, bought, epochs=10, verbose=2).history
Path("export").mkdir(exist_ok=True)
model.save("export/ranker.keras")
options.metrics.write_text(json.dumps({"accuracy": history["accuracy"][-1]}))
