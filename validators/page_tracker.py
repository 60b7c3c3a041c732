"""A validator that uses a to-do list in a browser."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from laneproof import Failure, Output, validator
from laneproof.web import Rejection, find, nearest, pressable, require, visible_texts

if TYPE_CHECKING:
    from playwright.sync_api import Locator, Page

_TASKS = "Oil the hinges", "Post the parcel", "Sweep the porch", "Wind the clock"
# Those that change are in the middle, where no slip to the first or the last will do.
_FIRST, _FINISHED, _DELETED, _LAST = _TASKS
_FINISH = re.compile("done|complete|finish|toggle|[✓✔✅]", re.IGNORECASE)
_DELETE = re.compile(r"delete|remove|[×✕✖✗❌]|🗑|^\s*(?:x|del)\s*$", re.IGNORECASE)
_FILTERS = {"All": "all", "Active": "active|pending|open", "Done": "done|completed?|finished"}


@validator
def page_tracks_tasks(output: Output) -> Iterator[Failure]:
    """The page adds, finishes, filters and deletes tasks, and each change survives a reload."""
    page = output.page

    def add(task: str, *then: str) -> None:
        output.step(f'adding "{task}"')
        fields = page.get_by_role("textbox")
        field = find("text field", page.locator("form").locator(fields), fields)
        field.fill(task)
        field.press("Enter")
        _lists(page, *then)

    def show(name: str, *tasks: str) -> None:
        output.step(f"choosing the filter {name}")
        _choose(page, name)
        _lists(page, *tasks)

    add(_FIRST, _FIRST)
    with _saving(page):
        add(_FINISHED, _FIRST, _FINISHED)
    output.step("reloading after adding tasks")
    page.evaluate("sessionStorage.clear()")  # which would not outlast the tab
    page.reload()
    _lists(page, _FIRST, _FINISHED)
    add(_DELETED, _FIRST, _FINISHED, _DELETED)
    add(_LAST, *_TASKS)

    output.step(f'marking "{_FINISHED}" as done')
    with _saving(page):
        _finish(page, _FINISHED)
    show("Done", _FINISHED)
    output.step("reloading after finishing a task, and choosing the filter Active")
    page.reload()
    _choose(page, "Active")
    _lists(page, _FIRST, _DELETED, _LAST)

    # Under a filter, a task's place on the page is not its place among all tasks.
    output.step(f'deleting "{_DELETED}"')
    with _saving(page):
        _delete(page, _DELETED)
    _lists(page, _FIRST, _LAST)
    show("All", _FIRST, _FINISHED, _LAST)
    output.step("reloading after deleting a task")
    page.reload()
    _lists(page, _FIRST, _FINISHED, _LAST)
    ticks = page.get_by_role("checkbox")
    for task in (_FIRST, _FINISHED):
        box = _in_row(page, task, ticks)
        if box.count() and box.first.is_checked() != (task == _FINISHED):
            yield Failure("wrong_result", f'the checkbox of "{task}" shows the wrong state')


@contextmanager
def _saving(page: "Page") -> Iterator[None]:
    """Gives the page time to save a change, as after a fade. The reload shows whether it did."""

    def stored() -> object:
        return page.evaluate("({ ...localStorage })")

    before = stored()
    yield
    with suppress(Rejection):
        require(page, lambda: "nothing is saved yet" if stored() == before else None)


def _lists(page: "Page", *wanted: str) -> None:
    def complaint() -> str | None:
        # A row begins with its task. A notice about one, or the name of its button, does not.
        texts = [re.sub(r"^[\W\d]+", "", text) for text in visible_texts(page)]
        listed = [task for task in _TASKS for text in texts if text.startswith(task)]
        return None if listed == [*wanted] else f"expected the tasks {[*wanted]}, but saw {listed}"

    require(page, complaint)


def _title(page: "Page", task: str) -> "Locator":
    return page.get_by_text(re.compile(rf"^[\W\d]*{task}")).filter(visible=True)


def _in_row(page: "Page", task: str, control: "Locator") -> "Locator":
    others = re.compile("|".join(other for other in _TASKS if other != task))
    around = _title(page, task).locator("xpath=ancestor-or-self::*").filter(has_not_text=others)
    return around.locator(control)


def _finish(page: "Page", task: str) -> None:
    box = _in_row(page, task, page.get_by_role("checkbox"))
    if box.count():
        box.first.press("Space")  # a styled box often lies under its picture
    else:
        ways = (page.get_by_role("button", name=_FINISH), page.locator("label:visible"))
        find("checkbox for it", *(_in_row(page, task, way) for way in ways)).click()


def _delete(page: "Page", task: str) -> None:
    button = _in_row(page, task, page.get_by_role("button", name=_DELETE))
    if not button.count():
        _title(page, task).first.hover()
    find("button labelled Delete for it", button).click()


def _choose(page: "Page", name: str) -> None:
    own, active = (
        re.compile(rf"^\W*(?:show )?(?:{_FILTERS[each]})(?: tasks| only)?[\W\d]*$", re.IGNORECASE)
        for each in (name, "Active")
    )
    # A task's own button may read "Done" too, but is not beside "Active".
    button = nearest(pressable(page, active), pressable(page, own))
    option = page.locator("select:visible option").filter(has_text=own)
    chosen = find(f"filter labelled {name}", option, button, page.get_by_role("radio", name=own))
    if option.count():
        chosen.locator("xpath=ancestor::select").select_option(label=chosen.inner_text())
    else:
        chosen.click()
