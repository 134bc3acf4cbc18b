"""A verdict on each claim of the papers, computed from the records. docs/claims.md states the rule."""

from evil_lib.studies.claims import evil, sfp, theory
from evil_lib.studies.claims.verdicts import Claim

CLAIMS: dict[str, Claim] = {
    claim.id: claim
    for claim in sorted(
        (*theory.CLAIMS, *evil.CLAIMS, *sfp.CLAIMS), key=lambda claim: (claim.id[0], int(claim.id[1:]))
    )
}
