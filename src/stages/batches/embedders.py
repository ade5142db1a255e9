"""The language models of `embed_text`. Each turns the one column of a batch into vectors."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

# Otherwise transformers imports TensorFlow where it finds it, which is slow and may fail.
os.environ.setdefault("USE_TF", "0")


def device() -> str:
    """The ranks of a host take its GPUs in turn."""
    gpus = torch.cuda.device_count()
    return f"cuda:{int(os.environ['SHUFFLE_LOCAL_RANK']) % gpus}" if gpus else "cpu"


def texts_of(batch: pa.RecordBatch) -> list[str]:
    texts: list[str] = batch.column(0).cast(pa.string()).fill_null("").to_pylist()
    return texts


class Sentence:
    """The vectors of sentence-transformers, with the model's own pooling."""

    def __init__(self, model: str, revision: str | None, length: int | None, size: int) -> None:
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(model, revision=revision, device=device())
        if length:
            self.model.max_seq_length = length
        self.size = size

    def __call__(self, batch: pa.RecordBatch) -> dict[str, NDArray[np.float32]]:
        texts = texts_of(batch)
        vectors = self.model.encode(texts or [""], batch_size=self.size, show_progress_bar=False)
        return {"vectors": vectors[: len(texts)].astype(np.float32)}


class Pooler:
    """The output of a transformer's pooler, which is what gconstruct's `bert_hf` takes."""

    def __init__(self, model: str, revision: str | None, length: int | None, size: int) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(model, revision=revision)
        self.model, loaded = AutoModel.from_pretrained(
            model, revision=revision, output_loading_info=True
        )
        # A pooler that the files lack would be drawn at random, and differ between the ranks.
        is_untrained = any("pooler" in key for key in loaded["missing_keys"])
        if getattr(self.model, "pooler", None) is None or is_untrained:
            raise ValueError(f"{model} has no trained pooler; use the transform `embed_text`")
        self.model.eval().to(device())
        self.length, self.size = length, size

    def embed(self, texts: list[str]) -> Any:
        tokens = self.tokenizer(
            texts,
            max_length=self.length,
            truncation=True,
            padding=True,
            padding_side="right",
            return_tensors="pt",
        )
        with torch.inference_mode():
            return self.model(**tokens.to(self.model.device)).pooler_output.float().cpu().numpy()

    def __call__(self, batch: pa.RecordBatch) -> dict[str, NDArray[np.float32]]:
        texts = texts_of(batch)
        vectors = np.empty((len(texts), self.model.config.hidden_size), np.float32)
        # Texts of one length need little padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        for start in range(0, len(texts), self.size):
            rows = order[start : start + self.size]
            vectors[rows] = self.embed([texts[row] for row in rows])
        return {"vectors": vectors}
