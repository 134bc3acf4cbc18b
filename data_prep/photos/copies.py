"""Finding the copies of one picture, also where they were resized or saved again.

Images are compared as thumbnails. Being alike is not enough, since all images of a production line are
alike: copies are also much nearer to each other than to any other image.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from data_prep.findings import Verdict
from data_prep.photos.depth import USUAL, Levels, fitted_scale

SIDE, COLOUR_SIDE = 16, 4  # of a thumbnail's brightness, and of its two colour planes
ALIKE = 0.2  # the most that copies differ, as a share of their contrast
GAP = 4  # every other image is at least this many times as far
ROUNDING = 0.3  # grey levels; thumbnails that differ by less may as well be equal
MOST_VERSIONS = 24  # of one picture; those with equal pixels count as one
SEARCHED = 12  # principal components in which neighbours are looked for
CHUNK = 1024


def thumbnail(image: Image.Image) -> str:
    """Of an RGB image, as text that a `Verdict` can hold."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    colours = small.reduce(SIDE // COLOUR_SIDE).convert("YCbCr").split()[1:]
    return b64encode(b"".join(plane.tobytes() for plane in (small.convert("L"), *colours))).decode()


def pictures(verdicts: Sequence[Verdict], kinds: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share. `kinds` numbers each one's class in its domain."""
    equal = pd.factorize(np.array([verdict.digest + str(verdict.levels) for verdict in verdicts], object))[0]
    firsts = np.unique(equal, return_index=True)[1]
    if len(firsts) < 3:
        return equal
    alike = connected(len(firsts), *_near_pairs([verdicts[at] for at in firsts]))
    # Where most of a class looks the same, that is how the class looks.
    table = pd.DataFrame({"alike": alike, "kind": kinds[firsts]})
    size, of_kind = (table.groupby(keys).kind.transform("size") for keys in (["alike", "kind"], "kind"))
    crowded = np.isin(alike, alike[(size > 2) & (2 * size > of_kind)])
    return np.where(crowded, len(firsts) + np.arange(len(firsts)), alike)[equal]


def connected(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, which is the same for those that a chain of links joins."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _near_pairs(verdicts: Sequence[Verdict]) -> np.ndarray:
    """Two rows of places. A tree finds each image's neighbours, so that not all pairs are compared."""
    from scipy.spatial import KDTree

    looks, level = _looks(verdicts)
    contrast = looks[:, : SIDE**2].std(1)
    looks -= looks.mean(0)
    sample = looks[:: 1 + len(looks) // 20_000].astype(np.float64)
    points = looks @ np.linalg.eigh(sample.T @ sample)[1][:, -SEARCHED:].astype(np.float32)
    tree, pairs = KDTree(points), []
    for start in range(0, len(looks), CHUNK):
        rows = np.arange(start, min(start + CHUNK, len(looks)))
        near = tree.query(points[rows], min(MOST_VERSIONS + 1, len(looks)), eps=2)[1]
        apart = np.sqrt(np.square(looks[near] - looks[rows, None]).mean(2))
        order = apart.argsort(1, kind="stable")
        near, apart = np.take_along_axis(near, order, 1), np.take_along_axis(apart, order, 1)
        gaps = apart[:, 1:] >= GAP * np.maximum(apart[:, :-1], ROUNDING * level[rows, None])
        gaps &= apart[:, :-1] <= ALIKE * contrast[rows, None]
        row, rank = np.nonzero(gaps[:, ::-1].cumsum(1)[:, ::-1])  # all that come before the last gap
        pairs.append(np.stack([rows[row], near[row, rank]]))
    return np.concatenate(pairs, 1)


def _looks(verdicts: Sequence[Verdict]) -> tuple[np.ndarray, np.ndarray]:
    """Each thumbnail as a row of numbers, and the size of one grey level in it."""
    content = np.frombuffer(b"".join(b64decode(verdict.thumbnail) for verdict in verdicts), np.uint8)
    looks, level = content.reshape(len(verdicts), -1).astype(np.float32), np.ones(len(verdicts))
    looks[:, SIDE**2 :] -= 128
    for row, verdict in enumerate(verdicts):  # a deep image's thumbnail is on that image's own scale
        if verdict.levels and (scale := fitted_scale(Levels(*verdict.levels))) not in USUAL:
            level[row] = (scale[1] - scale[0]) / 255
            looks[row] *= level[row]
            looks[row, : SIDE**2] += scale[0]
    return looks, level
