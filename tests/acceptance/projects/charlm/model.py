from torch import nn


def make(letters, width, context):
    return nn.Sequential(nn.Embedding(letters, width), nn.Flatten(), nn.Linear(width * context, letters))
