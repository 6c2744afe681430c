import pytest
import torch
import transformers
from support import assert_close, band, normal, plain, same_bits

from lockstep_attn import UnsupportedError
from lockstep_attn.transformers import attention_forward, mask_arguments

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = torch.nn.Module()


def padded(mask, left, right):
    key = torch.arange(mask.shape[-1])
    return torch.stack([mask, mask & (key >= left) & (key < len(key) - right)])[:, None]


@pytest.mark.parametrize(
    ("mask", "is_band"),
    [
        (padded(band(20, 20, right=0), 6, 0), True),
        (padded(band(20, 20, right=0), 0, 6), True),
        (padded(band(1, 20, right=0), 6, 3), True),
        (padded(band(5, 20, left=4, right=0), 13, 0), True),
        (padded(band(20, 20, left=3, right=3), 0, 6), True),
        (padded(band(30, 20), 0, 6), True),
        (padded(band(20, 20, right=0), 6, 3), False),
        (padded(band(20, 20, right=0, chunk=8), 0, 0), False),
        (padded(band(20, 20, right=0) & (torch.arange(20) != 4), 0, 0), False),
    ],
)
@pytest.mark.parametrize("additive", [False, True])
def test_any_mask_is_obeyed(device, mask, is_band, additive):
    queries, keys = mask.shape[2:]
    q, k, v = (normal(2, 2, n, 64, device=device) for n in (queries, keys, keys))
    given = (torch.where(mask, 0, -torch.inf) if additive else mask).to(device)
    out, _ = attention_forward(LAYER, q, k, v, given)
    assert ("custom_mask" not in mask_arguments(given, (2, queries, keys), LAYER)) == is_band
    for b in range(2):
        assert_close(out[b], plain(*(x[b].transpose(0, 1) for x in (q, k, v)), mask[b, 0])[0])


@torch.inference_mode()
def test_a_mask_that_changes_in_place_is_read_again():
    q, mask = normal(1, 2, 9, 64), band(9, 9)[None, None].clone()
    attention_forward(LAYER, q, q, q, mask)
    mask.tril_()
    assert same_bits(attention_forward(LAYER, q, q, q, mask)[0], attention_forward(LAYER, q, q, q, None)[0])


def test_left_padding_leaves_the_bits_alone(device):
    q, k, v = normal(3, 2, 2, 300, 64, device=device)
    together, _ = attention_forward(LAYER, q, k, v, padded(band(300, 300, right=0), 37, 0).to(device))
    alone, _ = attention_forward(LAYER, q[1:, :, 37:], k[1:, :, 37:], v[1:, :, 37:], None)
    assert same_bits(together[1:, 37:], alone)


def test_what_cannot_be_computed_is_refused():
    q = normal(1, 2, 3, 64)
    for name, value in {"dropout": 0.1, "position_bias": q, "output_attentions": True}.items():
        with pytest.raises(UnsupportedError, match=name):
            attention_forward(LAYER, q, q, q, None, **{name: value})
    with pytest.raises(UnsupportedError, match="bias"):
        attention_forward(LAYER, q, q, q, torch.full((1, 1, 3, 3), -0.5))
    out, _ = attention_forward(LAYER, q.requires_grad_(), q, q, None)
    with pytest.raises(UnsupportedError, match="backward"):
        out.sum().backward()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_model_with_windows_and_a_soft_cap_agrees_with_eager_attention(device, cache):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    layer = {"head_dim": 64, "sliding_window": 5, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 1}
    config = transformers.Gemma2Config(**sizes, **layer, initializer_range=0.05)
    model = transformers.Gemma2ForCausalLM(config).to(device, torch.float16).eval()
    tokens = torch.randint(3, 50, (2, 12), device=device)
    mask = (torch.arange(12) >= torch.tensor([[0], [4]])).long().to(device)
    options = {"max_new_tokens": 4, "cache_implementation": cache, "disable_compile": True}
    options |= {"attention_mask": mask, "output_logits": True, "return_dict_in_generate": True}
    logits = []
    for name in ("eager", "lockstep"):
        model.set_attn_implementation(name)
        logits.append(torch.stack(model.generate(tokens, **options).logits))
    assert_close(*logits)


def test_a_pretrained_model_generates_the_text_of_its_default_attention(device):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
        load = transformers.AutoModelForCausalLM.from_pretrained
        models = [load(MODEL, dtype=torch.bfloat16, attn_implementation=name) for name in (None, "lockstep")]
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    questions = ["What is the capital of France?", "Count from one to ten in words, with commas between."]
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    ).to(device)
    default, ours = (
        tokenizer.batch_decode(model.to(device).generate(**prompts, max_new_tokens=16, do_sample=False))
        for model in models
    )
    assert ours == default
    assert "Paris" in ours[0]
