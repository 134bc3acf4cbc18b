"""Which images train, validate and test: as the listing says, and otherwise as DomainBed does it."""

import hashlib

import numpy as np
import pandas as pd

from data_prep.photos.index import ImageIndex, PhotoOptions
from data_prep.photos.listing import FOLDER, ONLY_DOMAIN
from data_prep.photos.names import find_name, folded
from data_prep.photos.split_names import split_in
from data_prep.support.errors import InputError

HELD_OUT_SHARE = 0.2


def held_out(count: int, seed: int, domain: int) -> np.ndarray:
    """The places of DomainBed's "out" images among a domain's, for its trial seed `seed`."""
    digest = hashlib.md5(str((seed, domain)).encode(), usedforsecurity=False).hexdigest()
    order = np.random.RandomState(int(digest, 16) % 2**31).permutation(count)
    return order[: max(int(HELD_OUT_SHARE * count), min(1, count - 1))]


def choose_test_domain(index: ImageIndex, wanted: str | None) -> int | None:
    """None if the listing marks its own test images, or has no domains."""
    listing, domains = index.listing, index.domains
    if wanted is None and ((index.rows["split"] == "test").any() or is_drawn(index)):
        return None
    if len(domains) < 2:
        raise InputError(
            f"{listing.name} has one domain, {domains[0]!r}, so none can be left out for the test. "
            + (
                "Leave test_domain unset, or name a table's domains with domain_column."
                if wanted is not None and (listing.source != FOLDER or domains == (ONLY_DOMAIN,))
                else "If that folder holds your domains or your classes, name it instead."
            )
        )
    if wanted is not None:
        return find_name("test domain", wanted, domains)
    if "test" in (names := [folded(name) for name in domains]):
        return names.index("test")
    splits = [split_in(name) for name in domains]
    held = "test" if "test" in splits else "validation"
    if "train" not in splits or held not in splits:
        return len(domains) - 1
    if splits.count(held) > 1:
        choices = " or ".join(name for name, split in zip(domains, splits, strict=True) if split == held)
        raise InputError(f"The test set of {listing.name} may be {choices}. Choose with test_domain.")
    return splits.index(held)


def is_drawn(index: ImageIndex) -> bool:
    """Whether there is neither a test split nor a domain to leave out. A lone folder may hide either."""
    lone_folder = index.listing.source == FOLDER and index.domains != (ONLY_DOMAIN,)
    return len(index.domains) == 1 and not lone_folder and not (index.rows["split"] == "test").any()


def assign(index: ImageIndex, test_domain: int | None, options: PhotoOptions) -> pd.Series:
    """Each row's split, or "" if it is not used."""
    # DomainBed leaves no file out, so the unreadable ones keep their places in its splits.
    rows = index.listed if index.listing.spare_for_oracle else index.rows
    domains, split = rows.domain, rows["split"].replace("", "train")

    strata = rows.label if is_drawn(index) else domains

    def move_a_fifth(source: str, target: str) -> None:
        for stratum, members in strata[split == source].groupby(strata):
            split[members.index[held_out(len(members), options.data_seed, int(stratum))]] = target

    if is_drawn(index):
        move_a_fifth("train", "test")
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
                + (
                    "A class needs at least three to be in all splits."
                    if is_drawn(index)
                    else "Each training domain needs at least two, and the test domain one."
                )
            )
    return split
