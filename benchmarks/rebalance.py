"""What `rebalance` costs on photographs: whole runs on style bias, in turns with ERM's.

    python benchmarks/rebalance.py PACS --record benchmarks/records/rebalance

Run it with nothing else on the machine. It trains in float32, which every processor can do at full speed.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from timing import Row, seconds, write_record

import data_prep
import evil_lib
from evil_lib.studies.settings import STYLE

TURNS = 3

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pacs", type=Path, help="the folder of PACS")
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="also write the ratios there, as JSON")
    arguments, setting = parser.parse_args(), STYLE
    data = data_prep.load(setting.dataset, **setting.data, root=arguments.pacs)
    options: dict[str, Any] = {**setting.options, "precision": "float32"}
    train = partial(evil_lib.train, data, cache=False, **options)
    train(method="erm", steps=5)  # loads the weights and the kernels
    turns = [
        [seconds(partial(train, method=method, seed=seed)) for method in ("erm", "rebalance")]
        for seed in range(TURNS)
    ]
    row = Row(
        "`rebalance`'s run over `erm`'s",
        [ours / erm for erm, ours in turns],
        f"{turns[-1][0]:.0f} s for `erm`",
    )
    print(row)
    if arguments.record:
        write_record(arguments.record, [row], {"options": options})
