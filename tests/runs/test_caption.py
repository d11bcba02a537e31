"""A setting in words."""

import pytest

from mgce.runs.caption import describe_split


@pytest.mark.parametrize(
    ("known", "words"),
    [
        (["Atlas", "Luna"], "2 named classes known"),
        ("Atlas, Luna", "2 named classes known"),
        (1, "1 named class known"),
    ],
)
def test_known_classes_are_counted_however_papermill_passes_them(known, words):
    assert describe_split({"known": known}) == words
