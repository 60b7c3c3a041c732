"""What a page holds, and what its CSS and scripts say."""

import pytest

from laneproof.errors import DefinitionError

PAGE = "<main><h1> Lab\n status </h1><ul><li>One<li>Two &amp; three<li></ul><!-- <nav> --></main>"


@pytest.mark.parametrize(
    ("use", "arguments"),
    [
        ("html_has", {"selectors": ["main > h1", "ul li:nth-child(3)"]}),
        ("html_lacks", {"selectors": ["nav", "li li"]}),
        ("html_count", {"selector": "li"}),
        ("html_count", {"selector": "li", "exactly": 3}),
        ("html_count", {"selector": "li", "min": 3, "max": 3}),
        ("html_count", {"selector": "nav", "exactly": 0}),
        ("html_text", {"selector": "h1", "equals": "Lab status"}),
        ("html_text", {"selector": "h1", "contains": "status", "pattern": "^Lab"}),
        ("html_text", {"selector": "li", "equals": ["One", "Two & three", ""]}),
        ("html_static", {}),
    ],
)
def test_a_page_that_meets_a_demand_passes(validate, use, arguments):
    assert validate(use, PAGE, **arguments) == []


@pytest.mark.parametrize(
    ("use", "arguments", "code", "place"),
    [
        ("html_has", {"selectors": ["h1", "nav"]}, "missing_element", "<main>"),
        ("html_lacks", {"selectors": ["li + li"]}, "forbidden_element", "<li>Two"),
        ("html_count", {"selector": "nav"}, "wrong_count", "<main>"),
        ("html_count", {"selector": "li", "exactly": 2}, "wrong_count", "<li></ul>"),
        ("html_count", {"selector": "li", "min": 4}, "wrong_count", "<li></ul>"),
        ("html_count", {"selector": "li", "max": 2}, "wrong_count", "<li></ul>"),
        ("html_text", {"selector": "nav"}, "missing_element", "<main>"),
        ("html_text", {"selector": "li"}, "wrong_text", "<li></ul>"),
        ("html_text", {"selector": "li", "equals": "One"}, "wrong_text", "<li>Two"),
        ("html_text", {"selector": "li", "equals": ["One"]}, "wrong_count", "<li></ul>"),
        ("html_text", {"selector": "h1", "contains": "lab"}, "wrong_text", "<h1>"),
        ("html_text", {"selector": "h1", "pattern": "[0-9]"}, "wrong_text", "<h1>"),
    ],
)
def test_an_unmet_demand_is_named_at_its_element(first, use, arguments, code, place):
    found, rest = first(use, PAGE, **arguments)
    assert (found, rest[: len(place)]) == (code, place)


def test_selectors_see_the_tree_that_a_browser_builds(validate):
    page = "<title>A</title><main><p>a<section>b</section><table><tr><td>1</table></main>"
    assert validate("html_has", page, selectors=["body > main > section", "tbody > tr"]) == []


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ('<label for="a">A</label><input id="a"><input type="submit">', []),
        ('<label>A <textarea></textarea></label><input aria-label="B">', []),
        ('<label for="b">A</label><input id="a">', ["missing_label"]),
        ('<label for="a"> </label><input id="a">', ["missing_label"]),
        ("<label><select><option>One</select></label>", ["missing_label"]),
        ('<p id="a">A</p><input aria-labelledby="a">', []),
        ('<p id="a">A</p><input aria-labelledby="b">', ["missing_label"]),
        ('<input placeholder="A">', ["missing_label"]),
        ("<p>A</p>", ["missing_element"]),
    ],
)
def test_every_field_needs_a_label(codes, page, expected):
    assert codes("html_labels", page) == expected


@pytest.mark.parametrize(
    ("page", "code"),
    [
        ('<script src="a.js"></script>', "forbidden_script"),
        ('<p onclick="a()">a</p>', "forbidden_script"),
        ('<a href="JavaScript:a()">a</a>', "forbidden_script"),
        ("<style></style>", "forbidden_css"),
        ('<p style="top: 0">a</p>', "forbidden_css"),
        ('<link rel="stylesheet" href="a.css">', "forbidden_css"),
    ],
)
def test_a_static_page_has_no_script_or_css_in_any_form(first, codes, page, code):
    assert first("html_static", f"<hr>{page}") == (code, page)
    assert bool(codes("html_static", page, allow_css=True)) == (code == "forbidden_script")


def test_a_comment_or_the_pages_text_is_no_sign_of_css(codes):
    wanted = {"patterns": {"a media query": "@media"}}
    page = '<style>a::after { content: "/*" } @media print {}</style>'
    assert codes("html_style_has", page, **wanted) == []
    assert codes("html_style_has", "<style>/* @media */</style>@media", **wanted) == ["missing_css"]


@pytest.mark.parametrize(
    ("script", "passes"),
    [
        ('fetch("//a"); save(hours * 2.50)', True),
        ("save(2.5)", True),
        ("save(12.5)", False),
        ("save(2.55)", False),
        ("save(1) // 2.50", False),
        ("/* save */ f(2.5)", False),
        ("", False),
    ],
)
def test_a_script_must_hold_its_patterns_and_numbers_outside_comments(codes, script, passes):
    page = f"<p>save 2.50</p><script>{script}</script>"
    found = codes("html_script_has", page, patterns={"saving": "save"}, numbers=[2.5])
    assert found == ([] if passes else ["missing_script"])


def test_an_id_that_a_script_looks_up_is_on_the_page_or_made_by_it(first, validate):
    page = '<p id="a"></p><script>{}; document.querySelector("#a"); d.getElementById("b")</script>'
    assert validate("html_script_ids", page.format('e.id = "b"')) == []
    assert validate("html_script_ids", page.format("e.innerHTML = `<i id=b></i>`")) == []
    assert first("html_script_ids", page.format("")) == (
        "unknown_id",
        'getElementById("b")</script>',
    )


@pytest.mark.parametrize(
    ("use", "arguments", "message"),
    [
        ("html_has", {"selectors": ["a >"]}, "not a valid CSS selector"),
        ("html_has", {"selectors": []}, "selectors"),
        ("html_count", {"selector": "a", "exactly": -1}, "exactly"),
        ("html_count", {"selector": "a", "exact": 1}, 'did you mean "exactly"'),
        ("html_text", {"selector": "a", "pattern": "("}, "not a valid regular expression"),
    ],
)
def test_a_bad_argument_is_refused_before_any_output(built_in, use, arguments, message):
    with pytest.raises(DefinitionError, match=message):
        built_in[use].bind(arguments, "task.toml")
