"""One forward pass in each of SGLang's modes, called as its model runner and graph runners call a backend."""

import dataclasses
import math

import torch
from sglang_classes import EagleDraftInput, EagleVerifyInput, ForwardBatch, ForwardMode
from sglang_server import HEADS, STEPS, Query
from support import normal

ROWS, CACHED, SOURCES = [3, 0, 4], [37, 4, 140], [5, 11, 2]
GRAPH_SIZE = 4
NEW_TOKENS = {
    "DECODE": [1, 1, 1],
    "EXTEND": [20, 3, 17],
    "MIXED": [20, 1, 1],
    "SPLIT_PREFILL": [20, 3, 17],
    "DRAFT_EXTEND": [2, STEPS + 1, 1],
    "DRAFT_EXTEND_V2": [STEPS + 1] * 3,
}
TREE_PATHS = [[0], [0, 1], [0, 2], [0, 1, 3], [0, 2, 4], [0, 1, 3, 5]]


class Pass:
    """`mode` is the name of a ForwardMode, or DRAFT_DECODE."""

    def __init__(self, server, mode, rows=ROWS, cached=CACHED):
        self.server, self.mode, self.rows, self.cached = server, mode, rows, cached
        self.sources = SOURCES[: len(rows)] if "cross" in server.kinds else [0] * len(rows)
        self.new = NEW_TOKENS.get(mode, [0] * 3)[: len(rows)]
        self.lengths = [n + e for n, e in zip(cached, self.new, strict=True)]
        self.steps = [self._queries(step) for step in range(STEPS if mode == "DRAFT_DECODE" else 1)]
        self.batch = self._batch()
        if mode == "DRAFT_DECODE":
            self.steps.pop()  # The last draft token has a slot, but needs no pass.

    def _paths(self, b, step):
        """Each query's columns after the cached ones, counted from there."""
        server = self.server
        if self.mode == "DRAFT_DECODE":
            return [[k * self._stride(b) + u for u in range(step + 1)] for k in range(server.topk)]
        if self.mode == "TARGET_VERIFY" and server.topk > 1:
            return TREE_PATHS
        return [list(range(i + 1)) for i in range(self.new[b] or server.draft_tokens)]

    def _stride(self, b):
        page = self.server.page
        return math.ceil((self.cached[b] % page + STEPS) / page) * page

    def _queries(self, step):
        return [
            Query(row, [*range(source, source + n), *(source + n + column for column in path)])
            for b, (row, n, source) in enumerate(zip(self.rows, self.cached, self.sources, strict=True))
            for path in self._paths(b, step)
        ]

    def preload(self):
        for b, (row, n) in enumerate(zip(self.rows, self.cached, strict=True)):
            self.server.preload(row, list(range(self.sources[b] + n)))
            partial = list(range(n - n % self.server.page, n))
            for k in range(1, self.server.topk if self.mode == "DRAFT_DECODE" else 0):
                self.server.preload(row, partial, [column + k * self._stride(b) for column in partial])

    def tensor(self, values, dtype=torch.int64):
        return torch.tensor(values, dtype=dtype, device=self.server.device)

    def _batch(self):
        slots = [[int(self.server.slots[q.request, q.history[-1]]) for q in step] for step in self.steps]
        mode = ForwardMode.DECODE if self.mode == "DRAFT_DECODE" else ForwardMode[self.mode]
        batch = ForwardBatch(
            forward_mode=mode,
            batch_size=len(self.rows),
            input_ids=self.tensor([0] * len(slots[0])),
            req_pool_indices=self.tensor(self.rows),
            seq_lens=self.tensor(self.lengths),
            out_cache_loc=self.tensor(slots).T.flatten(),
            seq_lens_sum=sum(self.lengths),
            seq_lens_cpu=torch.tensor(self.lengths),
            req_to_token_pool=self.server.requests,
            token_to_kv_pool=self.server.pool,
            spec_info=self._spec_info(len(slots[0])),
        )
        if self.mode in NEW_TOKENS and self.mode != "DECODE":
            batch.extend_seq_lens, batch.extend_seq_lens_cpu = self.tensor(self.new, torch.int32), self.new
            batch.extend_prefix_lens, batch.extend_prefix_lens_cpu = (
                self.tensor(self.cached, torch.int32),
                self.cached,
            )
        if "cross" in self.server.kinds:
            batch.encoder_lens, batch.encoder_lens_cpu = self.tensor(self.sources), self.sources
        return batch

    def _spec_info(self, tokens):
        if self.mode.startswith("DRAFT"):
            accepted = [e - 1 for e in self.new]
            return EagleDraftInput(
                accept_length=self.tensor(self.new, torch.int32), accept_length_cpu=accepted
            )
        if self.mode != "TARGET_VERIFY":
            return None
        size = self.server.draft_tokens
        mask = [
            column < n or column - n in path
            for b, n in enumerate(self.cached)
            for path in self._paths(b, 0)
            for column in range(n + size)
        ]
        fields = dict.fromkeys(field.name for field in dataclasses.fields(EagleVerifyInput))
        fields |= {"topk": self.server.topk, "draft_token_num": size, "spec_steps": STEPS}
        return EagleVerifyInput(
            **fields
            | {"draft_token": self.tensor([0] * tokens), "custom_mask": self.tensor(mask, torch.bool)}
        )

    def inputs(self):
        """q, k and v, each [steps, layers, tokens, ...]."""
        server = self.server
        rows = [[query.request for query in step] for step in self.steps]
        columns = [[query.history[-1] for query in step] for step in self.steps]
        k, v = (
            x[:, self.tensor(rows), self.tensor(columns)].transpose(0, 1).contiguous()
            for x in (server.k, server.v)
        )
        return normal(*k.shape[:3], HEADS * server.k_size, device=server.device), k, v

    def expected(self, q):
        places = dict(zip(self.rows, zip(self.sources, self.lengths, strict=True), strict=True))
        rows = [
            self.server.expected(layer, q[step, index, token], query, *places[query.request])
            for step, queries in enumerate(self.steps)
            for index, layer in enumerate(self.server.layers)
            for token, query in enumerate(queries)
        ]
        return torch.stack(rows).view(*q.shape[:3], -1)

    def run(self, backend):
        """Returns the outputs and what they should be."""
        self.preload()
        q, k, v = self.inputs()
        backend.init_forward_metadata(self.batch)
        return forward(self.server, backend, self.batch, q, k, v), self.expected(q)


