"""A pretrained sentence encoder of BERT's kind (Devlin et al. 2019), from a hub or a folder.

The files are those that sentence-transformers saves. Only JSON and safetensors are read, so no
code comes with them. The forward pass is ours, since PyTorch is gigabytes for these few lines.
"""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path

import numpy as np
import scipy

from circumflex.core.arrays import Array, Floats
from circumflex.core.errors import CircumflexError, import_extra
from circumflex.core.running import stop_if_cancelled

FILES = (
    *("config.json", "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
    *("tokenizer.json", "model.safetensors"),
)
EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"

_NEEDS = "The step 'embed' needs"
#: Of a text, this many characters for each token that the model can take are more than enough.
_CHARACTERS_PER_TOKEN = 50


class Encoder:
    """`digest` tells its files from any others."""

    def __init__(self, folder: Path) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer, Truncation

        config, modules, limits, pooling = (
            json.loads((folder / name).read_bytes()) for name in FILES[:4]
        )
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        modes = [key for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
        mode = pooling.get("pooling_mode") or "+".join(each.split("_")[2] for each in modes)
        for what, found, known in (
            ("type", config.get("model_type"), ["bert"]),
            ("activation", config.get("hidden_act"), ["gelu"]),
            ("kind of position", config.get("position_embedding_type", "absolute"), ["absolute"]),
            ("pooling", mode, ["mean", "cls"]),
            ("last part", "+".join(kinds[2:]), ["", "Normalize"]),
        ):
            if found not in known:
                raise ValueError(f"its {what} is '{found}'")
        self.takes_mean, self.normalises = mode == "mean", "Normalize" in kinds
        self.lowers = limits.get("do_lower_case", False)
        self.n_layers, self.n_heads = config["num_hidden_layers"], config["num_attention_heads"]
        self.width, self.epsilon = config["hidden_size"], config["layer_norm_eps"]
        self.most_tokens = limits.get("max_seq_length") or config["max_position_embeddings"]
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.padding, tokenizer.truncation = None, Truncation(self.most_tokens)
        self.tokenizer = tokenizer.compile()
        weights = load_file(folder / "model.safetensors")
        self.weights = {name: np.asarray(each, np.float32) for name, each in weights.items()}
        digest = hashlib.sha256()
        for name in FILES:
            with (folder / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()
        # Weights that do not suit the configuration fail now.
        self.embed("a")

    def embed(self, text: str) -> Floats:
        """One text at a time, since in a batch its rounding would depend on the others."""
        stop_if_cancelled()
        # Half of a surrogate pair is a Python string, but no UTF-8.
        text = text[: _CHARACTERS_PER_TOKEN * self.most_tokens].encode(errors="replace").decode()
        ids = self.tokenizer.encode((text.lower() if self.lowers else text).strip()).ids
        states = self._states(np.array(ids)).astype(np.float64)
        vector: Floats = states.mean(axis=0) if self.takes_mean else states[0]
        return vector / max(float(np.linalg.norm(vector)), 1e-12) if self.normalises else vector

    def _states(self, ids: Array) -> Array:
        """(tokens, width), after the last layer."""
        words, places, kinds = (
            self.weights[f"embeddings.{part}_embeddings.weight"]
            for part in ("word", "position", "token_type")
        )
        x = self._norm("embeddings", words[ids] + places[: len(ids)] + kinds[0])
        for layer in (f"encoder.layer.{at}" for at in range(self.n_layers)):
            attended = self._linear(f"{layer}.attention.output.dense", self._attend(layer, x))
            x = self._norm(f"{layer}.attention.output", x + attended)
            inner = self._linear(f"{layer}.intermediate.dense", x)
            inner *= scipy.special.ndtr(inner)
            x = self._norm(f"{layer}.output", x + self._linear(f"{layer}.output.dense", inner))
        return x

    def _attend(self, layer: str, x: Array) -> Array:
        queries, keys, values = (
            self._linear(f"{layer}.attention.self.{part}", x)
            .reshape(len(x), self.n_heads, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(1, 2) / keys.shape[2] ** 0.5
        mixed = scipy.special.softmax(scores, axis=2) @ values
        return np.asarray(mixed.swapaxes(0, 1).reshape(x.shape))

    def _linear(self, name: str, x: Array) -> Array:
        return np.asarray((self.weights[f"{name}.weight"] @ x.T).T + self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: Array) -> Array:
        scale, shift = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        centred = x - x.mean(axis=1, keepdims=True)
        spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + self.epsilon)
        return np.asarray(centred / spread * scale + shift)


def from_folder(folder: Path) -> Encoder:
    """It is read again only if a file has changed."""
    if lacking := [name for name in FILES if not (folder / name).is_file()]:
        raise CircumflexError(
            f"The folder '{folder}' lacks '{lacking[0]}'. Put there the files of a "
            f"sentence-transformers model: {', '.join(FILES)}."
        )
    stats = ((folder / name).stat() for name in FILES)
    return _read(folder.resolve(), tuple((each.st_size, each.st_mtime_ns) for each in stats))


@functools.lru_cache(maxsize=2)
def _read(folder: Path, stamps: object) -> Encoder:
    for module in ("safetensors", "tokenizers"):
        import_extra(module, "embed", _NEEDS)
    try:
        return Encoder(folder)
    except Exception as error:  # The tokenizer's errors have no class of their own.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise CircumflexError(
            f"'embed' cannot run the model in '{folder}': {cause}. It takes sentence-transformers "
            f"models of BERT's kind, such as {EXAMPLE}."
        ) from error


@functools.cache
def downloaded(name: str, revision: str | None) -> Path:
    """The hub client's own folder for one commit of a model, which is named after that commit."""
    hub = import_extra("huggingface_hub", "embed", _NEEDS)
    try:
        folder = Path(hub.hf_hub_download(name, FILES[0], revision=revision)).parent
        for each in FILES[1:]:
            hub.hf_hub_download(name, each, revision=folder.name)
    except Exception as error:  # The client passes on the errors of its HTTP library.
        raise CircumflexError(
            f"'{name}' is no folder, and no sentence-transformers model that the Hugging Face hub "
            f"gives ({type(error).__name__}). Check the name, such as {EXAMPLE}, and the network."
        ) from error
    return folder
