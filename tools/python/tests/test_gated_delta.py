import pytest
import torch
from support import ints, moved, normal, offsets, same_bits
from torch.nn.functional import normalize, softplus

import lockstep_attn
from lockstep_attn import InputError, chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

both_forms = pytest.mark.parametrize("rule", [fused_recurrent_gated_delta_rule, chunk_gated_delta_rule])


def make_call(device, batch=2, tokens=70, states=None):
    """2 key heads of size 32, and 4 value heads of size 48."""
    call = {
        "q": normal(batch, tokens, 2, 32),
        "k": normal(batch, tokens, 2, 32),
        "v": normal(batch, tokens, 4, 48),
        "g": -0.1 * torch.rand(batch, tokens, 4),
        "beta": torch.rand(batch, tokens, 4).bfloat16(),
        "initial_state": torch.randn(states or batch, 4, 32, 48),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    return moved(call, device)


def pooled_call(device):
    extra = {"cu_seqlens": offsets([70, 0, 5], device), "initial_state_indices": ints([3, 1, 0], device)}
    return make_call(device, 1, 75, states=5) | extra


def in_float64(call):
    q, k, v, g, beta, state = (call[x].cpu().double() for x in ("q", "k", "v", "g", "beta", "initial_state"))
    q, k = (normalize(x, dim=-1).repeat_interleave(2, 2) for x in (q, k))
    o = torch.empty_like(v)
    for t in range(v.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        d = beta[:, t, :, None] * (v[:, t] - torch.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + k[:, t, :, :, None] * d[:, :, None]
        o[:, t] = torch.einsum("bhkv,bhk->bhv", state, q[:, t]) / 32**0.5
    return o, state


def assert_near(actual, exact):
    for a, b in zip(actual, exact, strict=True):
        assert a.shape == b.shape
        assert (a.cpu().double() - b).norm() < 5e-3 * b.norm()


def all_same(first, second):
    return all(same_bits(a, b) for a, b in zip(first, second, strict=True))


@both_forms
def test_follows_the_recurrence(rule, device):
    call = make_call(device)
    before = call["initial_state"].clone()
    result = rule(**call)
    assert_near(result, in_float64(call))
    assert all_same(result, rule(**moved(call, "cpu")))
    assert same_bits(call["initial_state"], before)
    assert rule(**call | {"output_final_state": False})[1] is None


@both_forms
def test_gating_in_the_kernel(rule, device):
    call = make_call(device)
    a, b = normal(2, 2, 70, 4, device=device)
    a_log, bias = torch.randn(2, 4, device=device)
    exact = in_float64(call | {"g": -a_log.exp() * softplus(a.float() + bias), "beta": b.float().sigmoid()})
    flags = {"use_gate_in_kernel": True, "use_beta_sigmoid_in_kernel": True}
    assert_near(rule(**call | {"g": a, "beta": b}, A_log=a_log, dt_bias=bias, **flags), exact)


@both_forms
def test_views_give_the_same_bits(rule, device):
    call = make_call(device)
    views = {
        "q": torch.cat([call["q"]] * 2, -1)[..., 32:],
        "k": torch.cat([call["k"][..., :1], call["k"]], -1)[..., 1:],
        "v": call["v"].transpose(1, 2).contiguous().transpose(1, 2),
        "g": call["g"].mT.contiguous().mT,
        "initial_state": call["initial_state"].mT.contiguous(),
    }
    o, state = rule(**call | views, state_v_first=True)
    assert all_same((o, state.mT), rule(**call))


@both_forms
def test_takes_a_narrow_initial_state(rule, device):
    call = make_call(device)
    narrow = call.pop("initial_state").bfloat16()
    assert all_same(rule(**call, initial_state=narrow), rule(**call, initial_state=narrow.float()))


@both_forms
def test_a_pool_changes_in_place(rule, device):
    call = pooled_call(device)
    pool, rows = call["initial_state"], call["initial_state_indices"].long()
    expected = pool.clone()
    o, expected[rows] = rule(**call | {"initial_state": pool[rows], "initial_state_indices": None})
    result = rule(**call)
    assert result[1] is pool
    assert all_same(result, (o, expected))


@both_forms
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("g", lambda g: g.index_fill(1, torch.tensor(74, device=g.device), 0.5), "g is 0.5 at token 74"),
        ("initial_state_indices", lambda rows: rows + 2, r"initial_state_indices\[0\] is 5"),
        ("beta", lambda beta: beta[:, 1:], r"beta has shape \[1, 74, 4\]"),
        ("initial_state", lambda pool: pool.bfloat16(), "initial_state has type bfloat16"),
        ("scale", lambda _: "big", "scale is 'big'"),
    ],
)
def test_bad_input_leaves_the_pool(rule, device, name, spoil, message):
    call = pooled_call(device)
    before = call["initial_state"].clone()
    with pytest.raises(InputError, match=message):
        rule(**call | {name: spoil(call.get(name))})
    assert same_bits(call["initial_state"], before)


def test_intermediate_states(device):
    call = make_call(device)
    h = chunk_gated_delta_rule(**call, return_intermediate_states=True)[2]
    first_chunk = {name: call[name][:, :64] for name in ("q", "k", "v", "g", "beta")}
    states = [call["initial_state"], chunk_gated_delta_rule(**call | first_chunk)[1]]
    assert same_bits(h, torch.stack(states, 1).bfloat16())
    assert chunk_gated_delta_rule(**pooled_call(device), return_intermediate_states=True)[2].shape[:2] == (
        1,
        3,
    )


def test_recompute_w_u(device):
    call = make_call(device)
    inverse = normal(2, 70, 4, 64, device=device)
    inverse[:, 64:, :, 6:] = torch.nan  # Past the last chunk's end.
    result = lockstep_attn.recompute_w_u_fwd(call["k"], call["v"], call["beta"], call["g"], inverse)
    k, v, beta, g, inverse = (
        x.cpu().double() for x in (*(call[n] for n in ("k", "v", "beta", "g")), inverse)
    )

    def by_chunks(x):
        pairs = zip(inverse.split(64, 1), x.split(64, 1), strict=True)
        return torch.cat([torch.einsum("bihj,bjhd->bihd", m[..., : m.shape[1]], y) for m, y in pairs], 1)

    keys = k.repeat_interleave(2, 2) * (beta * g.exp())[..., None]
    assert_near(result, (by_chunks(keys), by_chunks(v * beta[..., None])))


@pytest.mark.gpu
@both_forms
def test_a_graph_defers_its_errors(rule):
    call = pooled_call("cuda")
    pool = call["initial_state"]
    expected = rule(**call | {"initial_state": pool.clone()})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = rule(**call)
    call["initial_state_indices"][0] = 9
    graph.replay()
    with pytest.raises(InputError, match=r"initial_state_indices\[0\] is 9"):
        lockstep_attn.check_gated_delta()
    call["initial_state_indices"][0] = 3
    graph.replay()
    lockstep_attn.check_gated_delta()
    assert all_same(result, expected)
