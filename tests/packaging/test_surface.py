from tests.packaging.surface import SNAPSHOT, surface


def test_nothing_public_is_removed_changed_or_added_by_accident():
    recorded, now = set(SNAPSHOT.read_text().splitlines()), set(surface())
    assert recorded - now == set(), "Programs rely on these. A signature may only gain optional keyword arguments."
    assert now - recorded == set(), "To support these for good, run: python -m tests.packaging.surface"
