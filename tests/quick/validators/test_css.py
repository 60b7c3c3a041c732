"""Model-written CSS, model-labelled by the specifications."""

import pytest

DECLARATIONS = r"""
color: #FFF; background: #0008; border-color: #11223344 currentColor RebeccaPurple transparent
color: rgb(0 0 0 / 50%); color: hsl(210deg, 40%, 98%); color: oklch(70% 0.1 200 / .5)
color: color-mix(in oklab, var(--a) 30%, white); color: light-dark(#111, #eee)
color: rgb(from var(--ink) r g b / calc(alpha * .5)); color: color(display-p3 1 0 0)
color: rgba(var(--rgb), 0.4); color: CanvasText; accent-color: AccentColor
margin: 0 auto!important; margin: -0.5rem +2px 1e2px 0 ! important; inset-inline: 0
width: calc(100% - (2 * var(--gap, 8px))); width: clamp(1rem, 2.5vw + 1rem, 3rem)
width: min(100% - 2rem, 60ch); height: 100dvh; width: 50cqi; width: calc(1px*2 + 3px/4)
width: fit-content; width: -webkit-fill-available; height: calc-size(auto, size)
padding: env(safe-area-inset-top, 0px) max(1rem, 2vw); width: calc(infinity * 1px)
font: italic 600 1.2rem/1.5 "Segoe UI", Tahoma, sans-serif; font: inherit; font: menu
font: 14px Arial; font: bold 12px/30px Georgia, serif; font: var(--font); font: small Arial
font: 16px/1.4 system-ui,-apple-system,BlinkMacSystemFont,Segoe UI,Helvetica Neue,Arial
font-family: Times New Roman, Noto Color Emoji, ui-monospace; font-weight: 650
font-feature-settings: "tnum" 1, "liga" off; font-variant-numeric: tabular-nums slashed-zero
font-variation-settings: 'wght' 400; text-rendering: optimizeLegibility; font-smooth: always
-webkit-font-smoothing: antialiased; -moz-osx-font-smoothing: grayscale; display: -webkit-box
background: url(a.png) no-repeat center/cover, linear-gradient(to bottom right, red 0 50%, #00f)
background: url("data:image/svg+xml;utf8,<svg xmlns='http://www.w3.org/2000/svg'/>")
background: radial-gradient(circle at 20% 30%, #fff, transparent 70%); background-clip: text
background: conic-gradient(from 90deg in hsl longer hue, red, blue); background: none
background: -webkit-gradient(linear, left top, left bottom, from(#fff), to(#000))
background-image: image-set("a.avif" type("image/avif") 1x, "a.png" 2x)
display: grid; grid-template-columns: repeat(auto-fit, minmax(min(200px, 100%), 1fr))
grid-template-columns: [full-start] 1fr [main] 2fr [full-end]; grid-template-rows: subgrid
grid-template-areas: "head head" "side main"; grid-area: sidebar; grid-column: 1 / -1
grid-template: "a b" 40px / 1fr 1fr; grid-row: span 2; grid: auto-flow dense / 1fr
display: inline flex; flex: 1 1 0; flex: 0 0 auto; flex-flow: row wrap; gap: 0 1rem
place-items: center; justify-content: safe center; align-items: last baseline; order: -1
transition: background-color .2s ease-in-out, transform 150ms cubic-bezier(.4, 0, .2, 1)
transition: all 0.3s; transition: display .3s allow-discrete; transition: --angle 1s
transition: -webkit-transform 1s; will-change: transform, scroll-position; transition: none
animation: fadeIn 1s steps(4, jump-end) infinite alternate both, spin 2s linear
animation-timeline: view(); animation-range: entry 0% cover 40%; view-transition-name: hero
transform: translate(-50%, -50%) rotate(0) scaleX(1.02); rotate: 45deg; scale: 1.1
box-shadow: inset 0 0 0 1px #0001, 0 4px 6px -1px rgb(0 0 0 / .1); text-shadow: 1px 1px red
border: 1px solid; border: 0; border-radius: 50% 20% / 10% 40%; outline: 2px auto Highlight
filter: drop-shadow(0 0 2px #000) blur(4px); backdrop-filter: saturate(180%)
clip: rect(0, 0, 0, 0); clip-path: polygon(0 0, 100% 0, 50% 100%); clip-path: inset(50% round 4px)
content: "\201C"; content: counter(step) ". " attr(data-label); content: ""; quotes: "«" "»"
counter-reset: step; list-style: none; list-style: square inside; list-style-type: "- "
list-style: upper-roman; list-style-type: decimal-leading-zero; color-scheme: only light
aspect-ratio: 16 / 9; line-height: 1.6; z-index: 10; opacity: .5; zoom: 1; tab-size: 4
text-wrap: balance; word-wrap: break-word; word-break: break-word; white-space: pre-wrap
text-decoration: underline wavy red 2px; text-underline-offset: .2em; hyphens: auto
overflow: hidden auto; overflow: overlay; scrollbar-width: thin; scrollbar-color: #888 #eee
scroll-snap-type: x mandatory; overscroll-behavior: contain; scrollbar-gutter: stable both-edges
cursor: not-allowed; cursor: url(a.cur) 4 4, pointer; user-select: none; touch-action: pan-y
container: sidebar / inline-size; content-visibility: auto; contain: layout paint
anchor-name: --tip; top: anchor(--tip bottom); position-area: top span-left; field-sizing: content
fill: url(#shade); stroke: #333; stroke-width: 2; stroke-dasharray: 4 2; stroke-dashoffset: 283
r: 4; cx: 10; stop-color: red; text-anchor: middle; dominant-baseline: central; paint-order: stroke
image-rendering: pixelated; appearance: textfield; all: unset; page-break-inside: avoid
grid-gap: 10px; columns: 2 200px; vertical-align: -0.125em; print-color-adjust: exact
--empty: ; --json: {a: 1}; --Any-Thing: 1 + two #x; --shadow: 0 0 2px red; color: var(--a,)
COLOR: RED;; /* a note; with } marks */ Margin : 0PX
mask: linear-gradient(#fff 0 0) content-box, linear-gradient(#fff 0 0); mask-composite: exclude
border-image: linear-gradient(red, blue) 1; object-position: 50% 50%; line-clamp: 2
margin: var(--a) var(--b) var(--c) var(--d); display: var(--mode); speak: none
"""

