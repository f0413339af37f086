"""Fit a classifier of topics on top of a pretrained sentence encoder."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ENCODER = "Xenova/all-MiniLM-L6-v2"
FOOD = ["Simmer the soup gently", "Knead the dough well", "Roast the onions", "Whisk eggs with sugar", "Bake a pie"]
SPORT = ["The striker scored twice", "She won the sprint", "The coach called a time-out", "A late goal", "Match point"]

tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
tokenizer.no_padding()
session = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"))


def encode(sentence):
    ids = np.array([tokenizer.encode(sentence).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return session.run(None, inputs)[0][0].mean(axis=0)


vectors = np.array([[encode(each) for each in topic] for topic in (FOOD, SPORT)])
centres = vectors[:, :3].mean(axis=1)
guesses = (vectors[:, 3:] @ centres.T).argmax(axis=-1)
Path("model").mkdir(exist_ok=True)
np.save("model/centres.npy", centres)
Path(sys.argv[1]).write_text(json.dumps({"accuracy": float((guesses == [[0], [1]]).mean())}))
