"""Model-written markup, model-labelled by the HTML standard."""

import pytest

HEAD = '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>Lab</title></head><body>'
TAIL = "</body></html>"

VALID = """
<ul><li>One<li>Two</ul><p>A<p>B<dl><dt>a<dd>b</dl><select><optgroup label=a><option>b</select>
<table><caption>A<colgroup><col><thead><tr><th>a<tbody><tr><td>1<td>2<tfoot><tr><td>3</table>
<br><br/><hr /><img src=a.png alt=""><INPUT Type='text' disabled value="a > b"><wbr>
<p>R&D, a & b, 3 > 2, &copy; &#169; &#x1F600; &nbsp;&mdash;</p>
<p>&lt;5 ms, tok/s>90, <code>&lt;li>a&lt;/li></code></p><a>></a>
<a href="?a=1&b=2&copy=3&region=eu">Q&A, AT&T</a>
<!-- a <b> note -- with dashes --><pre><code>&lt;li&gt;```</code></pre><textarea><b></textarea>
<svg viewBox="0 0 9 9"><defs><linearGradient id="g"><stop offset="0"/></linearGradient></defs></svg>
<svg xmlns:xlink="http://www.w3.org/1999/xlink"><title>A</title><use xlink:href="#a"/></svg>
<svg><filter><feDropShadow dx="1"/></filter></svg>
<svg><a href="#"><text x="1"><tspan>a</tspan></text></a></svg>
<svg><foreignObject><p>a</p></foreignObject><path d="M0 0"><animate dur="1s"/></path></svg>
<math display="block"><mfrac><mi>a</mi><msup><mn>2</mn><mi>n</mi></msup></mfrac></math>
<dialog open><form method="dialog"><button popovertarget="a">x</button></form></dialog>
<details name="a"><summary>A</summary>b</details><search><input list=a></search>
<template id="row"><tr><td><slot name="a"></slot></td></tr></template>
<my-card size-hint="2" tone="x"></my-card>
<picture><source srcset="a.webp 2x" type="image/webp"><img src="a.png" alt="a"></picture>
<div x-data="{a: 1}" @click="a++" :class="b" data-id="1" aria-live="polite" role="status"></div>
<noscript><p>No script</p></noscript><iframe srcdoc="<p>a</p>" allowfullscreen></iframe>
<script>if (a<b) document.write("<p>")</script><style>a > b { content: "</p>" }</style>
<ruby>漢<rt>kan</ruby><a href="#"><div>block</div></a><label>A <input></label><center>old</center>
<p>A list follows.<ul><li>a<ul><li>b</ul></ul>
<video controls muted playsinline><track default></video>
"""

# The position is in or just before what follows the ^.
MALFORMED = """
<ul><li>^Model</</li></ul>
<table><tr><td>^1 </</td></tr></table>
<section><ul><li>a</li>^</ulsection>
^<input min="\0">
<p>^a\0b</p>
<div><b>^a</div></b>
<b><i>^a</b></i>
<div>^a</div></div>
<p>^a</span></p>
<h1>^a</h2>
<p><div>a^</div></p>
^<a href="a"class="b">a</a>
^<a href="a" href="b">a</a>
^<a href="a"">a</a>
^<div class="a"<p>b</p></div>
^<div/>
<p>^a</p class="b">
<br>^</br>
<table><tr><td>a</td>^kelompok</tr></table>
<div>^<td>a</td></div>
<a href="a">^<a href="b">b</a></a>
<p>^&#0;</p>
<p>^1 < 2</p>
<p>a</p>^<body>
<p>a</p>^<!DOCTYPE html>
<svg>^<path d="M0 0"></svg>
"""


def lines(text):
    return text.strip().split("\n")


@pytest.mark.parametrize("markup", lines(VALID))
def test_valid_markup_passes_as_a_fragment_and_in_a_page(validate, markup):
    assert validate("html_well_formed", markup) == []
    assert validate("html_well_formed", HEAD + markup + TAIL, document=True) == []


