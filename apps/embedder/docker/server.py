"""Sentence embeddings over HTTP. Texts that wait at the same time are run together, up to BATCH_SIZE at once."""

import asyncio
import os
from collections.abc import AsyncIterator

import numpy as np
import onnxruntime
import tokenizers
from aiohttp import web

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZE = max(1, int(os.environ.get("BATCH_SIZE", "8")))
THREADS = int(os.environ.get("THREADS", "1"))
MOST_TOKENS = 256

tokenizer = tokenizers.Tokenizer.from_file("/model/tokenizer.json")
tokenizer.enable_truncation(MOST_TOKENS)
tokenizer.enable_padding()
session_options = onnxruntime.SessionOptions()
session_options.intra_op_num_threads = THREADS
session = onnxruntime.InferenceSession("/model/onnx/model.onnx", session_options)
waiting: asyncio.Queue[tuple[str, asyncio.Future[list[float]]]] = asyncio.Queue()


def embed(texts: list[str]) -> list[list[float]]:
    encodings = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(each, field) for each in encodings], np.int64) for name, field in fields.items()}
    tokens = session.run(None, inputs)[0]
    summed = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    return (summed / np.linalg.norm(summed, axis=1, keepdims=True)).tolist()


async def run_batches() -> None:
    while True:
        batch = [await waiting.get()]
        while len(batch) < BATCH_SIZE and not waiting.empty():
            batch.append(waiting.get_nowait())
        work = asyncio.get_running_loop().run_in_executor(None, embed, [text for text, _ in batch])
        await asyncio.wait([work])
        for index, (_, answer) in enumerate(batch):
            if answer.cancelled():
                continue
            if error := work.exception():
                answer.set_exception(error)
            else:
                answer.set_result(work.result()[index])


async def post_embed(request: web.Request) -> web.Response:
    try:
        texts = (await request.json())["texts"]
        if not isinstance(texts, list):
            raise TypeError
        # A text that cannot be encoded would fail the other requests in its batch.
        "".join(texts).encode()
    except (ValueError, KeyError, TypeError):
        return web.json_response({"error": 'send JSON such as {"texts": ["a sentence"]}'}, status=400)
    answers = [asyncio.Future() for _ in texts]
    for job in zip(texts, answers, strict=True):
        waiting.put_nowait(job)
    return web.json_response({"embeddings": await asyncio.gather(*answers)})


async def get_health(_: web.Request) -> web.Response:
    return web.json_response({"model": MODEL, "batchSize": BATCH_SIZE, "threads": THREADS})


async def batching(_: web.Application) -> AsyncIterator[None]:
    task = asyncio.create_task(run_batches())
    yield
    task.cancel()


app = web.Application()
app.cleanup_ctx.append(batching)
app.add_routes([web.post("/embed", post_embed), web.get("/healthz", get_health), web.get("/", get_health)])
web.run_app(app, port=8080, access_log=None)
