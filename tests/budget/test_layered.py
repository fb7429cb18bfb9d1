from hypothesis import given
from hypothesis import strategies as st

from ledger.common.layered import Layered
from ledger.system import cache

KEYS = st.sampled_from("abcdefghijklmnopqrstuvwxyz")


@given(st.lists(KEYS | st.dictionaries(KEYS, st.integers(0, 9), max_size=4)))
def test_every_version_stays_the_same_as_a_dict(changes):
    versions = [(Layered(), {})]
    for change in changes:
        layered, plain = versions[-1]
        if isinstance(change, str):
            versions.append((layered.without(change), {key: plain[key] for key in plain if key != change}))
        else:
            versions.append((layered | change, plain | change))
    for layered, plain in versions:
        assert (list(layered.items()), len(layered), bool(layered)) == (list(plain.items()), len(plain), bool(plain))
        assert all((layered.get(key), key in layered) == (plain.get(key), key in plain) for key in "abcxyz")
        assert cache.decode(cache.encode(layered), Layered[int]) == layered
