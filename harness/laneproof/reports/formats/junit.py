"""For a CI server: the verdict, and each finding that it rests on, as a test case."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from laneproof.reports.document import Criterion, Report
from laneproof.reports.formats import markdown
from laneproof.reports.formats.text import one_line, spelled

# What is unknown is an error. A server would show a skipped case as no obstacle.
_ELEMENTS = {"good": None, "bad": "failure", "unsure": "error", "plain": "error"}


def render(report: Report) -> str:
    name = f"verdict ({report.caveat})" if report.caveat else "verdict"
    verdict = Criterion(name, report.verdict, "\n".join([*report.reasons, *report.limits]))
    criteria = [verdict, *report.criteria]
    outcomes = [_ELEMENTS[criterion.outcome.tone] for criterion in criteria]
    counts = {
        "tests": str(len(criteria)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
    }
    suite_name = one_line(f"{report.kind} {report.subject}")
    root = Element("testsuites", {"name": "laneproof", **counts})
    suite = SubElement(root, "testsuite", {"name": suite_name, **counts, "skipped": "0"})
    for criterion, outcome in zip(criteria, outcomes, strict=True):
        case = SubElement(suite, "testcase", classname=suite_name, name=one_line(criterion.name))
        word, said = one_line(criterion.outcome.word), spelled(criterion.message)
        if outcome:
            first_line = said.partition("\n")[0]
            SubElement(case, outcome, type=word, message=f"{word}: {first_line}").text = said
        else:
            SubElement(case, "system-out").text = f"{word}: {said}"
    SubElement(suite, "system-out").text = markdown.render(report)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
