"""A trained network as one file that runs without this package."""

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from data_prep.decode import Reading
from data_prep.support.errors import InputError, require_extra
from data_prep.support.files import write_atomically
from evil_lib.methods.sparsity.export import agree, export, without_masks
from evil_lib.networks.batch_norm import evaluating
from evil_lib.networks.network import Network
from evil_lib.randomness import stream

ABOUT = "about.json"
TRIED_BATCHES = (1, 3)  # beside the traced one, of 2


def save_model(model: Network, data: Mapping[str, Any], path: Path) -> None:
    """`data` is that of the run's record."""
    kind = path.suffix.lower()
    if kind not in (".pt2", ".onnx"):
        raise InputError(f"A model's name must end in .pt2, for PyTorch, or in .onnx, but got {path.name!r}.")
    if kind == ".onnx":
        require_extra("onnx", "Saving as ONNX, unlike saving a .pt2,", "onnx", "onnxscript")
    program = _traced(model)
    edition, scale = Reading.of(data)
    preparation = {"image_shape": model.image_shape, "scale": scale, "draft": edition == 1}
    about = json.dumps({"format": 1, "classes": list(data["classes"]), **preparation})
    write_atomically(path, _as_onnx(program, about) if kind == ".onnx" else _as_pt2(program, about))


def _traced(model: Network) -> ExportedProgram:
    try:
        small = export(model)
    except InputError:
        warnings.warn("This network's closed channels cannot be removed, and are saved too.", stacklevel=4)
        small = without_masks(model)
    # The archive wants each weight in one plain block.
    small = small.cpu().to(memory_format=torch.contiguous_format).requires_grad_(False)
    weight = next(model.parameters())
    images = torch.rand(3, *model.image_shape, generator=stream("export"), dtype=weight.dtype)
    # ARM and MTL predict from a support of images, and the program takes one support at a time.
    batch = Dim("batch", max=model.support)
    try:
        program = torch.export.export(small, (images[:2].clone(),), dynamic_shapes=({0: batch},))
    except Exception as error:  # tracing has many errors of its own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot trace this network for batches of any size: {cause}"
        ) from error
    with torch.no_grad(), evaluating(model):
        for tried in (images[: model.support][:size] for size in TRIED_BATCHES):
            if not agree(program.module()(tried), model(tried.to(weight)).cpu()):
                raise InputError("The traced network predicts otherwise than the run's, and is not saved.")
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names folders of this machine
        if node.target is torch.ops.aten._assert_tensor_metadata.default:  # every cast insists on the CPU
            node.update_kwarg("device", None)
    return program


def _as_pt2(program: ExportedProgram, about: str) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={ABOUT: about})
    return content.getvalue()


def _as_onnx(program: ExportedProgram, about: str) -> bytes:
    names = {"input_names": ["images"], "output_names": ["logits"], "dynamic_shapes": ({0: "batch"},)}
    try:
        converted = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        raise InputError("This network has an operation that ONNX lacks. Save a .pt2 instead.") from error
    assert converted is not None
    converted.model.metadata_props[ABOUT] = about
    return converted.model_proto.SerializeToString()
