"""Studies from a user's file."""

import pytest

from mgce.studies.own import find_studies
from mgce.studies.plan import Plan

HEAD = "from mgce import Study\ndef loss(batch): return 0\n"


@pytest.mark.parametrize("seam", ["loss", "'my.py:loss'", "f'{__file__}:loss'"])
def test_a_loss_is_found_beside_its_file_from_any_folder(tmp_path, seam):
    file = tmp_path / "my.py"
    file.write_text(f"{HEAD}STUDIES = {{'mine': Study('Mine', None, {{'a': {{'extra_loss': {seam}}}}})}}")
    assert find_studies([file, "splits"])["mine"].variants == {"a": {"extra_loss": f"{file}:loss"}}
    assert list(find_studies([f"{file}:mine"])) == ["mine"]


@pytest.mark.parametrize(
    ("studies", "said"),
    [
        ("None", "must define STUDIES"),
        ("{'main': Study('Mine', None, {})}", "rename the study 'main'"),
        ("{'a/b': Study('Mine', None, {})}", "rename the study 'a/b'"),
        ("{'m': Study('Mine', None, {'a': {'extra_loss': lambda batch: 0}})}", "FILE.py:NAME"),
        ("{'m': Study('Mine', None, {'a': {}}, 'pie')}", "plot must be one of"),
        ("{'m': Study('Mine', None, {'a': {}}, 'sweep')}", "a sweep's variants are named by numbers"),
        ("{'m': Study('Mine', None, {'a': {}}, questions={'Is it?': ('a', 'b')})}", "must name two of its variants"),
        ("{'m': Study('Mine', None, {'1': {'predictions': 'p.csv'}}, 'sweep')}", "has only a final score"),
        ("{'m': Study('Mine', None, {'a': {'label_share': 2}})}", "variant 'a': label_share must be"),
        ("{'m': Study('Mine', None, {'a': {'features': 'f.npy', 'readout': 'classifier'}})}", "has no classifier"),
    ],
)
def test_a_fault_in_the_file_is_named_before_anything_trains(tmp_path, studies, said):
    (file := tmp_path / "my.py").write_text(f"{HEAD}STUDIES = {studies}")
    with pytest.raises(ValueError, match=said):
        Plan([file], ["demo"], None, tmp_path)


def test_tables_and_features_are_found_beside_the_file(tmp_path):
    variants = {"a": {"predictions": ["p.csv"]}, "b": {"on": {"cub": {"features": "f.npy"}}}}
    for name in ("p.csv", "f.npy"):
        (tmp_path / name).touch()
    (file := tmp_path / "my.py").write_text(f"{HEAD}STUDIES = {{'mine': Study('Mine', None, {variants})}}")
    found = find_studies([file])["mine"].variants
    assert found["a"]["predictions"] == [str(tmp_path / "p.csv")]
    assert found["b"]["on"]["cub"]["features"] == str(tmp_path / "f.npy")
