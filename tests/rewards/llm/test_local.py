"""LocalModel, on a tiny network with random weights."""

import shutil

import pytest
import torch

from scoutrl.core import ConfigError
from scoutrl.rewards.llm import LocalModel, ModelError

transformers = pytest.importorskip("transformers")

import tokenizers  # noqa: E402

from scoutrl.rewards.llm.int8 import Int8Linear  # noqa: E402

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
SIZES = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
    "eos_token_id": 256,
}


def tiny_network(config):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    letters.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(path)
    network = tiny_network(transformers.LlamaConfig(**SIZES))
    network.lm_head.weight.data[256] = 0  # so that it never prefers to end its reply
    network.save_pretrained(path)
    return path


def local(folder, **settings):
    return LocalModel(str(folder), **{"max_tokens": 12, "device": "cpu", **settings})


def test_the_seed_alone_decides_the_reply(folder):
    before, model = torch.get_rng_state(), local(folder)
    replies = [model.complete(HELLO, seed=seed) for seed in (1, 2, 1)]
    assert replies[0] == replies[2] == local(folder).complete(HELLO, seed=1) != replies[1]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_p": 1e-6}])
def test_the_greedy_reply_is_that_of_transformers(folder, settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(HELLO, return_tensors="pt")["input_ids"]
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = network.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
    reply = local(folder, **settings).complete(HELLO)
    assert reply.text == tokenizer.decode(expected).strip()
    assert (reply.truncated, reply.prompt_tokens, reply.completion_tokens) == (True, prompt.shape[1], 12)


def loaded(folder, **settings):
    model = local(folder, **settings)
    model._load()
    return model


@pytest.mark.parametrize("sliding", [False, True])
def test_only_new_tokens_are_read_and_the_replies_are_unchanged(folder, sliding):
    def mistral():
        model = loaded(folder, max_tokens=3)
        model._network = tiny_network(
            transformers.MistralConfig(**SIZES, sliding_window=4 if sliding else None)
        )
        return model

    model, lengths = mistral(), []
    embedding = model._network.model.embed_tokens
    embedding.register_forward_hook(lambda _, inputs, __: lengths.append(inputs[0].numel()))
    for text in ("Hello", "Hello", "Help"):
        messages = [{"role": "user", "content": text}]
        assert model.complete(messages) == mistral().complete(messages)
    assert lengths[::3] == ([22, 22, 21] if sliding else [22, 1, 12])


def test_an_interrupted_call_does_not_spoil_the_next(folder):
    model = local(folder)
    expected = model.complete(HELLO)
    with (
        model._network.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0),
        pytest.raises(ZeroDivisionError),
    ):
        model.complete([*HELLO, *HELLO])
    assert model.complete(HELLO) == expected


CODE = "```python\ndef reward(s):\n    return 1\n```"


@pytest.mark.parametrize(
    ("script", "stop_after_code", "text", "truncated"),
    [
        ("Done.<end>More", True, "Done.", False),
        (f"{CODE}\nBecause<end>", True, CODE, False),
        (f"{CODE}\nBecause<end>", False, f"{CODE}\nBecause", False),
        (f"```\nx = 1\n```\ndef is next\n{CODE} and", True, f"```\nx = 1\n```\ndef is next\n{CODE}", False),
        (f"<think>\n{CODE}\n</think>\n{CODE} and", True, CODE, False),
        ("<think>" + "hm " * 50, True, "", True),
    ],
)
def test_where_a_reply_ends(folder, script, stop_after_code, text, truncated):
    tokens = iter(transformers.AutoTokenizer.from_pretrained(folder).encode(script))
    model = loaded(folder, max_tokens=120, stop_after_code=stop_after_code)
    model._network.lm_head.register_forward_hook(lambda *_: torch.eye(257)[next(tokens)].log().view(1, 1, -1))
    reply = model.complete(HELLO)
    assert (reply.text, reply.truncated) == (text, truncated)


def test_the_context_bounds_prompt_and_reply(folder):
    model = local(folder, temperature=0)
    reply = model.complete([{"role": "user", "content": "x" * 1004}])
    assert reply.truncated and reply.prompt_tokens + reply.completion_tokens == 1024
    with pytest.raises(ModelError, match=r"2,017 tokens.* reads 1,024"):
        model.complete([{"role": "user", "content": "x" * 2000}])


@pytest.mark.parametrize("rows", [1, 20])
def test_eight_bit_layers_are_within_their_rounding(rows):
    layer, inputs = torch.nn.Linear(70, 1500).requires_grad_(False), torch.randn(1, rows, 70)
    layer.weight[0] = 0
    inputs[..., 0] = 1000  # a huge activation must not cost the others their precision
    layer.weight[:, 0] = 0
    bound = inputs[..., 1:].abs().sum(-1, keepdim=True) * layer.weight.abs().amax(1) / 254
    assert ((Int8Linear(layer)(inputs) - layer(inputs)).abs() <= bound + 1e-5).all()


def test_a_quantized_model_begins_its_reply_alike(folder):
    exact, rounded = (local(folder, temperature=0, max_tokens=3, quantize=flag) for flag in (False, True))
    assert rounded.complete(HELLO) == exact.complete(HELLO)


def test_pickled_weights_and_a_models_own_code_are_refused(folder, tmp_path):
    pickled = shutil.copytree(folder, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(tiny_network(transformers.LlamaConfig(**SIZES)).state_dict(), pickled / "pytorch_model.bin")
    with pytest.raises(ModelError, match=r"Cannot load.*safetensors"):
        local(pickled).complete(HELLO)
    custom = shutil.copytree(folder, tmp_path / "custom")
    (custom / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (custom / "own.py").write_text("raise SystemExit")
    with pytest.raises(ModelError, match=r"Cannot load.*custom code"):
        local(custom).complete(HELLO)


def test_a_model_without_a_chat_template_is_refused(folder, tmp_path):
    base = shutil.copytree(folder, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    with pytest.raises(ModelError, match="no chat template"):
        local(base).complete(HELLO)


@pytest.mark.parametrize(
    "settings", [{"temperature": -1}, {"dtype": "int8"}, {"top_p": 0}, {"quantize": True, "dtype": "float16"}]
)
def test_bad_settings_are_refused_before_anything_is_loaded(tmp_path, settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        local(tmp_path, **settings)
