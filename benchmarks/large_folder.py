"""Preparation time and peak memory on a folder of images, and on ten times as many.

    python benchmarks/large_folder.py PACS

The larger folder is made of links to the same files, in a temporary place. Each size runs in a process of
its own, from an empty cache, at 224 pixels.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path


def multiply(source: Path, target: Path, copies: int) -> None:
    for class_folder in source.glob("*/*/"):
        inside = target / class_folder.relative_to(source)
        inside.mkdir(parents=True)
        for copy in range(copies):
            (inside / str(copy)).symlink_to(class_folder.resolve())


def measure(folder: Path) -> str:
    import torch

    import data_prep
    from evil_lib.runs.spec import resolve

    os.environ["EVIL_CACHE"] = str(folder.with_name("cache"))
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        data = data_prep.load(folder, image_size=224)
        seconds.append(time.perf_counter() - started)
    count = sum(map(len, data.splits.values()))
    kept = "in memory" if isinstance(data.train.images, torch.Tensor) else "streamed"
    trainer = resolve(data, "evil", {"network": "small-cnn", "steps": 10}).new_trainer(data)
    for _ in range(10):
        trainer.advance()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"| {count:,} | {kept} | {seconds[0]:.0f} s | {seconds[1]:.1f} s | {gigabytes:.1f} GB |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="laid out as domain/class/image")
    source = parser.parse_args().folder
    print("| Images | Kept | First load | Second load | Peak memory, with ten steps |\n|---|---|---|---|---|")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(1) as pool:
            multiply(source, Path(scratch, "images"), copies)
            print(pool.apply(measure, (Path(scratch, "images"),)), flush=True)
