import pytest

import nextlook


@pytest.mark.learns
def test_hiding_the_chosen_regions_costs_more_than_hiding_random_ones(model, data):
    found = nextlook.audit(model, data, split="train").faithfulness
    assert found.interval[0] > 0
    assert found.chosen > 2 * found.random
