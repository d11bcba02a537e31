import pandas as pd
import pytest

from mgce.data.hierarchy import hierarchy_of, read_hierarchy

CLEAN = "class,genus,family\nrook,Corvus,crows\n007,Pica,crows\nwren,Troglodytes,wrens\nother,,\n"
EXPECTED = {"class": ["wren", "007"], "genus": ["Troglodytes", "Pica"], "family": ["wrens", "crows"]}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "classes.csv").write_text(text)
        return read_hierarchy(tmp_path / "classes.csv", ["wren", "007"])

    return read


@pytest.mark.parametrize(
    "text",
    [CLEAN, "Birds\n\n" + CLEAN.replace(",", " ; ").replace("class", "Species"), CLEAN.replace("007", "7")],
    ids=["clean", "titled", "zeros lost"],
)
def test_a_row_per_class_in_the_order_asked(read, text):
    assert read(text).to_dict("list") == EXPECTED


def test_the_finest_level_comes_first_and_a_column_that_groups_nothing_is_none(read):
    text = "family,notes,class,genus\ncrows,ok,rook,Corvus\ncrows,ok,007,Pica\nwrens,ok,wren,Troglodytes\n"
    assert list(read(text)) == list(EXPECTED)


def test_a_dataframe_is_read_as_its_file_is():
    table = pd.DataFrame(EXPECTED)
    for given in (table, table.set_index("class")[::-1]):
        assert read_hierarchy(given, ["wren", "007"]).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("wren,", "owl,"), "lacks 1 of the 2 classes: 'wren'"),
        (CLEAN + "wren,Troglodytes,tits\n", "row 6: 'wren' is in another group in an earlier row"),
        (CLEAN.replace("Pica", ""), "row 3: '007' has no genus"),
        ("class\nwren\n007\n", "needs a column for each coarser level"),
        ("wren,wrens\n", r"needs a header row .*\(class\)"),
    ],
)
def test_a_faulty_hierarchy_names_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_birds_and_cars_are_grouped_by_their_names():
    birds = ["001.Black_footed_Albatross", "003.Sooty_Albatross", "013.Bobolink"]
    assert list(hierarchy_of("cub", birds).family) == ["Albatross", "Albatross", "Bobolink"]
    cars = ["Aston Martin Virage Coupe 2012", "Aston Martin Virage Convertible 2012", "Aston Martin V8 Vantage 2012"]
    cars += ["BMW 3 Series Sedan 2012", "BMW 3 Series Wagon 2012"]
    levels = hierarchy_of("cars", cars)
    assert list(levels.model) == ["Aston Martin Virage"] * 2 + [cars[2]] + ["BMW 3 Series"] * 2
    assert list(levels.make) == ["Aston Martin"] * 3 + ["BMW"] * 2
    assert hierarchy_of("cifar100", ["apple"]) is None


def test_a_group_is_one_however_its_accent_is_stored_and_two_spellings_get_a_warning():
    groups = ["R\u00f6tel", "Ro\u0308tel", "apple", "Apple"]
    table = pd.DataFrame({"class": ["a", "b", "c", "R\u00f6"], "family": groups})
    with pytest.warns(UserWarning, match="'Apple' and 'apple'"):
        found = read_hierarchy(table, ["a", "b", "c", "Ro\u0308"])
    assert list(found.family) == ["R\u00f6tel", "R\u00f6tel", "apple", "Apple"]
