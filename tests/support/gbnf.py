"""A GBNF reader for tests, sharing no code with the translator.

It follows llama.cpp's rules and limits, and raises BadGrammar wherever any recent build would
refuse a grammar or change its meaning. Token references and comments are left out.
"""

import re

REPETITION_LIMIT = 2000

CHAR = r'\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[tnr\\"\[\]]|[^\\\0]'
NAME = r"[A-Za-z0-9-]+"
CONTROLS = {"t": "\t", "n": "\n", "r": "\r"}
DONE = ()


class BadGrammar(Exception):
    pass


def code_of(char):
    if len(char) > 2:
        return int(char[2:], 16)
    return ord(CONTROLS.get(char[1], char[1]) if len(char) == 2 else char)


class Gbnf:
    """A rule is a list of alternatives; an item is a rule's name or a tuple of ranges."""

    def __init__(self, text):
        self.rules = {}
        self._text, self._at, self._names = text, 0, set()
        self._skip(newlines=True)
        while self._at < len(text):
            name = self._expect(rf"({NAME})[ \t]*::=")[1]
            self._names.add(name)
            self._skip(newlines=True)
            self.rules[name] = self._alternatives(nested=False)
            self._expect(r"\r|\n|\Z")
            self._skip(newlines=True)
        if missing := {"root", *self._names} - {*self.rules}:
            raise BadGrammar(f"undefined: {missing}")
        self._nullable = {}
        for name in self.rules:
            self._check_left_recursion(name, ())

    def accepts(self, text):
        stacks = self.start()
        for char in text:
            stacks = self.step(stacks, char)
        return DONE in stacks

    def sample(self, random, limit=60):
        """A random text of the grammar, fond of the ends of ranges; None if it grows too long."""
        text, stacks = "", self.start()
        while len(text) <= limit:
            stack = random.choice(stacks)
            if stack == DONE:
                return text
            first, last = random.choice(self._next_item(stack))
            text += chr(random.choice([first, last, random.randint(first, last)]))
            stacks = self.step([stack], text[-1])
        return None

    def start(self):
        return self._expand([(("root", index, 0),) for index in range(len(self.rules["root"]))])

    def step(self, stacks, char):
        """The parses that remain after `char`. Each is a stack of (rule, alternative, item)."""
        code = ord(char)
        return self._expand(
            self._moved_on(stack)
            for stack in stacks
            if stack and any(first <= code <= last for first, last in self._next_item(stack))
        )

    def _next_item(self, stack):
        name, alternative, position = stack[-1]
        items = self.rules[name][alternative]
        return items[position] if position < len(items) else None

    def _moved_on(self, stack):
        name, alternative, position = stack[-1]
        moved = (*stack[:-1], (name, alternative, position + 1))
        return stack[:-1] if self._next_item(moved) is None else moved

    def _expand(self, stacks):
        pending, seen, ready = [*stacks], set(), []
        while pending:
            stack = pending.pop()
            if stack in seen:
                continue
            seen.add(stack)
            item = self._next_item(stack) if stack else DONE
            if item is None:
                pending.append(stack[:-1])
            elif isinstance(item, str):
                rest = self._moved_on(stack)
                pending += [(*rest, (item, index, 0)) for index in range(len(self.rules[item]))]
            else:
                ready.append(stack)
        return ready

    def _check_left_recursion(self, name, path):
        """Returns whether the rule can be empty."""
        if name in path:
            raise BadGrammar(f"left recursion in {name}")
        if name not in self._nullable:
            empty = [
                all(
                    isinstance(item, str) and self._check_left_recursion(item, (*path, name))
                    for item in items
                )
                for items in self.rules[name]
            ]
            self._nullable[name] = any(empty)
        return self._nullable[name]

    def _take(self, pattern):
        found = re.compile(pattern).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found

    def _expect(self, pattern):
        if found := self._take(pattern):
            return found
        raise BadGrammar(f"expected {pattern} at {self._text[self._at :][:30]!r}")

    def _skip(self, newlines):
        self._take(r"[ \t\r\n]*" if newlines else r"[ \t]*")

    def _new_name(self):
        name = f"_{len(self._names)}"
        self._names.add(name)
        return name

    def _alternatives(self, nested):
        alternatives = [self._sequence(nested)]
        while self._take(r"\|"):
            self._skip(newlines=True)
            alternatives.append(self._sequence(nested))
        return alternatives

    def _sequence(self, nested):
        items, last, weight = [], [], 1
        while True:
            if counts := self._counts():
                weight *= counts[1] or counts[0] or 1
                if not last or weight >= REPETITION_LIMIT:
                    raise BadGrammar("nothing to repeat, or too many repetitions")
                last = self._repeated(last, *counts)
            elif symbol := self._symbol():
                items += last
                last, weight = symbol
            else:
                return items + last
            self._skip(newlines=nested)

    def _symbol(self):
        """Its items, and the number of rules that a count after it is multiplied by."""
        if found := self._take(rf'"((?:(?!")(?:{CHAR}))*)"'):
            return [((code_of(char),) * 2,) for char in re.findall(CHAR, found[1])], 1
        if self._take(r"\["):
            return [self._class()], 1
        if self._take(r"\."):
            return [((0, 0x10FFFF),)], 1
        if found := self._take(NAME):
            self._names.add(found[0])
            return [found[0]], 1
        if self._take(r"\("):
            before, name = len(self._names), self._new_name()
            self._skip(newlines=True)
            self.rules[name] = self._alternatives(nested=True)
            self._expect(r"\)")
            return [name], len(self._names) - before
        return None

    def _class(self):
        negated, ranges = self._take(r"\^"), []
        while not self._take(r"\]"):
            span = self._expect(rf"({CHAR})(?:-(?!\])({CHAR}))?")
            ranges.append((code_of(span[1]), code_of(span[2] or span[1])))
        if not ranges:
            raise BadGrammar("an empty class, which llama.cpp skips")
        if not negated:
            return tuple(ranges)
        gaps, start = [], 0
        for first, last in [*sorted(ranges), (0x110000, 0x110000)]:
            gaps += [(start, first - 1)] * (start < first)
            start = max(start, last + 1)
        return tuple(gaps)

    def _counts(self):
        if found := self._take(r"[*+?]"):
            return {"*": (0, None), "+": (1, None), "?": (0, 1)}[found[0]]
        if found := self._take(r"\{([0-9]+)(?:,([0-9]*))?\}"):
            most = found[1] if found[2] is None else found[2]
            return int(found[1]), int(most) if most else None
        return None

    def _repeated(self, items, least, most):
        tail = []
        for _ in range(1 if most is None else most - least):
            name = self._new_name()
            self.rules[name] = [items + ([name] if most is None else tail), []]
            tail = [name]
        return items * least + tail
