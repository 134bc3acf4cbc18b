"""An entry of the catalogue."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from data_prep.benchmark import Benchmark
from data_prep.support.options import Options

if TYPE_CHECKING:
    from data_prep.photos.listing import Listing


class Dataset(NamedTuple):
    options: type[Options]
    build: Callable[[Any], Benchmark]
    # For sets of image files: lets `inspect` look at one that is not fit for training yet.
    listing: "Callable[[Any], Listing] | None" = None
