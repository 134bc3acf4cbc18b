"""What programs of release 0.1 rely on, beyond the public names."""

import pkgutil
import subprocess
import sys

import pytest

import evil_lib
from evil_lib.methods.fingerprint import _class_pieces

SHOWN = """
objectives.coral.coral_distance objectives.coral.CORAL sampling.rebalance.Rebalance.reweigh
sampling.rebalance.contrast sampling.rebalance.trust sampling.scout.small_scout sampling.scout.generalised
sparsity.evil.reject_and_recall sparsity.evil.swap_share sparsity.first_mask.sensitivity
sparsity.sfp.feature_penalty sparsity.sfp.threshold sparsity.variant_pass.explore_variant
analysis.loss_tracking.score_threshold analysis.variance.disagreement networks.gates.Gate.forward
studies.claims.verdicts.judge theory.proposition.exact_error theory.proposition.printed_bound
theory.proposition.proof_probabilities training.sam.ascended parts.Pass parts.Batch
"""


@pytest.mark.parametrize("name", SHOWN.split())
def test_a_released_dotted_name_leads_to_its_code(name):
    now = {"small_scout": "small_bias_model", "Pass": "ForwardOutput"}
    last = name.rpartition(".")[2]
    assert pkgutil.resolve_name(f"evil_lib.{name}").__name__ == now.get(last, last)


def test_a_stored_run_of_ones_own_part_does_not_look_edited():
    assert _class_pieces(evil_lib.Objective) == ["evil_lib.parts", "Objective"]


def test_the_error_is_where_its_traceback_said_it_was():
    code = "from data_prep.errors import InputError; print(InputError.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8") == "InputError\n"
