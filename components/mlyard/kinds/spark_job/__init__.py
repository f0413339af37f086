"""A SparkJob runs a Spark application once."""
