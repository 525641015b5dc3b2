"""`export`: a trained network as one ONNX file, with its classes and threshold."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from uavbench import files
from uavbench.errors import UavbenchError
from uavbench.files import PathLike
from uavbench.models.network import Network
from uavbench.models.training import Trainer
from uavbench.models.weights import Card
from uavbench.use.trained import open_model

EXPORTABLE = ("burstnet.network:BurstNet", "ge_osr:GeOsr")


class _Deciding(nn.Module):
    def __init__(self, network: Network, card: Card) -> None:
        super().__init__()
        self.network, self.threshold = network, card.threshold
        self.offsets = nn.Buffer(torch.tensor(card.logit_offsets()).float())

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, score = self.network.decide(self.network(x))
        has_signal = (x.amax(dim=2) > x.amin(dim=2)).any(dim=1)
        is_accepted = has_signal & (score >= self.threshold)  # false for a NaN score
        return (logits + self.offsets).argmax(dim=1), score.float(), ~is_accepted


def export(model: PathLike, out: PathLike, *, run: int | None = None) -> Path:
    """Write `model`, a file from `train` or the run `run` of a result, to the new ONNX file `out`, and return its path.

    The graph's input `x` is normalized segments (n, channels, points). Its outputs are `predicted`, `score` and
    `rejected`.

    Raises:
        UavbenchError: The model is not a burstnet or ge-osr, or `out` exists or cannot be written.
    """
    trained, card = open_model(model, run, "cpu")
    task, out = card.task, Path(out).expanduser()
    if task.recipe.implementation not in EXPORTABLE or task.points != card.view.points:
        raise UavbenchError(f"{model} is {task.recipe.name}. Only burstnet and ge-osr, uncropped, can be exported.")
    assert isinstance(trained, Trainer)
    with files.reserve_new(out):
        program = _convert_network(trained.network, card)
        files.require_new(out)
        with files.atomic(out) as draft:
            program.save(draft, external_data=False)
    return out


def _convert_network(network: Network, card: Card) -> torch.onnx.ONNXProgram:
    try:
        from onnxscript import optimizer
    except ImportError as error:
        raise UavbenchError("export needs onnx and onnxscript: install uavbench's `onnx` extra.") from error
    program = torch.onnx.export(
        _Deciding(network, card).eval(),
        (torch.randn(3, card.task.channels, card.task.points),),
        input_names=["x"],
        output_names=["predicted", "score", "rejected"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
        dynamo=True,
        optimize=False,  # its rewrite rules take any addend below 1e-8 for zero, and so remove division guards
        verbose=False,
    )
    assert program is not None
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    metadata = card.model_dump(mode="json", include={"threshold", "view", "sample_rate_hz", "passband_hz", "snr_db"})
    metadata["classes"] = card.task.classes
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with local paths
    return program