def forward(server, backend, batch, q, k, v):
    """The model: every layer, for every draft step."""
    backends = getattr(backend, "attn_backends", [backend])
    slots = batch.out_cache_loc.view(q.shape[2], -1).T
    outputs = []
    for step, step_backend in enumerate(backends):
        step_batch = dataclasses.replace(batch, attn_backend=step_backend, out_cache_loc=slots[step])
        for index, (kind, layer) in enumerate(zip(server.kinds, server.layers, strict=True)):
            new = (None, None) if kind == "cross" else (k[step, index].clone(), v[step, index].clone())
            outputs.append(
                layer(q[step, index], *new, step_batch, **{"sinks": server.sinks} if kind == "sinks" else {})
            )
    return torch.stack(outputs).view(*q.shape[:3], -1)


class Graph:
    """A pass of GRAPH_SIZE requests over fixed buffers. On a GPU it is a real CUDA graph."""

    def __init__(self, backend, example):
        server, self.backend, self.mode = example.server, backend, example.mode
        width = (
            STEPS + 1 if self.mode.startswith("DRAFT_EXTEND") else len(example.steps[0]) // len(example.rows)
        )
        tokens = GRAPH_SIZE * width
        backend.init_cuda_graph_state(GRAPH_SIZE, tokens)
        first = backend.attn_backends[0] if self.mode == "DRAFT_DECODE" else backend
        self.fill, self.width = first.get_cuda_graph_seq_len_fill_value(), width
        self.inputs = [x.new_zeros(*x.shape[:2], tokens, *x.shape[3:]) for x in example.inputs()]
        zeros = example.tensor([0] * GRAPH_SIZE)
        self.batch = batch = dataclasses.replace(
            example.batch,
            batch_size=GRAPH_SIZE,
            req_pool_indices=zeros.clone(),
            seq_lens=zeros + self.fill,
            seq_lens_cpu=torch.full((GRAPH_SIZE,), self.fill),
            out_cache_loc=example.tensor([0] * tokens * (STEPS if self.mode == "DRAFT_DECODE" else 1)),
            encoder_lens=zeros.clone() if "cross" in server.kinds else None,
        )
        if self.mode == "DRAFT_DECODE":
            backend.init_forward_metadata_capture_cuda_graph(batch)
        else:
            lists = (batch.req_pool_indices, batch.seq_lens, batch.encoder_lens)
            backend.init_forward_metadata_capture_cuda_graph(
                GRAPH_SIZE, tokens, *lists, batch.forward_mode, batch.spec_info
            )
        self.launch = self._capture(server)

    def _capture(self, server):
        def model():
            return forward(server, self.backend, self.batch, *self.inputs)

        model()
        if server.device == "cpu":
            return model
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = model()
        return lambda: graph.replay() or out

    def run(self, step):
        """Pads the pass as SGLang does: the padding's request indices are what earlier passes left."""
        step.preload()
        batch, given, real = self.batch, step.batch, len(step.rows)
        inputs = step.inputs()
        tokens = inputs[0].shape[2]
        for buffer, values in zip(self.inputs, inputs, strict=True):
            buffer[:, :, :tokens] = values
        batch.seq_lens.fill_(self.fill), batch.seq_lens_cpu.fill_(self.fill), batch.out_cache_loc.zero_()
        for name in ("req_pool_indices", "seq_lens", "seq_lens_cpu", "out_cache_loc", "encoder_lens"):
            if (values := getattr(given, name)) is not None:
                getattr(batch, name)[: len(values)] = values
        if self.mode.startswith("DRAFT_EXTEND"):
            lengths = step.new + [self.width] * (GRAPH_SIZE - real)
            given.spec_info.accept_length = given.spec_info.extend_seq_lens_tensor = step.tensor(
                lengths, torch.int32
            )
            given.spec_info.extend_seq_lens_cpu = lengths
        if self.mode == "DRAFT_DECODE":
            padded = dataclasses.replace(batch, out_cache_loc=given.out_cache_loc, spec_info=given.spec_info)
            self.backend.init_forward_metadata_replay_cuda_graph(padded, GRAPH_SIZE)
        else:
            lists = (
                batch.req_pool_indices,
                batch.seq_lens,
                int(batch.seq_lens_cpu.sum()),
                batch.encoder_lens,
            )
            self.backend.init_forward_metadata_replay_cuda_graph(
                GRAPH_SIZE, *lists, batch.forward_mode, given.spec_info, batch.seq_lens_cpu
            )
        return self.launch()[:, :, :tokens], step.expected(inputs[0])
