"""Which images train, validate and test: as the listing says, and otherwise as DomainBed does it.

Copies of a picture, and the images of one subject, make up a *unit*, which lies in one split only.
"""

import hashlib

import numpy as np
import pandas as pd

from data_prep.findings import Skipped
from data_prep.photos.index import ImageIndex
from data_prep.photos.listing import FOLDER, ONLY_DOMAIN, PhotoOptions
from data_prep.photos.names import find_name, folded, split_in
from data_prep.support.errors import InputError

HELD_OUT_SHARE = 0.2


def held_out(units: pd.Series, seed: int, stratum: int) -> pd.Index:
    """Returns the rows of whole units that come to about a fifth.

    Where each unit is one image, these are DomainBed's "out" images of the domain `stratum` for that seed.
    """
    numbers = pd.factorize(units)[0]
    sizes = np.bincount(numbers)
    digest = hashlib.md5(str((seed, stratum)).encode(), usedforsecurity=False).hexdigest()
    order = np.random.RandomState(int(digest, 16) % 2**31).permutation(len(sizes))
    chosen, room = [], max(int(HELD_OUT_SHARE * len(units)), 1)
    for unit in order[: len(order) - 1].tolist():  # one always stays
        if sizes[unit] < 2 * room:
            chosen.append(unit)
            room -= sizes[unit]
    if not chosen and len(sizes) > 1:
        chosen = [order[sizes[order].argmin()]]
    return units.index[np.isin(numbers, chosen)]


def choose_test_domain(index: ImageIndex, wanted: str | None) -> int | None:
    """Returns the domain to leave out, or None if the listing marks its test images or has no domains."""
    listing, domains = index.listing, index.domains
    if wanted is None and ((index.rows["split"] == "test").any() or is_drawn(index)):
        return None
    if len(domains) < 2:
        advice = "Leave test_domain unset, or name a table's domains with domain_column."
        if _is_lone_folder(index):
            advice = "If that folder holds your domains or your classes, name it instead."
        raise InputError(f"{listing.name} has one domain, {domains[0]!r}, so none can be left out. {advice}")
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
    """Returns whether the test set must be drawn, as there is no test split and no domain to leave out."""
    return len(index.domains) == 1 and not _is_lone_folder(index) and "test" not in set(index.rows["split"])


def _is_lone_folder(index: ImageIndex) -> bool:
    """Returns whether the one domain is a folder, which may hide the user's own domains or splits."""
    return index.listing.source == FOLDER and index.domains != (ONLY_DOMAIN,)


def assign(
    index: ImageIndex, test_domain: int | None, options: PhotoOptions
) -> tuple[pd.Series, list[Skipped]]:
    """Returns each row's split, or "" if it is not used, and those that are left out so that none leaks."""
    # DomainBed leaves no file out, so the unreadable ones keep their places in its splits.
    rows = index.listed if index.listing.spare_for_oracle else index.rows
    domains, split = rows.domain, rows["split"].replace("", "train")
    units = rows.get("unit", rows.index.to_series())
    strata = rows.label if is_drawn(index) else domains

    def move_a_fifth(source: str, target: str) -> None:
        inside = strata[split == source]
        # A unit that spans several strata counts for the rarest, which needs it most.
        rarest_first = inside.map(inside.value_counts()).sort_values(kind="stable").index
        homes = inside[rarest_first].groupby(units).transform("first")[inside.index]
        for stratum, members in units[inside.index].groupby(homes):
            split[held_out(members, options.data_seed, int(stratum))] = target

    if is_drawn(index):
        move_a_fifth("train", "test")
    if test_domain is not None:
        left_out, marked = domains == test_domain, split == "test"
        split[left_out | marked] = ""
        split[left_out & marked if (left_out & marked).any() else left_out] = "test"
        if index.listing.spare_for_oracle:
            move_a_fifth("test", "ood_validation")
    if options.edition > 1:
        _spare_named_splits(index, split)
    # An honest selection sees the training domains only.
    split[(split == "validation") & ~domains.isin(domains[split == "train"])] = "ood_validation"
    left = _leave_out_shared(index, split) if options.edition > 1 else []
    if not (split == "validation").any():
        move_a_fifth("train", "validation")
    split = split[index.rows.index]
    for name in ("train", "validation", "test"):
        if not (split == name).any():
            raise InputError(
                f"{index.listing.name} leaves no readable images for the {name} split. {_why_empty(index)}"
            )
    return split, left


def _spare_named_splits(index: ImageIndex, split: pd.Series) -> None:
    """Takes domains with names such as `val` and `test2` out of training, if another is called `train`."""
    called = index.rows.domain.map(dict(enumerate(map(split_in, index.domains))))
    unmarked = (split == "train") & (index.rows["split"] == "")
    if (unmarked & (called == "train")).any():
        split[unmarked & (called == "validation")] = "ood_validation"
        split[unmarked & (called == "test")] = ""


def _leave_out_shared(index: ImageIndex, split: pd.Series) -> list[Skipped]:
    """Drops the rows that share a unit with a later split, and returns them. The test sets stay whole."""
    rows, left = index.rows, []
    for kept, name, earlier in (
        (("test", "id_test", "ood_validation"), "test", ("train", "validation")),
        (("validation",), "validation", ("train",)),
    ):
        held = rows[split.isin(kept)]
        shared = rows[split.isin(earlier) & rows.unit.isin(held.unit)]
        split[shared.index] = ""
        reasons = {True: f"copies of {name} images", False: f"they share {index.subjects} with {name} images"}
        is_copy = shared.picture.isin(held.picture)
        left += [Skipped(index.origins[row], reasons[copy]) for row, copy in is_copy.items()]
    return left


def _why_empty(index: ImageIndex) -> str:
    rows = index.rows
    if index.subjects and rows.unit.nunique() < rows.picture.nunique():
        return (
            f"Images with the same {index.subjects} stay in one split, and too few others are left. "
            "If they may be parted, set subject_column=none."
        )
    if rows.unit.duplicated().any():
        return "Copies of one picture stay in one split, and too few different pictures are left."
    if is_drawn(index):
        return "A class needs at least three to be in all splits."
    return "Each training domain needs at least two, and the test domain one."
