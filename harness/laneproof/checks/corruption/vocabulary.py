"""Words that healthy text repeats. Nothing here depends on a model's vocabulary."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


VALUES = _words(
    "true false null none nil nan na inf undefined auto transparent inherit initial solid ff"
)
"""They stand where numbers do: in arrays, tables and style sheets."""

EXCLAIMED = _words("""
    ah baa bang beep bla blah boom buffalo bye cha chop choo clap da ding dong doo drip go ha hee
    hey hip ho ja jingle knock la long many meow moo much na nein never no nom non oh oui pew please
    quack rah really run sha si so tap tick tock très tsk um very wait whoa woof wow yada yadda yeah
    yes yum
""")
"""Said three times or more, for effect."""

DOUBLED = EXCLAIMED | _words("""
    had that her do far now there well hush night nous vous die das sie
    beri bon can cous hots mur pom tar tom
""")
"""Said twice by grammar or custom, with a space between or without."""

_NUMBER = re.compile(r"[-+#]?\.?\d[\w.%+-]*")


def is_value(word: str) -> bool:
    return word.lower() in VALUES or bool(_NUMBER.fullmatch(word))
