import json

from evil_lib.studies.records import Records


def record_of(run, values):
    """A record with little but these values."""
    test_domain = run.setting.data.get("test_domain")
    config = {"method": run.method, "seed": run.options["seed"], "test_domain": test_domain}
    return {"format": 1, "data": {}, "provenance": {"source": "made up"}, **values} | {
        "setting": run.setting.name,
        "options": run.options,
        "config": values.get("config", {}) | config,
    }


def made_up(folder, measures):
    """The folder's records, after adding one for each pair of a planned run and its values."""
    folder.mkdir(exist_ok=True)
    with (folder / "made-up.jsonl").open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record_of(run, values)) + "\n" for run, values in measures)
    return Records(folder)


def measured(folder, arm, *values, column="test_accuracy"):
    """The folder's records, after giving the arm's first runs these values."""
    runs = Records(folder).planned(arm)
    return made_up(folder, [(run, {column: value}) for run, value in zip(runs, values, strict=False)])
