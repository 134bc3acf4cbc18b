"""What would run away is refused at once. One process tries every case, with its memory capped."""

import json
import subprocess
import sys

import pytest

from evil_lib import InputError
from evil_lib.sweeps.plan import repeats, seed_list

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
HEAD = "format: 1\ndatasets: [{dataset: rotated-mnist, digits: sample}]\nmethods: [erm]\n"
HUNDRED = list(range(1, 101))


def nest(first, level):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {level.format(', '.join([f'*a{n}'] * 9))}\n" for n in range(30)
    )


PLANS = {
    "seeds": (f"{HEAD}seeds: 20240101", "seeds must be at least 1 and at most 10,000, or a list"),
    "listed seeds": (f"{HEAD}seeds: {list(range(10_001))}", "seeds may list at most 10,000"),
    "trials": (f"{HEAD}trials: 1e18", "trials must be at least 1 and at most 10,000"),
    "seeds by trials": (f"{HEAD}seeds: 10000\ntrials: 10000", "over 200,000 runs"),
    "axes": (
        f"{HEAD}options: {{steps: &n {HUNDRED}, lr: *n, width: *n, batch_size: *n, weight_decay: *n}}",
        "over 200,000 runs",
    ),
    "axes of the data": (
        "format: 1\ndatasets: [colored-object]\nmethods: [erm]\n"
        f"options: {{train_per_class: &n {HUNDRED}, validation_per_class: *n, test_per_class: *n}}",
        "over 200,000 runs",
    ),
    "entries": (f"format: 1\ndatasets: {['pacs'] * 1000}\nmethods: {['erm'] * 1000}", "over 200,000 runs"),
    "each domain": (f"{HEAD}seeds: 10000\ntrials: 10\noptions: {{test_domain: each}}", "over 200,000 runs"),
    "aliases": (nest("[]", "[{}]"), "aliases written out"),
    "merges": (nest("{}", "{{<<: [{}]}}"), "aliases written out"),
    "a long alias": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases written out"),
    "brackets": ("[" * 600, "nested too deeply"),
    "file": (HEAD + "#" * 250_000, "at most 250,000 bytes"),
}
CALLS = {
    "evil('sweep /dev/zero --out runs')": "at most 250,000 bytes",
    "evil('sweep seeds --out runs --workers 1000000000')": "--workers must be at least 1 and at most 1,024",
    "evil('study E1 --out runs --workers 1e12')": "--workers must be at least 1 and at most 1,024",
    "compare(seeds=20240101)": "seeds must be at least 1 and at most 10,000",
    "compare(seeds=range(10**30))": "seeds may list at most 10,000",
    "compare(seeds=itertools.count())": "seeds may list at most 10,000",
    "compare(trials=10**12)": "trials must be at least 1 and at most 10,000",
    "compare(seeds=10_000, trials=10_000)": "over 200,000 runs",
    "compare(probes=itertools.repeat('losses'))": "probes may list at most 10,000",
}
CALLS |= {f"evil('sweep \"{name}\" --out runs')": message for name, (_, message) in PLANS.items()}
SCRIPT = """
import contextlib, functools, io, itertools, json, resource, shlex, sys
resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9,) * 2)
import data_prep, evil_lib
from evil_lib.cli import main

def evil(command):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main(shlex.split(command)) == 2
    raise evil_lib.InputError(said.getvalue())

compare = functools.partial(evil_lib.compare, data_prep.load("full-colored-mnist", digits="sample"), ["erm"])
for call in sys.argv[1:]:
    try:
        eval(call)
    except evil_lib.InputError as error:
        print(json.dumps([call, str(error)]))
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (text, _) in PLANS.items():
        (folder / name).write_text(text, encoding="utf-8")
    command = [sys.executable, "-c", SCRIPT, *CALLS]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, timeout=45, check=True)
    assert not (folder / "runs").exists()
    return dict(map(json.loads, done.stdout.splitlines()))


def test_every_runaway_is_refused_with_its_limit(refusals):
    """One test, so that a parallel run of the suite starts the process once."""
    for call, message in CALLS.items():
        assert message in refusals[call]
        assert len(refusals[call]) < 200


def test_the_limits_themselves_are_allowed():
    seeds = seed_list(10_000)
    assert seeds == seed_list(iter(seeds)) == list(range(10_000))
    assert next(repeats([("erm", {})], seeds, 20)) == ("erm", {"seed": 0, "trial": 0})
    with pytest.raises(InputError, match="over 200,000 runs"):
        next(repeats([("erm", {})], seeds, 21))
