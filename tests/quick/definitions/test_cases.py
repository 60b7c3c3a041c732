import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneproof.definitions import cases
from laneproof.definitions.filling import slots_in

TASK = 'prompt = "{{city}} has {{people|json}}"\ncases = "%s"\n'
CLEAN = 'id,city,people\nb,Bern,130\nz,"Zürich, ZH",420\n'
EXPECTED = [
    ("b", {"id": "b", "city": "Bern", "people": "130"}),
    ("z", {"id": "z", "city": "Zürich, ZH", "people": "420"}),
]
SEMICOLONS = "id;city;people\nb;Bern;130\nz;Zürich, ZH;420\n"
TABS = SEMICOLONS.replace(";", "\t")


def table(content, name="c.csv"):
    return TASK % name, {f"tasks/{name}": content}


def values(task):
    return [(case.id, case.values) for case in task.cases]


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "utf-16": CLEAN.encode("utf-16"),
    "csv.writer on Windows": CLEAN.replace("\n", "\r\r\n"),
    "unicode text from Excel": TABS.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "semicolons": SEMICOLONS,
    "tabs": TABS,
    "declared separator": "sep=|\n" + SEMICOLONS.replace(";", "|"),
    "title": "Cities, by size\n" + SEMICOLONS,
    "padded titles": "City,,\nExported,today,\n" + CLEAN,
    "spaces": 'id , city, people\nb, Bern ,130\n z, "Zürich, ZH" , 420\n',
    "all quoted": '"id";"city";"people"\n"b";"Bern";"130"\n"z";"Zürich, ZH";"420"\n',
    "header in capitals": CLEAN.replace("id,city,people", "ID,City,PEOPLE"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "unnamed index column": ',id,city,people\n0,b,Bern,130\n1,z,"Zürich, ZH",420\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(load, form):
    assert values(load(*table(SAVED[form]))) == EXPECTED


def test_the_path_may_have_spaces_accents_and_capitals(load):
    assert values(load(*table(TABS, "mes données/Villes 2.TSV"))) == EXPECTED


def test_without_an_id_column_cases_are_numbered_from_the_first_under_the_header(load):
    task = load(*table("Title\n\ncity,people\nBern,1\n\nChur,2\n"))
    assert [case.id for case in task.cases] == ["1", "2"]


def test_a_column_is_found_under_its_spelling_in_prose(load):
    task = load('prompt = "{{unit_price}}"\ncases = "c.csv"', {"tasks/c.csv": "Unit Price\n007\n"})
    assert values(task) == [("1", {"unit_price": "007"})]


def test_a_cell_may_hold_a_long_document_or_a_bare_quote(load):
    task = load(*table(f'city,people\n{"a" * 200_000},1\n5" of rain ,2\n'))
    assert [case.values["city"] for case in task.cases] == ["a" * 200_000, '5" of rain']


@pytest.mark.parametrize("row", ["Bern,1.350", "Bern;0.350", "Bern;1.3500", "1.350;1.35"])
def test_a_point_that_cannot_mark_thousands_is_accepted(load, row):
    separator = "," if "," in row else ";"
    task = load(*table(f"city{separator}people\n{row}\n"))
    assert list(task.cases[0].values.values()) == row.split(separator)


@given(
    rows=st.lists(st.tuples(*[st.text('xé ",;\t\n', min_size=1)] * 2), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_quotes_comes_back_exactly(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("a", "b"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    read = cases.read_cases(path, list(slots_in("{{a}} {{b}}")))
    assert [(case.values["a"], case.values["b"]) for case in read] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("city,people\nBern,1\nZürich, ZH,2\n", "line 3: 3 cells under a header of 2 columns; put"),
        ("city,people,note\nBern,1\n", "line 2: 2 cells under a header of 3 columns"),
        ("city,people,\nBern,1,x\n", "line 2: 3 cells under a header of 2 columns"),
        ('city,people\n"Old\nBern",1\nChur\n', "line 4: 1 cell under"),
        ("sep=;\ncity;people\nChur\n", "line 3: 1 cell under"),
        ('city,people\n"Bern,1\nChur,2\n', "line 2: a quote is not closed"),
        ('city,people\nChur,2\n1,"Bern', "line 3: a quote is not closed"),
        ('city,people\n"Bern,1\n"Chur",2\n', "line 2: a quote is not closed"),
        ('city,people\n"Old" Bern,1\n', "line 2: a quote is not closed"),
        ("city,people,City\nBern,1,Chur\n", 'line 1: two columns are named "city"'),
        ("T\ncity,peple\nBern,1\n", "line 2: the header has no column for {{people}} (did you m"),
        ("Bern,1\nChur,2\n", "line 1: the header has no column for {{city}}; it reads"),
        ("city,people\nBern,1\n,3\n", "line 3: {{city}} has no value"),
        ("city;people\nBern;1,5\n", "line 2: {{people|json}}: not valid JSON"),
        ("city;people\nBern;1.350\n", "line 2: between semicolons, the point in 1.350 may mark"),
        ("Bern,1\ncity,people\nChur,2\n", "line 1: looks like a case, but stands above the header"),
        ("city,people\nBern,1\ncity,people\n", "line 3: repeats the header"),
        ("id,city,people\na,Bern,1\na,Chur,2\n", 'line 3: the id "a" is already used'),
        ("id,city,people\n,Bern,1\n", 'line 2: "id" should be some text'),
        ("city,people,marker\nBern,1,x\n", 'line 2: laneproof fills "marker" itself'),
        (CLEAN.encode("cp1252"), "line 3: byte 0xfc is not UTF-8; save the file as UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "line 3: byte 0x0a is not UTF-16-LE; save the file as"),
        ("city,people\n".encode("utf-16-le"), "line 1: holds NUL; save the file as UTF-8"),
        (CLEAN.encode("utf-32"), "line 1: holds NUL; save the file as UTF-8"),
        (b"PK\x03\x04\x14\x00", "line 1: holds NUL; save the file as UTF-8 text"),
    ],
)
def test_a_mistake_in_a_table_is_reported_with_its_file_and_line(refusal, content, message):
    assert refusal(*table(content)).startswith(f"tasks/c.csv, {message}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "", "holds no cases"),
        ("c.csv", "city,people\n", "holds no cases"),
        ("c.xlsx", "", "save a table of cases as .csv, .tsv or .jsonl"),
    ],
)
def test_a_file_that_is_no_table_of_cases_is_refused(refusal, name, content, message):
    assert refusal(*table(content, name)).startswith(f"tasks/{name}: {message}")


def test_a_missing_table_suggests_its_neighbour(refusal):
    assert refusal(TASK % "citys.csv", {"tasks/cities.csv": CLEAN}) == (
        'tasks/t.toml: cases: there is no file tasks/citys.csv (did you mean "cities.csv"?)'
    )


def test_json_lines_keep_their_types_and_their_line_separators(load):
    lines = '{"id": 7, "city": "a\u2028b", "people": [1]}\r\n\r\n{"city": "", "people": null}'
    assert values(load(*table(lines.encode("utf-8-sig"), "c.jsonl"))) == [
        ("7", {"id": 7, "city": "a\u2028b", "people": [1]}),
        ("2", {"city": "", "people": None}),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"city": "a", "peple": 1}', '{{people|json}} has no value (did you mean "peple"?)'),
        ('[{"city": "a", "people": 1}]', "each line should be one whole JSON object"),
        ('{"city": "a", "people": 1,}', "not valid JSON"),
        ('{"city": "a", "city": "b", "people": 1}', 'not valid JSON: the key "city" is given twi'),
        ('{"city": "a", "people": 1e999}', "a number must be finite"),
        (r'{"city": "\ud83d", "people": 1}', r'"\ud83d" holds half a surrogate pair'),
        ('{"id": 1, "city": "a", "people": 1}', 'the id "1" is already used'),
        ("{}", "the case is empty"),
    ],
)
def test_a_mistake_in_json_lines_is_reported_with_its_file_and_line(refusal, line, message):
    content = f'{{"city": "a", "people": 1}}\n\n{line}\n'
    assert refusal(*table(content, "c.jsonl")).startswith(f"tasks/c.jsonl, line 3: {message}")


def test_an_inline_case_without_a_value_is_reported_by_its_number(refusal):
    message = refusal('prompt = "{{word}}"\ncases = [{word = "a"}, {wrod = "b"}]')
    assert message == 'tasks/t.toml: cases[2]: {{word}} has no value (did you mean "wrod"?)'


def test_cases_past_the_limit_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(cases, "MAX_CASES", 1)
    assert "line 3: more than the limit of 1 cases" in refusal(*table(CLEAN))