SHEETS = r"""
*, *::before, *::after { box-sizing: border-box } :root, :host { --a: 1 } a {}
a:not(.b, #c):is(:hover, :focus-visible) > b + i ~ u, li:nth-child(2n + 1 of .x) { top: 0 }
.card:has(> img) :where(h1, h2)::first-line, tr:nth-of-type(even) td:last-child { top: 0 }
input[type=text], a[href$=".pdf" i], [data-theme='dark'], [hidden], [a~=b] { top: 0 }
input::-webkit-slider-thumb, ::-moz-selection, ::placeholder, dialog::backdrop { top: 0 }
::-webkit-scrollbar-thumb:hover, ::-webkit-scrollbar-button:horizontal:decrement { top: 0 }
::-webkit-scrollbar-thumb:window-inactive { top: 0 }
input:user-invalid, :popover-open, p:lang(fr), ::view-transition-old(root), a:after { top: 0 }
.sm\:flex, .w-1\/2, .-mt-2, ._a, my-widget::part(label), svg text, linearGradient { top: 0 }
.a { color: red; &:hover { top: 0 } .b & { top: 0 } > p { top: 0 } a:hover { top: 0 } left: 0 }
.a { @media (width > 40em) { gap: 0; p { top: 0 } } @starting-style { opacity: 0 } }
@media only screen and (max-width:600px), print { a { top: 0 } }
@media (400px <= width <= 700px) and (prefers-color-scheme: dark) { a { top: 0 } }
@media (min-aspect-ratio: 16/9), (hover: none), (-webkit-min-device-pixel-ratio: 2) { a { top: 0 } }
@media (prefers-reduced-motion), not all and (min-resolution: .001dpcm) { a { top: 0 } }
@supports (display: grid) and (not (gap: 0)) { a { top: 0 } } @supports selector(:has(a)) {}
@container side (min-width: 30em) { a { top: 0 } } @container style(--dark: 1) { a { top: 0 } }
@layer reset, base; @layer base { a { top: 0 } } @layer { a { top: 0 } }
@scope (.card) to (.body) { :scope { top: 0 } img { top: 0 } }
@keyframes pulse { from, 50.5% { opacity: 0 } TO { opacity: 1 } } @-webkit-keyframes a { to {} }
@font-face { font-family: A; src: url(a.woff2) format("woff2"), local(A); font-display: swap }
@font-face { font-weight: 100 900; font-style: oblique 0deg 10deg; unicode-range: U+0-FF, U+4?? }
@property --angle { syntax: "<angle>"; inherits: false; initial-value: 0deg }
@charset "utf-8"; @import url('https://example.org/css2?family=Inter:wght@400;700&display=swap');
@page :first { size: A4 landscape; margin: 2cm; @top-center { content: counter(page) } }
@view-transition { navigation: auto } @counter-style a { system: cyclic; symbols: "*"; suffix: " " }
"""

