"""The ads and expressions of the futures API, as local values and with a worker."""

import datetime
import pickle

import pytest

from condor_isolate import ClassAd, ExprTree, Value

pytestmark = pytest.mark.any_daemons


def test_an_ad_is_a_mapping_that_ignores_case():
    """It gives back each kind of value as it was stored."""
    when = datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)
    values = {"List": [1, "a"], "Time": when, "Error": Value.Error, "Tree": ExprTree("a + 1")}
    ad = ClassAd({**values, "Nested": {"x": 1.5}, "Nothing": None})
    assert {name: ad[name.upper()] for name in values} == values
    assert ad["nested"] == {"X": 1.5} and ad["nothing"] is Value.Undefined
    assert pickle.loads(pickle.dumps(ad)) == ad != list(ad)
    assert {ad["tree"]} == {ExprTree("a + 1")}
    del ad["LIST"]
    assert "List" not in ad and len(ad) == 5


@pytest.mark.parametrize(
    "key, value, error, words",
    [
        (1, 1, TypeError, "keys are text"),
        ("a", object(), TypeError, "cannot hold"),
        ("a", "\0", ValueError, "NUL"),
    ],
)
def test_an_ad_refuses_what_it_cannot_hold(key, value, error, words):
    """It stays as it was."""
    ad = ClassAd()
    with pytest.raises(error, match=words):
        ad[key] = value
    assert not ad


def test_a_worker_matches_and_prints(pool):
    """A literal can be looked up as an expression, and so can the value Error."""
    job = {"executable": "/bin/true", "hold": "true"}
    cluster = pool.submit({**job, "MY.N": "3", "MY.Bad": "error"}).result().cluster()
    [ad] = pool.query(cluster, ["N", "Bad"]).result()
    assert (str(ad.lookup("n")), str(ad.lookup("bad"))) == ("3", "error")
    assert "N = 3" in ad.printOld().splitlines() and '"N": 3' in ad.printJson()
    other = ClassAd({"Size": 2, "Requirements": ExprTree("TARGET.N == 3")})
    ad["Requirements"] = ExprTree("TARGET.Size > 5")
    assert ad.matches(other) and not ad.symmetricMatch(other)
    other["Size"] = 6
    assert ad.symmetricMatch(other)


def test_an_expression_that_does_not_parse_gets_the_error_of_the_bindings(pool):
    ad = pool.locate().result()
    ad["Broken"] = ExprTree("1 +")
    with pytest.raises(Exception, match=r"^Unable to parse|^Failed to parse"):
        ad.eval("Broken")
