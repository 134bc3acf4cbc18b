"""Which images train, validate and test: as the listing says, and otherwise as DomainBed does it."""

import hashlib

import numpy as np
import pandas as pd

from data_prep.photos.index import ImageIndex, PhotoOptions
from data_prep.photos.names import find_name, folded
from data_prep.support.errors import InputError

HELD_OUT_SHARE = 0.2


def held_out(count: int, seed: int, domain: int) -> np.ndarray:
    """The places of DomainBed's "out" images among a domain's, for its trial seed `seed`."""
    digest = hashlib.md5(str((seed, domain)).encode(), usedforsecurity=False).hexdigest()
    order = np.random.RandomState(int(digest, 16) % 2**31).permutation(count)
    return order[: max(int(HELD_OUT_SHARE * count), min(1, count - 1))]


def choose_test_domain(index: ImageIndex, wanted: str | None) -> int | None:
    """None if the listing marks its own test images."""
    if wanted is None and (index.rows["split"] == "test").any():
        return None
    if len(index.domains) < 2:
        raise InputError(
            f"{index.listing.name} has one domain, {index.domains[0]!r}, so none can be left out for the "
            "test. A folder must hold domain/class/image: if that one holds your domains, name it instead. "
            "With no domains, use train/class/image and test/class/image. A CSV may mark its test "
            "rows in a `split` column."
        )
    if wanted is not None:
        return find_name("test domain", wanted, index.domains)
    names = [folded(name) for name in index.domains]
    return names.index("test") if "test" in names else len(names) - 1


def assign(index: ImageIndex, test_domain: int | None, options: PhotoOptions) -> pd.Series:
    """Each row's split, or "" if it is not used."""
    # DomainBed leaves no file out, so the unreadable ones keep their places in its splits.
    rows = index.listed if index.listing.spare_for_oracle else index.rows
    domains, split = rows.domain, rows["split"].replace("", "train")

    def move_a_fifth(source: str, target: str) -> None:
        for domain, members in domains[split == source].groupby(domains):
            split[members.index[held_out(len(members), options.data_seed, int(domain))]] = target

    if test_domain is not None:
        left_out, marked = domains == test_domain, split == "test"
        split[left_out | marked] = ""
        split[left_out & marked if (left_out & marked).any() else left_out] = "test"
        if index.listing.spare_for_oracle:
            move_a_fifth("test", "ood_validation")
    # An honest selection sees the training domains only.
    split[(split == "validation") & ~domains.isin(domains[split == "train"])] = "ood_validation"
    if not (split == "validation").any():
        move_a_fifth("train", "validation")
    split = split[index.rows.index]
    for name in ("train", "validation", "test"):
        if not (split == name).any():
            raise InputError(
                f"{index.listing.name} leaves no readable images for the {name} split. "
                "Each training domain needs at least two, and the test domain one."
            )
    return split
