"""A tiny sentence encoder with random weights, in the files that sentence-transformers saves."""

import atexit
import functools
import json
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, N_PLACES = 4, 24
TOKENS = [
    *("[UNK]", "[CLS]", "[SEP]", "good", "bad", "late", "cheap", "parcel", "very", "signed"),
    *string.ascii_lowercase,
    *(f"##{each}" for each in string.ascii_lowercase + string.digits),
]


def write_encoder(folder, seed=0, pooling="mean", **changes):
    rng = np.random.default_rng(seed)
    shapes = {
        "embeddings.word_embeddings.weight": (len(TOKENS), WIDTH),
        "embeddings.position_embeddings.weight": (N_PLACES, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }
    layer = "encoder.layer.0"
    linear = ["attention.self.query", "attention.self.key", "attention.self.value"]
    for part in (*linear, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes |= {f"{layer}.{part}.weight": (WIDTH, WIDTH), f"{layer}.{part}.bias": (WIDTH,)}
    for part in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{part}.LayerNorm.{name}": (WIDTH,) for name in ("weight", "bias")}
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": WIDTH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-12}
    parts = ("Transformer", "Pooling", "Normalize")
    files = {
        "config.json": config | changes,
        "modules.json": [{"type": f"sentence_transformers.models.{part}"} for part in parts],
        "sentence_bert_config.json": {"max_seq_length": N_PLACES, "do_lower_case": True},
        "1_Pooling/config.json": {f"pooling_mode_{pooling}_tokens": True},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": {token: at for at, token in enumerate(TOKENS)},
            },
        },
    }
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


@functools.cache
def _shared_encoder():
    folder = Path(tempfile.mkdtemp(prefix="encoder"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return write_encoder(folder)


def spelled_step(name):
    """What `preprocess=` takes for a step of the registry."""
    return f"embed:{_shared_encoder()}" if name == "embed" else name
