import pytest
import torch

from evil_lib.sparsity.masks import smallest, smallest_by_sorting


@pytest.mark.parametrize("seed", range(20))
def test_a_gpus_ranking_is_the_cpus_even_with_ties_and_infinities(seed):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randint(4, (30,), generator=generator).float().reciprocal()
    among = torch.rand(30, generator=generator) < 0.6
    for count in range(int(among.sum()) + 1):
        wanted = sorted(among.nonzero()[:, 0].tolist(), key=lambda place: scores[place])[:count]
        assert smallest_by_sorting(scores, among, count).tolist() == wanted
        assert set(smallest(scores, among, count).tolist()) == set(wanted)
