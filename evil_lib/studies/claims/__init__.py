"""A verdict on each claim of the papers, computed from the records. docs/claims.md states the rule."""

from evil_lib.studies.claims import evil, sfp, theory
from evil_lib.studies.claims.claim import Claim

_FOUND = (each for module in (theory, evil, sfp) for each in vars(module).values() if isinstance(each, Claim))
CLAIMS = {claim.id: claim for claim in sorted(_FOUND, key=lambda claim: (claim.id[0], int(claim.id[1:])))}
