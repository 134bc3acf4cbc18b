"""What every dataset becomes: three splits of images, with their classes and domains."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal

import pandas as pd
import torch
from torch import Tensor

from data_prep.findings import Findings
from data_prep.photos.decode import LATEST, Reading
from data_prep.photos.stream import Images, read
from data_prep.scoring import Scoring

EARLIER_DEFAULTS = {"preparation": 1, "train_domains": 4}


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Parallel tensors, with one entry a sample."""

    images: Images  # uint8, (n, channels, height, width); files that are read on demand, if too many
    labels: Tensor  # index into Benchmark.classes
    domains: Tensor  # index into Benchmark.domains
    attributes: Tensor  # the colour, angle, scene or group: for evaluation and analysis, never for a method
    sources: Tensor  # which original picture the image was made from

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of shape {tuple(self.images.shape[1:])})"

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(*(column[rows] for column in self.columns()))

    def columns(self) -> list[Any]:
        return [getattr(self, column.name) for column in fields(self)]

    @property
    def inputs(self) -> Tensor:
        """The images as a network takes them: floats from 0 to 1."""
        return read(self.images) / 255

    def sample(self, per_domain: int, seed: int = 0) -> "Split":
        """Up to `per_domain` samples of each domain, the same ones for the same seed."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        domains = self.domains[order]
        return self[torch.cat([order[domains == domain][:per_domain] for domain in domains.unique()])]

    @staticmethod
    def join(splits: Sequence["Split"]) -> "Split":
        return Split(*map(torch.cat, zip(*(split.columns() for split in splits), strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """Training and validation images from some domains, and test images from another.

    In Jupyter it shows itself as a grid of pictures.

    >>> import data_prep
    >>> data = data_prep.load("colored-mnist", digits="sample")
    >>> data.domains, tuple(data.train.images.shape[1:])
    (('+90%', '+80%', '-90%'), (2, 28, 28))
    """

    name: str
    options: Mapping[str, Any]  # `load(name, **options)` builds it again
    source: str  # the pictures that it was made from, in words
    recipe: str
    classes: tuple[str, ...]
    domains: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    has_shortcut: bool  # whether attribute k is tied to class k in training
    kind: Literal["digits", "objects", "photos"] = "digits"  # decides the default network
    augment: bool | Literal["shift"] = False  # of training batches; True is DomainBed's recipe
    further: Mapping[str, Split] = field(default_factory=dict)  # `ood_validation` and `id_test`, if any
    scoring: Scoring = field(default_factory=Scoring)
    findings: Findings = field(default_factory=Findings)
    origins: Sequence[str] = ()  # the file behind each of `Split.sources`, if there are files
    pixel_hash: str = ""  # of the images of all sources; if set, the fingerprint need not read them
    reading: Reading = LATEST  # how a run on it prepares new images
    # Repeats the call that built it, with further options. `replace` drops it, as it would undo the change.
    again: "partial[Benchmark] | None" = field(default=None, init=False)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def as_in(self, record: Mapping[str, Any]) -> "Benchmark":
        """This data as a stored run would prepare it: with its scale, and with the defaults that it had."""
        changed = self.earlier_options(record)
        scales = self.reading.scale, Reading.of(record["data"]).scale
        # Floats from 0 to 1 have been scaled already.
        if all(scales) and scales[0] != scales[1] and (0, 1) not in scales:
            changed["scale"] = scales[1]
        return self.again(**changed) if changed and self.again else self

    def earlier_options(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Those that were left unset here, and that the stored run had at an earlier default."""
        if self.again is None or record["data"].get("source") != self.source:
            return {}
        return {
            name: value
            for name, value in EARLIER_DEFAULTS.items()
            if name not in self.again.keywords
            and record["config"].get(name, value) == value != self.options.get(name, value)
        }

    def summary(self) -> pd.DataFrame:
        """One row a split and domain: its size, and the share of images whose colour gives the class."""
        rows = []
        for name, split in self.splits.items():
            for domain in split.domains.unique().tolist():
                members = split.domains == domain
                row = {"split": name, "domain": self.domains[domain], "images": int(members.sum())}
                if self.has_shortcut:
                    row["bias_aligned"] = (split.attributes == split.labels)[members].double().mean().item()
                rows.append(row)
        return pd.DataFrame(rows)

    def repeatable(self, call: Callable[..., "Benchmark"], given: Mapping[str, Any]) -> "Benchmark":
        """Notes, for `as_in`, that `call` built it with the options `given`."""
        object.__setattr__(self, "again", partial(call, **given))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"again": None}  # it may hold the user's arrays, or an open stream

    def fingerprint(self) -> str:
        """A hash of every image, label and group."""
        digest = hashlib.sha256(self.pixel_hash.encode())
        for split in (*self.splits.values(), *self.further.values()):
            for column in split.columns():
                digest.update(str(tuple(column.shape)).encode())
                if not (self.pixel_hash and column is split.images):
                    digest.update(column.contiguous().numpy().data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        groups = f" {self.findings.about_groups()}" if self.kind == "photos" else ""
        described = f"{self.name} from the {self.source}: {sizes} images. {self.recipe}{groups}".rstrip()
        return f"{described} {self.findings.about_left_out()}".rstrip()

    def _repr_html_(self) -> str:
        from data_prep.preview import preview_html

        return preview_html(self)