# What is wrong begins at the ^.
BAD_DECLARATIONS = r"""
margin: 0; ^:  background-color: #f5f7fa
margin: 0; ^14px; padding: 0
margin: 0; ^kelompok luas; padding: 0
margin: 0 auto ^kelompok
margin: ^河流12px
color: ^रंग
^colour: red
^background-colorlarge: red
color: red ^padding: 0
^color red
^color:
color: ^#12345
color: ^#ggg
color: ^f5f7fa
color: ^# fff
color:^: red
color: ^rgbb(0, 0, 0)
color: rgb(0, 0, ^zero)
color: red ^!importnt
width: ^10pxpx
width: ^10ously
width: 10 ^px
width: 100% ^- 10px
width: ^586
padding: 10px ^20
font-size: ^14
padding: 1px 2px 3px 4px ^5px
width: ^10px10px
width: ^1.5.5rem
color: #fff ^#fff
display: flex ^flex
display: ^red
display: ^12px
color: ^center
color: ^12px
margin: 0 ^large
text-align: center ^top
border: 1px solid ^solid red
width: ^"10px"
color: var(^ink)
color: var(--ink ^kelompok)
color: ^var()
color: ^var var(--ink)
^-left: 0
color: ^rgba(0, 0, 0, 0, 0.1)
color: ^rgb(0,, 0)
color: ^rgb(0, 0)
font-family: Arial,^, serif
font-family: Arial^,
font-family: Arial, ^14px
font: 14px ^586 Arial
transition: color .2s ^kelompok
color: red^)
"""

BAD_SHEETS = r"""
^main586 kelompoklarge { margin: 0 }
main ^kelompok { margin: 0 }
a { top: 0 } ^14px b { top: 0 }
a { top: 0 } ^top: 0;
a { top: 0 }^} b { top: 0 }
a { top: 0 }^; b { top: 0 }
a { top: 0^
a { top: 0 } /* never closed^
a, ^{ top: 0 }
a ^> { top: 0 }
a > ^> b { top: 0 }
a:^hoverr { top: 0 }
a^: hover { top: 0 }
^..card { top: 0 }
^#1a { top: 0 }
a^[] { top: 0 }
a^[type=text 586] { top: 0 }
li:^nth-child(2n kelompok) { top: 0 }
li:^nth-child(+) { top: 0 }
li:^nth-child(2n +) { top: 0 }
a:not(^kelompok) { top: 0 }
^// a note
^@mediaa print { a { top: 0 } }
@media ^kelompok (max-width: 1px) { a { top: 0 } }
@media (max-width: ^600pxx) { a { top: 0 } }
@media (^max-widthh: 600px) { a { top: 0 } }
@media (max-width: 600px ^kelompok) { a { top: 0 } }
@media print { ^top: 0 }
@keyframes a { ^half { top: 0 } }
^@keyframes a b { to { top: 0 } }
"""


def lines(text):
    return text.strip().split("\n")


@pytest.mark.parametrize("declarations", lines(DECLARATIONS))
def test_valid_declarations_pass(validate, declarations):
    assert validate("css_syntax", f"a {{ {declarations} }}") == []


@pytest.mark.parametrize("sheet", lines(SHEETS))
def test_valid_rules_pass(validate, sheet):
    assert validate("css_syntax", sheet) == []


@pytest.mark.parametrize(
    "marked", [*(f"a {{ {line} }}" for line in lines(BAD_DECLARATIONS)), *lines(BAD_SHEETS)]
)
def test_what_a_browser_would_drop_fails_where_it_stands(first, marked):
    before, after = marked.split("^")
    assert first("css_syntax", before + after) == ("invalid_css", after)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_position_in_a_style_element_is_the_pages(first, line_end):
    page = "<p>é</p>\n<style>\na {\n  top: 0;\n  14px;}</style>".replace("\n", line_end)
    assert first("html_css", page) == ("invalid_css", "14px;}</style>")


def test_a_style_attribute_holds_declarations(first, validate):
    assert validate("html_css", '<p style="font-family: &quot;A B&quot;; top: 0;">a</p>') == []
    assert first("html_css", '<p>a</p><p style="14px">b') == ("invalid_css", '<p style="14px">b')


def test_a_style_element_in_another_language_is_left_alone(validate):
    assert validate("html_css", '<style type="text/tailwindcss">a { @apply p-2; }</style>') == []


def test_nesting_past_the_limit_is_refused(codes):
    assert codes("css_syntax", "a{" * 40 + "}" * 40) == []
    assert codes("css_syntax", "a{" * 5000 + "}" * 5000) == ["too_deep"]
