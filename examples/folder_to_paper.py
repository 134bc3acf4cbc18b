"""From a folder of images, laid out as domain/class/image, to a paper's table and a saved model.

    python examples/folder_to_paper.py photos out

Any further KEY=VALUE, such as image_size=128 or steps=1000, is an option of the data or of every run.
Running it again goes on where it stopped.
"""

import sys
from pathlib import Path

import evil_lib

if len(sys.argv) < 3 or not all("=" in setting for setting in sys.argv[3:]):
    sys.exit(__doc__)
folder, out = sys.argv[1], Path(sys.argv[2])
options = {"seeds": 3} | dict(setting.split("=", 1) for setting in sys.argv[3:])

# Each domain is left out in turn, for every method and seed.
table = evil_lib.compare(folder, ["erm", "evil", "sfp"], test_domain="each", out=out / "runs", **options)
(out / "table.tex").write_text(evil_lib.render(table, "latex", layout="paper"), encoding="utf-8")
print(evil_lib.render(table, layout="paper"))

# Runs that left out the same domain share their validation images. Keep the best for the last by name.
runs = (evil_lib.load_run(path.parent) for path in sorted(out.glob("runs/*/result.json")))
best = max(runs, key=lambda run: (run.config["test_domain"], run.result["validation_accuracy"]))
best.save_model(out / "model.pt2")
print(f"Saved as {out / 'model.pt2'}, without seeing {best.config['test_domain']}: {best}")
