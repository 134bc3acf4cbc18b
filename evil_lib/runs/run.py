"""A finished run."""

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from data_prep.support.errors import InputError
from data_prep.support.files import user_path
from evil_lib.methods import PARTS
from evil_lib.methods.register import own_code
from evil_lib.networks.catalogue import OWN_NETWORKS
from evil_lib.networks.network import Network
from evil_lib.runs import prediction, saving, store
from evil_lib.runs.config import Config

METRICS = (
    "train_accuracy",
    "validation_accuracy",
    "balanced_validation_accuracy",
    "test_accuracy",
    "worst_group_accuracy",
    "density",
    "channel_density",
    "seconds",
)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` returns.

    `model` is a `torch.nn.Module` on the CPU, in evaluation mode, that takes images as floats from 0 to 1.
    `result` is the content of `result.json`. `flags` is empty without a bias model; see `flagged`.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> run.config["method"], run.events.event[0], tuple(run.model(data.test.inputs[:3]).shape)
    ('evil', 'prune', (3, 10))
    """

    model: Network
    result: store.Record
    flags: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def config(self) -> dict[str, Any]:
        """The dataset, the method and every option, with the defaults filled in."""
        return self.result["config"]

    @property
    def history(self) -> pd.DataFrame:
        """One row a logged step: the loss, validation accuracy, density and any probes."""
        return pd.DataFrame(self.result["history"]).apply(pd.to_numeric)

    @property
    def events(self) -> pd.DataFrame:
        """One row each time that the mask changed, and one for a bias model or for SWAD's average."""
        return pd.DataFrame(self.result["events"] or {"step": [], "event": []})

    def predict(self, images: Any, *, device: str = "auto", skip_unreadable: bool = False) -> pd.DataFrame:
        """One row an image: the `path` of a file, the `prediction`, and `probability_CLASS` for each class.

        `images` is a file, a folder, a list of either, a split, or a batch or list of arrays or Pillow
        images. They are resized as the training images were.

        >>> import data_prep, evil_lib
        >>> data = data_prep.load("full-colored-mnist", digits="sample")
        >>> list(evil_lib.train(data, "evil", steps=5, width=2).predict(data.test))[:3]
        ['prediction', 'probability_0', 'probability_1']
        """
        model = prediction.on_device(self.model, device)
        return prediction.predict(model, self.result["data"]["classes"], images, skip_unreadable)

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the network as a `torch.export` program (`.pt2`) or as `.onnx`. Neither needs this package.

        It takes a batch of floats from 0 to 1, and returns logits. Pruned weights are zeros in it, and SFP's
        closed channels are gone.

        >>> import tempfile, torch, data_prep, evil_lib
        >>> data = data_prep.load("full-colored-mnist", digits="sample")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     evil_lib.train(data, "evil", steps=5, width=2).save_model(f"{folder}/model.pt2")
        ...     torch.export.load(f"{folder}/model.pt2").module()(data.test.inputs[:7]).shape
        torch.Size([7, 10])
        """
        saving.save_model(self.model, self.result["data"]["classes"], user_path(path))

    def __repr__(self) -> str:
        config, result, holds = self.config, self.result, caveats(self.result)
        by_class = " (only by class)" * holds["worst_group_by_class"]
        return (
            f"{config['method']} on {config['dataset']} ({result['data']['source']}), seed {config['seed']}: "
            f"validation {result['validation_accuracy']:.1%}, test {result['test_accuracy']:.1%}, "
            f"worst group {result['worst_group_accuracy']:.1%}{by_class}, density {result['density']:.1%}"
        ) + "; it saw group labels" * holds["uses_groups"]


def caveats(result: store.Record) -> dict[str, bool]:
    """What a reader must know to compare this run's accuracies with another's."""
    return {
        "uses_groups": bool(result.get("uses_groups")),
        "worst_group_by_class": result["data"].get("groups") == "class",
    }


def assemble(result: store.Record, weights: dict[str, Tensor], flags: dict[str, Tensor]) -> Run:
    network, _ = Config.of(result["config"]).build(result["data"], blank=True)
    network.load_state_dict(weights)
    return Run(
        network.eval(), result, pd.DataFrame({name: flags[name].cpu().numpy() for name in sorted(flags)})
    )


def read_result(folder: Path) -> store.Record:
    return store.read_record(
        folder / store.RESULT, ("config", "data", "provenance", "own_code", "history", "events", *METRICS)
    )


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open what `evil train --out FOLDER` or `train(..., out=FOLDER)` stored. It needs no data.

    >>> import tempfile, data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     run = evil_lib.train(data, "erm", steps=5, width=2, out=folder)
    ...     load_run(folder).result == run.result
    True
    """
    path = user_path(folder)
    if not (path / store.RESULT).is_file():
        raise InputError(f"{path} holds no finished run: it has no {store.RESULT}.")
    return open_run(path, read_result(path))


def open_run(path: Path, result: store.Record) -> Run:
    weights, _ = store.read_tensors(path / store.MODEL)
    flags = store.read_tensors(path / store.FLAGS)[0] if "flagged_share" in result else {}
    own = result["own_code"]
    if any(name not in PARTS and name.removeprefix("network ") not in OWN_NETWORKS for name in own):
        raise InputError(f"The run in {path} needs your own code. First run what defines {', '.join(own)}.")
    if own and own != own_code(result["config"]["method"], result["config"]["network"]):
        warnings.warn(
            f"Your own code has been edited since the run in {path}, and may predict otherwise.", stacklevel=3
        )
    try:
        return assemble(result, weights, flags)
    except (RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"{store.MODEL} and {store.RESULT} in {path} do not describe one network."
        ) from error
