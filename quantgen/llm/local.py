"""A Hugging Face chat model that runs in this process."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantgen import storage
from quantgen.errors import InputError, QuantgenError, check_number, require
from quantgen.llm.interface import Arrivals, Model, ModelError, Request

if TYPE_CHECKING:
    from quantgen.llm.batching import BatchDecoder, PlainDecoder
    from quantgen.llm.sampling import Draft, Vocabulary

_MEMORY_SHARE = 0.25  # of the device, for attention keys and values
_MOST_MEMORY_ON_CPU = 4 * 2**30
_DEFAULT_CONTEXT = 32_768
_LARGE, _EXACT_LOGITS = 250_000_000, 64  # parameters; tokens


class LocalModel(Model):
    """A chat model from the Hugging Face hub or a folder, or a folder with a LoRA adapter for one.

    It is downloaded and loaded at the first request. Only safetensors weights are read, and no code of the model's
    is run. `device` is a torch device; by default a GPU if there is one. `batch_size` replies are written at once.
    """

    follows_grammar = True

    def __init__(self, name: str | os.PathLike[str], *, device: str | None = None, batch_size: int = 64) -> None:
        check_number("batch_size", batch_size, at_least=1, whole=True)
        folder = storage.as_path(name, "A local model's name")
        self.name = str(folder.resolve()) if folder.is_dir() else os.fspath(name)
        self._device, self._batch_size = device, batch_size
        self._loaded: tuple[Vocabulary, BatchDecoder | PlainDecoder, int] | None = None
        self._turn = threading.RLock()

    def generate(self, requests: Sequence[Request]) -> Arrivals:
        with self._turn:
            self._loaded = self._loaded or self._load()
            vocabulary, decoder, context = self._loaded
            from jinja2 import TemplateError

            from quantgen.llm.sampling import Draft

            try:
                prompts = [vocabulary.prompt(request) for request in requests]
            except TemplateError as error:
                raise ModelError(f"The chat template of {self.name} does not take these messages: {error}") from error
            positions: dict[Draft, int] = {}

            def drafts() -> Iterator["Draft"]:
                # In this order, prompts that begin alike are in memory together.
                for position in sorted(range(len(requests)), key=prompts.__getitem__):
                    draft = Draft(requests[position], prompts[position], vocabulary, context)
                    positions[draft] = position
                    yield draft

            try:
                for draft in decoder.run(drafts()):
                    yield positions.pop(draft), draft.reply()
            except RuntimeError as error:
                if "memory" not in str(error):
                    raise
                raise ModelError(f"{self.name} ran out of memory. Use a smaller model or batch_size.") from error

    def _load(self) -> tuple["Vocabulary", "BatchDecoder | PlainDecoder", int]:
        network, vocabulary, context = load_chat_model(self.name, self._device, to_write=True)
        return vocabulary, decoder_for(network, self._batch_size), context


def load_chat_model(name: str, device: str | None, *, to_write: bool = False) -> tuple[Any, "Vocabulary", int]:
    """A network in evaluation mode on its device, its vocabulary, and the length of its context.

    One that is only `to_write` replies, and is large, stays in bfloat16 on a CPU that has instructions for it.
    """
    for module in ("torch", "transformers", "llguidance"):
        require(module, extra="llm")
    import torch

    from quantgen.llm.sampling import Vocabulary

    place = usable_device(device)
    with loading(name, "name another with --llm or QUANTGEN_LLM"):
        as_published = to_write and place.type == "cpu" and _cpu_has_bfloat16()
        network, tokenizer = _read(name, "auto" if as_published else _best_dtype(place))
        if as_published and (network.dtype != torch.bfloat16 or network.num_parameters() < _LARGE):
            network = network.float()
        network = network.to(place).eval()
    if to_write and network.dtype == torch.bfloat16:
        network.get_output_embeddings().register_forward_hook(_with_exact_top)
    if not tokenizer.chat_template:
        raise ModelError(f"{name} has no chat template. Name a model that is tuned to follow instructions.")

    config = network.config.get_text_config()
    ends = network.generation_config.eos_token_id
    stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
    context = getattr(config, "max_position_embeddings", None) or _DEFAULT_CONTEXT
    return network, Vocabulary(tokenizer, config.vocab_size, sorted(stops)), context


def decoder_for(network: Any, batch_size: int) -> "BatchDecoder | PlainDecoder":
    """The fastest decoder that suits the architecture. It may switch the network to its own attention."""
    from quantgen.llm.batching import PACKABLE, BatchDecoder, PlainDecoder

    if network.config.model_type in PACKABLE:
        return BatchDecoder(network, batch_size, _memory(network.device))
    return PlainDecoder(network)


@contextmanager
def loading(name: str, remedy: str) -> Iterator[None]:
    """Explain a failure to load a model, and keep torch's random state, which new layers draw on."""
    import torch

    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except QuantgenError:
        raise
    except Exception as error:  # the hub, safetensors, transformers and torch share no type of error
        cause = " ".join(str(error).split())[:400]
        raise ModelError(
            f"Cannot load the model {name}. Check its name and your connection, or {remedy}."
            f" {type(error).__name__}: {cause}"
        ) from error


def _read(name: str, dtype: Any) -> tuple[Any, Any]:
    """The network and its tokenizer. An adapter is merged into its base model, so it costs no time."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if (Path(name) / "adapter_config.json").exists():
        peft = require("peft", extra="llm")
        if not (Path(name) / "adapter_model.safetensors").exists():
            raise ModelError(f"{name} has no adapter_model.safetensors. Other formats are pickles, and are not read.")
        base, tokenizer = _read(peft.PeftConfig.from_pretrained(name).base_model_name_or_path, dtype)
        if (Path(name) / "tokenizer_config.json").exists():
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return peft.PeftModel.from_pretrained(base, name).merge_and_unload(), tokenizer
    network = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_safetensors=True, trust_remote_code=False)
    return network, AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def usable_device(name: str | None) -> Any:
    """The torch device of this name, or the best there is."""
    import torch

    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name or best).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device={name or best!r} cannot be used ({error}). Try device='cpu'.") from error


def _best_dtype(device: Any) -> Any:
    """Most CPUs only emulate bfloat16, slowly, and float16 overflows in models that were trained without it."""
    import torch

    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def _cpu_has_bfloat16() -> bool:
    import torch

    can_tell = hasattr(torch.cpu, "get_capabilities")  # older releases cannot
    return can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _with_exact_top(head: Any, inputs: tuple[Any, ...], logits: Any) -> Any:
    """bfloat16 has steps of an eighth among the likeliest logits, which would tie the probabilities of replies."""
    top = logits.topk(min(_EXACT_LOGITS, logits.shape[-1])).indices
    exact = (head.weight[top].float() @ inputs[0].float().unsqueeze(-1)).squeeze(-1)
    return logits.float().scatter(-1, top, exact if head.bias is None else exact + head.bias[top])


def _memory(device: Any) -> int:
    import psutil
    import torch

    if device.type == "cuda":
        return int(_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory)
    return min(int(_MEMORY_SHARE * psutil.virtual_memory().total), _MOST_MEMORY_ON_CPU)
