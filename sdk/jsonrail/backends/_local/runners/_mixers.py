"""Runs the recurrent layers of a hybrid model on a row that holds the tokens of several requests.

A *mixer* is the module that takes the place of attention in such a layer: Mamba, a gated delta rule or a short
convolution. All of them keep their state in the same class of transformers' cache, so none of their mathematics is
repeated here. The mixer's own code is called for each request's segment of the row, with that request's state:

    row                 a bbb c     The linear layers that read the mixer's input run once, on the whole row.
    segments            a, c        These are equally long, so they can be one batch.
                        bbb
    row                 a bbb c     The linear layer that gives the mixer's output runs once too.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, LinearAttentionLayer

#: The types in a config's `layer_types` whose layers have a mixer. A "hybrid" layer has attention beside it.
RECURRENT_LAYERS = {"linear_attention", "conv", "hybrid"}
# A scan pads its tokens to whole chunks, of 64 or 256 by default. The size changes the cost, and not the result.
# This is the least that the GPU kernels take, and near the fastest on a CPU.
_SCAN_CHUNK = 16

#: A mixer's tensors for one sequence, by the attribute of transformers' cache layer and the index within it.
MixerState = dict[tuple[str, int], Tensor]
#: The states of a model's mixers after some tokens. Its tensors are never changed, so slots can share them.
State = dict["Mixer", MixerState]


class Segment(NamedTuple):
    """Some tokens of one request in the row. They lead from the state `before` to `after`, which the pass fills."""

    rows: slice
    before: State
    after: State


class Mixer:
    """One mixer of a model. A pass of two tokens shows what state it keeps and where its linear layers are."""

    def __init__(self, module: Any, config: Any, inputs: Tensor) -> None:
        self._module = module
        self._layer = LinearAttentionLayer(number_of_states=getattr(config, "number_of_conv_states", 1))
        # The stand-in shares the module's weights. It gets inputs that are projected, and gives an output that is not.
        self._stand_in = copy(module)
        self._stand_in._modules = dict(module._modules)
        parameters = inspect.signature(module.forward).parameters.values()
        self._takes_options = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

        with _recording_calls(module) as calls:
            output = self._call_stand_in(inputs, self._layer)
        if not all(self._layer.is_conv_states_initialized.values()):
            raise NotImplementedError("its recurrent layers keep a state outside their mixers")

        self._in_projections: list[nn.Module] = []
        self._out_projection: nn.Module = nn.Identity()
        width = 0
        for name, child_input, child_output in calls:
            if child_input is inputs:
                self._in_projections.append(getattr(module, name))
                setattr(self._stand_in, name, _Columns(width, child_output.shape[-1]))
                width += child_output.shape[-1]
            elif child_output is output:
                self._out_projection = getattr(module, name)
                setattr(self._stand_in, name, nn.Identity())

        #: The state before the first token.
        self.empty: MixerState = {
            (attribute, index): torch.zeros_like(tensor)
            for attribute in ("conv_states", "recurrent_states")
            for index, tensor in getattr(self._layer, attribute).items()
            if tensor is not None
        }
        self._check_continuation(inputs)

    @contextmanager
    def running_on(self, batches: Sequence[Sequence[Segment]]) -> Iterator[None]:
        """Make the module treat its input as these segments. They run in order, and a batch's are equally long."""
        own_forward, self._module.forward = self._module.forward, partial(self._forward, batches)
        try:
            yield
        finally:
            self._module.forward = own_forward

    def _check_continuation(self, inputs: Tensor) -> None:
        """Raise unless a feed of several tokens reads all of the state. The first Mamba's starts its scan from zero.

        A trial of logits could take that for rounding, but a NaN in a tensor that is read always reaches the output.
        """
        for key, tensor in self.empty.items():
            segment = Segment(slice(0, 2), {self: self.empty | {key: torch.full_like(tensor, torch.nan)}}, {})
            if not self._forward([[segment]], inputs).isnan().any():
                raise NotImplementedError("its recurrent layers can continue by only one token at a time")

    def _forward(self, batches: Sequence[Sequence[Segment]], hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        row = hidden_states[0]
        if self._in_projections:
            row = torch.cat([projection(row) for projection in self._in_projections], dim=-1)
        outputs: dict[int, Tensor] = {}
        for batch in batches:
            mixed = self._mix(batch, torch.stack([row[segment.rows] for segment in batch]))
            outputs.update(zip([segment.rows.start for segment in batch], mixed, strict=True))
        output: Tensor = self._out_projection(torch.cat([outputs[start] for start in sorted(outputs)])[None])
        return output

    def _mix(self, batch: Sequence[Segment], inputs: Tensor) -> Tensor:
        """Run a batch of segments on a copy of their states, and give each segment its state afterwards."""
        layer = copy(self._layer)
        layer.conv_states, layer.recurrent_states = {}, {}
        for attribute, index in self.empty:
            getattr(layer, attribute)[index] = torch.cat([segment.before[self][attribute, index] for segment in batch])
        output = self._call_stand_in(inputs, layer)
        for number, segment in enumerate(batch):
            state = {(attribute, index): getattr(layer, attribute)[index] for attribute, index in self.empty}
            if len(batch) > 1:
                # A view would keep the states of the whole batch in memory.
                state = {key: tensor[number : number + 1].clone() for key, tensor in state.items()}
            segment.after[self] = state
        return output

    def _call_stand_in(self, inputs: Tensor, layer: LinearAttentionLayer) -> Tensor:
        chunk_size = min(inputs.shape[1], _SCAN_CHUNK) if inputs.is_cpu else _SCAN_CHUNK
        # Mamba reads the size from its module, and the delta rule takes it as an option.
        options = {}
        if hasattr(self._stand_in, "chunk_size"):
            self._stand_in.chunk_size = chunk_size
        elif self._takes_options:
            options["chunk_size"] = chunk_size
        cache = Cache(layers=[layer] * (self._module.layer_idx + 1))
        # The cache's name differs between architectures and releases, but it is always the second argument.
        output: Tensor = type(self._module).forward(self._stand_in, inputs, cache, **options)
        return output


def find_mixers(model: Any) -> list[Mixer]:
    """The mixer of each recurrent layer. It is the module that has the layer's index and a convolution."""
    config = model.config.get_text_config()
    layers = [
        index for index, kind in enumerate(getattr(config, "layer_types", None) or ()) if kind in RECURRENT_LAYERS
    ]
    if not layers:
        return []
    modules = [
        module
        for module in model.get_decoder().modules()
        if hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())
    ]
    if [module.layer_idx for module in modules] != layers:
        raise NotImplementedError("its recurrent layers do not have one mixer each")
    inputs = torch.zeros(1, 2, config.hidden_size, dtype=model.dtype, device=model.device)
    return [Mixer(module, config, inputs) for module in modules]


class _Columns(nn.Module):
    """Stands in for a linear layer whose outputs are already among the inputs."""

    def __init__(self, start: int, width: int) -> None:
        super().__init__()
        self._columns = slice(start, start + width)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs[..., self._columns].contiguous()


@contextmanager
def _recording_calls(module: nn.Module) -> Iterator[list[tuple[str, Tensor, Tensor]]]:
    """Give a list that gets the name, the input and the output of each call to one of the module's children."""
    calls: list[tuple[str, Tensor, Tensor]] = []

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls.append((name, inputs[0], output))

    hooks = [child.register_forward_hook(partial(record, name)) for name, child in module.named_children()]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()
