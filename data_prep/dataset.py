"""An entry of the catalogue, and the sizes that its options may have."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from data_prep.benchmark import Benchmark
from data_prep.photos.listing import Listing
from data_prep.support.options import Bounds, Options

ImageCount = Annotated[int, Bounds("from 1 to 1,000,000,000", lambda value: 1 <= value <= 10**9)]
DomainCount = Annotated[int, Bounds("from 2 to 1,000", lambda value: 2 <= value <= 1000)]


class Dataset(NamedTuple):
    options: type[Options]
    build: Callable[[Any], Benchmark]
    # For sets of image files: lets `inspect` look at one that is not fit for training yet.
    listing: Callable[[Any], Listing] | None = None
