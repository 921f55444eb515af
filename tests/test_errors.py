import pytest

import quantgen as qg
from quantgen.errors import check_number, listing


@pytest.mark.parametrize(
    "value", [True, "3", None, float("nan"), float("inf"), pytest.param(10**400, id="huge"), 0, 11]
)
def test_only_numbers_within_the_bounds_pass(value):
    with pytest.raises(qg.QuantgenError, match="size must be a finite number above 0 and at most 10, not"):
        check_number("size", value, above=0, at_most=10)


def test_a_long_list_is_cut_short():
    assert listing(range(8), 3) == "0, 1, 2 and 5 more"


def test_a_warning_points_at_the_users_line():
    with pytest.warns(qg.QuantgenWarning) as caught:
        qg.Market("cn").sessions("2100-01-01", "2100-01-08")
    assert caught[0].filename == __file__
