import json

from evil_lib.studies.records import Records
from evil_lib.studies.settings import find_setting


def made_up(folder, measures):
    folder.mkdir(exist_ok=True)
    records = (
        values
        | {
            "format": 1,
            "setting": run.dataset,
            "options": run.options,
            "config": values.get("config", {})
            | {
                "method": run.method,
                "seed": run.options["seed"],
                "test_domain": find_setting(run.dataset).data.get("test_domain"),
            },
        }
        for run, values in measures
    )
    (folder / "made-up.jsonl").write_text(
        "".join(json.dumps(record) + "\n" for record in records), encoding="utf-8"
    )
    return Records(folder)