@pytest.mark.parametrize("marked", lines(MALFORMED))
def test_what_a_browser_would_repair_fails_near_its_place(validate, marked):
    before, after = marked.split("^")
    failure, *_ = validate("html_well_formed", HEAD + before + after + TAIL)
    assert failure.code == "malformed_html"
    assert 0 <= failure.position - len(HEAD + before) < len(after)


@pytest.mark.parametrize(
    ("markup", "code"),
    [
        ("<main586>a</main586>", "unknown_element"),
        ("<main586 kelompoklarge>a</main>", "malformed_html"),
        ("<main kelompoklarge>a</main>", "unknown_attribute"),
        ('<p clas="a">a</p>', "unknown_attribute"),
        ('<p class="a" 586>a</p>', "unknown_attribute"),
        ('<svg><circle r="1" kelompok/></svg>', "unknown_attribute"),
        ("<svg><circl/></svg>", "unknown_element"),
        ("<circle></circle>", "unknown_element"),
        ("<div>a", "malformed_html"),
        ("<!-- a", "malformed_html"),
        ("<script>a()", "malformed_html"),
        ('<a href="a>b</a>', "malformed_html"),
        ("<ul><li>a</li>kelompok<li>b</li></ul>", "stray_text"),
        ("<ul><li>a</li>li>b</ul>", "stray_text"),
        ("<ul>li>a<li>b</ul>", "stray_text"),
        ("<select><option>a</option>586</select>", "stray_text"),
        ("<ul><li>Model/li><li>b</li></ul>", "stray_text"),
        ("<ul><li>Model< /li><li>b</li></ul>", "malformed_html"),
        ("<div><p>a</p>></div>", "stray_text"),
        ("<div><<p>a</p></div>", "malformed_html"),
        ('<div>img src="a.png"></div>', "stray_text"),
    ],
)
def test_damage_is_named(codes, markup, code):
    assert code in codes("html_well_formed", HEAD + markup + TAIL)


@pytest.mark.parametrize(
    "page",
    [
        "<!doctype html><title>A</title><p>Every optional tag is left out.",
        "\n<!-- a note -->\n<!doctype html><html><body><p>a</p></body></html>\n<!-- the end -->\n",
        '<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.0 Transitional//EN" "a.dtd"><p>a</p></html>',
        "<html><body><p>a</p></body></html>",
        "<tr><td>a row by itself</td></tr>",
        "<li>an item by itself</li><li>and another</li>",
        "Some <b>bold</b> text",
    ],
)
def test_a_page_need_not_be_whole_unless_the_task_says_so(validate, page):
    assert validate("html_well_formed", page) == []


@pytest.mark.parametrize(
    ("page", "code"),
    [
        ("Sorry, I cannot.", "not_html"),
        (f"```html\n{HEAD}a{TAIL}\n```", "code_fence"),
        (f"Here is the page:\n{HEAD}a{TAIL}", "malformed_html"),
        (f"{HEAD}a{TAIL}\nI hope this helps!", "malformed_html"),
        (f"{HEAD}a{TAIL}</html>", "malformed_html"),
        (f"{HEAD}a</body></body></html>", "malformed_html"),
        (HEAD.replace("</title>", "</title>kelompok") + TAIL, "malformed_html"),
        (f"{HEAD}<p>All syst", "unclosed_page"),
        (f"{HEAD}<p>All systems go.</p>", "unclosed_page"),
    ],
)
def test_a_page_that_is_wrapped_or_cut_off_fails(codes, page, code):
    assert code in codes("html_well_formed", page)


def test_a_document_runs_from_doctype_to_the_end_tag(codes):
    assert codes("html_well_formed", "<p>a</p>", document=True) == [
        "missing_doctype",
        "unclosed_page",
    ]


def test_nesting_past_the_limit_is_refused(codes):
    assert codes("html_well_formed", "<div>" * 150 + "</div>" * 150) == []
    assert codes("html_well_formed", "<ruby>a<rt>b</ruby><svg><g/></svg><p>c" * 300) == []
    assert codes("html_well_formed", "<div>" * 50_000) == ["too_deep"]
