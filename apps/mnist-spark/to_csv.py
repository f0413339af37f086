"""Shuffle 5,000 MNIST digits into CSV files with the label first: four fifths to train on, and the rest to test."""

import os

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
# Each line has 784 pixels and then the label. As one column, it needs no plan with 785.
lines = spark.read.text("file:///opt/mnist_5k.csv.gz")
digits = lines.selectExpr("concat(substring_index(value, ',', -1), ',', substring_index(value, ',', 784))").cache()
for name, part in zip(("train", "test"), digits.randomSplit([4.0, 1.0], seed=0), strict=True):
    part.repartition(4).write.mode("overwrite").text(f"{os.environ['MLYARD_RUN_DIR']}/{name}")
    print(f"wrote {part.count()} digits to {name}/")
