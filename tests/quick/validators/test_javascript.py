"""Model-written scripts. Node's own parser agrees with every label."""

import pytest

VALID = r"""
const { a = 1, b: [c, , ...d] = [], ...rest } = obj ?? {}; a?.b?.[0]?.(c); x ||= 1; y ??= 2 ** 3
class A extends B { static #n = 0; #p; static { A.#n++ } get v() { return #p in this } }
const big = 1_000n + 0xFFn, f = .5e-3 + 0b11 + 0o7 + 5..toFixed(1) + 1.e3
const s = `a ${b ? `c ${d}` : ''} \` $ {e}`, t = String.raw`\d+`
const r = /(?<y>\d{4})[/\]]\p{L}/dgu.test(a) / 2 / b, q = s.replace(/[&<>"']/g, c => m[c])
async function f() { for await (const x of y) try { await x } catch { } finally { } }
items.toSorted((a, b) => a - b).findLast(x => x).at(-1); import("./a.js").then(m => m.default)
outer: for (let i = 0, j = 9; i < j; i++, j--) for (const k in o) { if (k) continue outer; break }
switch (a) { case 1: case 2: { let x; break } default: { let x } }
block: { if (a) break block; b() } do { continue } while (0)
const o = { class: 1, new: 2, if() {}, get a() {}, async *[k]() {}, 'b': 1, 2: 3, async, of }
o.delete(); p.catch(e).finally(f); o.default = o.in; let get, set, of, from, as, async
var a; var a; function g() {} function g() {} function h(p) { var p; { let p } }
let a = 1; { let a = 2 } function f() { const a = 3 } for (let a of b) { let a } (a => a)()
const n = 1; function f(n) { n = 2 } { let n; n++ } try {} catch (n) { n = 3 } o.n = 4
if (a) b(); else if (c) d(); else { e() } (function () {})(); !function () {}(); void 0
let a = 1⏎let b = a⏎++b⏎const c = d⏎  .map(x => x)⏎  .join('')⏎if (a) b()⏎else c()
const x = a⏎  ? b⏎  : c⏎function f() { return⏎}⏎// a note⏎/* another⏎*/ f()
const é = 'it\'s', ü = "a\⏎b", $ = document.querySelector.bind(document); [a, b] = [b, a]
function* g() { const x = yield* h(); yield; new.target } new A; typeof a === "undefined"
for (const [k, v] of Object.entries(o)) total += v; for (;;) break; while (a) ;
a = b ? c => d : e => ({ f }); a = b?.5:1; a = (b ?? c) || d; a = b < c > d; a = (-b) ** 2
el.innerHTML = '<li class="a">' + b + '<\/li>'; if (a<b && c>d) e()
"""

INVALID = r"""
const width = 48ously;
draw(width, 20 Harbour);
const a = 1 kelompok;
let total total = 0;
const const a = 1;
function function f() {}
return return 1;
function f() { if (a) { b() }
function f() { b() } }
f(a, b;
f(a,, b);
const s = "open;
const s = 'a⏎b';
const s = `open ${a};
/* open
const a = ;
const a;
a = = 1;
a..b();
a.b.();
1 = a;
f() + 1 = 2;
const o = { a: 1 b: 2 };
const o = { a: 1,, b: 2 };
const o = { a = 1 };
if a > 1 { b() }
else { b() }
if (a) b(); c(); else d();
try { a() }
for (let i = 0; i < 3) {}
for (let i = 0, i < 3; i++) {}
const a: number = 1;
const el = <div>a</div>;
@logged class A {}
let class = 1;
const a = 1; const a = 2;
let a; function a() {}
function f() { let a; let b, a; }
function f(a) { const a = 1 }
const { a, b } = o; const [b] = p;
function f() { break; }
items.forEach(x => { if (x) continue; });
function f() { await g(); }
async function f() { items.map(x => { await g(x) }) }
const r = /a/gx;
const r = /a/kelompok;
a ?? b || c;
const n = 1__0;
const 河 流 = 1;
a = 1 、 2;
const s = “a”;
a → b;
const r = /(a/;
const r = /[z-a]/;
for (;;) { break nowhere }
class A { f() { return this.#n } }
class A { constructor() {} constructor() {} }
a?.b = 1;
let a; { var a }
const x = -a ** 2;
} function f() {
}); (function () {
"""


def scripts(text):
    return [line.replace("⏎", "\n") for line in text.strip().split("\n")]


@pytest.mark.parametrize("script", scripts(VALID))
def test_valid_scripts_pass(validate, script):
    assert validate("javascript_syntax", script) == []


@pytest.mark.parametrize("script", scripts(INVALID))
def test_what_no_browser_parses_fails(codes, script):
    assert codes("javascript_syntax", script) == ["invalid_javascript"]


@pytest.mark.parametrize(
    "script",
    ["while (true);", "await 0; for (;;);", "export {}; for (;;);", "for (;;); return", "#!x\nf()"],
)
def test_a_script_is_never_run(validate, script):
    assert validate("javascript_syntax", script) == []


def test_a_position_counts_the_characters_of_the_page(first):
    page = "<p>é</p><script>const s = 'é';\nconst a;</script>"
    assert first("html_javascript", page) == ("invalid_javascript", ";</script>")


@pytest.mark.parametrize(
    "page",
    [
        "<a onclick=\"if (a &amp;&amp; b) return false; go(this, 'x')\">a</a>",
        '<script type="module">import a from "./a.js"; export const b = await a()</script>',
        '<script type="text/template"><li>{{ not a script }}</li></script>',
        '<script type="importmap">{"imports": {}}</script><script src="a.js"></script>',
        "<svg><script>if (a &lt; b) c()</script></svg>",
        "<svg><script><![CDATA[ if (a < b && c) d() ]]></script></svg>",
        "<script>const s = '<b>&amp;</b>'; if (a<b) c()</script>",
    ],
)
def test_each_kind_of_script_in_a_page_is_read_as_a_browser_reads_it(validate, page):
    assert validate("html_javascript", page) == []


@pytest.mark.parametrize(
    ("page", "code"),
    [
        ('<a onclick="go(">a</a>', "invalid_javascript"),
        ('<script type="module">const = 1</script>', "invalid_javascript"),
        ("<template><script>const = 1</script></template>", "invalid_javascript"),
        ('<script type="application/ld+json">{"a": 1,}</script>', "invalid_json"),
    ],
)
def test_each_kind_of_script_in_a_page_is_checked(codes, page, code):
    assert codes("html_javascript", page) == [code]
