"""The work that every agent does: read some pages, perhaps pay, then answer.

The task and each page start with a mark that says what is left to do, so the model needs no memory and no JSON parser.
"""

import re

MODEL = "claude-sonnet-5-6"
INSTRUCTIONS = "Read every page in order, then say how many there were."
HOLD = "[[hold]]"
"""A request with this in it gets no reply for as long as the model's folder has a file named `hold`."""

_MARK = re.compile(rb"\[\[page (\d+) of (\d+), (\d+) bytes(, then pay)?\]\]")
_PROSE = "The parcel left the warehouse on Monday, and the carrier has scanned it twice since. "


def task(pages, size=0, pay=False):
    return _mark(0, pages, size, pay)


def page(number, pages, size, pay):
    return (_mark(number, pages, size, pay) + _PROSE * (size // len(_PROSE) + 1))[:size]


def answer(pages):
    return f"There were {pages} pages."


def next_move(request):
    """The reply to a request's bytes: text, or a tool's name and arguments."""
    if b'"input_schema"' not in request:
        return "The agent has been reading pages."  # Only a request for a summary offers no tools.
    start = request.rfind(b"[[page ")
    *numbers, pay = _MARK.match(request, start).groups()
    number, pages, size = map(int, numbers)
    if number < pages:
        return "read", {"number": number + 1, "pages": pages, "size": size, "pay": bool(pay)}
    if pay and request.find(b"paid at", start) < 0:
        return "pay", {"cents": 500}
    return answer(pages)


def _mark(number, pages, size, pay):
    return f"[[page {number} of {pages}, {size} bytes{', then pay' if pay else ''}]]"
