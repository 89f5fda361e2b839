"""An unfinished document as the caller's own types. This module imports Pydantic, so it is loaded on use.

Only the containers that are still open are built anew for each view. A member that has ended is validated once, and
is then shared by every view until its container ends too. So the cost is linear in the length of the reply.

In `{"lines": [{"product": "tea", "quantity": 2}, {"product": "ca`, the first line is a validated `Line`. The second,
the list and the order around it are built without validation, and the second line's `quantity` is None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from jsonrail._guard.checking._branches import validate_as_written
from jsonrail._guard.checking._frames import Unfinished
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._partial_types import Form, Place
from jsonrail._outputs._validators import PartType
from jsonrail_schema._for_sdk import BranchChoice

Steps = tuple[str, ...]
#: Gives the union branches that the model wrote within a finished value, which stands at these steps.
Choices = Callable[[Any, Steps], Sequence[BranchChoice]]


class _Progress:
    """What has been made of one open container."""

    def __init__(self, form: Form, members: Any) -> None:
        self.form = form
        self.members = members
        #: How many of the members have been validated, and what came of them.
        self.count = 0
        self.finished = form.container()
        #: One of a list's items was not valid on its own. It and those after it wait for the whole list.
        self.is_stuck = False
        self.inner: dict[Steps, _Progress] = {}
        #: The latest view, and the identities of what it was made of. The view keeps those objects alive.
        self._view: Any = None
        self._made_of: tuple[int, ...] = ()

    def view_with(self, unfinished: dict[Any, Any]) -> Any:
        """Return the container with the views of its unfinished members. It is a new object only if it has changed."""
        made_of = (self.count, *map(id, unfinished.values()))
        if made_of != self._made_of:
            self._view, self._made_of = self.form.build(self.finished, unfinished), made_of
        return self._view


class TypedView:
    """The views of one document."""

    def __init__(self, compiled: JsonOutput, context: Any) -> None:
        self._compiled = compiled
        self._context = context
        self._root: dict[Steps, _Progress] = {}

    def of(self, document: Unfinished | str | None, choices: Choices) -> Any:
        """Return the value so far, or None if nothing can be shown of it yet."""
        assert self._compiled.python_type
        return self._view(document, self._compiled.python_type.place, (), self._root, choices)

    def _view(
        self,
        value: Unfinished | str | None,
        place: Place | None,
        steps: Steps,
        known: dict[Steps, _Progress],
        choices: Choices,
    ) -> Any:
        if place is None or value is None:
            return None
        if isinstance(value, str):
            return value if place.takes_text else None
        form = _only_form(place, value)
        if form is None:
            return None
        progress = known.get(steps)
        if progress is None or progress.members is not value.members or progress.form is not form:
            known.clear()
            progress = known[steps] = _Progress(form, value.members)
        self._catch_up(progress, steps, choices)
        views = {}
        for step, member in () if progress.is_stuck else value.open_members.items():
            view = self._view(member, form.place(step), (*steps, str(step)), progress.inner, choices)
            if view is not None:
                views[step] = view
        return progress.view_with(views)

    def _catch_up(self, progress: _Progress, steps: Steps, choices: Choices) -> None:
        """Validate the members that have ended since the last view."""
        members, start = progress.members, progress.count
        progress.count = len(members)
        is_list = isinstance(members, list)
        for step, member in enumerate(members[start:], start) if is_list else islice(members.items(), start, None):
            if progress.is_stuck:
                return
            progress.is_stuck = is_list
            # A validator further out may mend the member. If none does, the verdict on the whole value raises.
            with suppress(Exception):
                written = choices(member, (*steps, str(step)))
                progress.form.add(progress.finished, partial(self._validate, step, member, written))
                progress.is_stuck = False

    def _validate(self, step: str | int, member: Any, choices: Sequence[BranchChoice], part: PartType) -> Any:
        holder, step = ({step: member}, step) if isinstance(step, str) else ([member], 0)
        if not choices:
            return part.validate(holder, context=self._context)
        choices = [choice._replace(path=(step, *choice.path)) for choice in choices]
        return validate_as_written(self._compiled.branch_types, part, choices, holder, context=self._context)


def _only_form(place: Place, value: Unfinished) -> Form | None:
    """Return what the value is, or None while it may still be any of several classes."""
    forms = [form for form in place.forms if isinstance(value.members, form.container)]
    if len(forms) > 1 and value.live:
        sources = {id(shape.typed.source) for shape in value.live if shape.typed}
        forms = [form for form in forms if id(form.part.schema) in sources]
    if len(forms) > 1 and isinstance(value.members, dict):
        # A class that would ignore a key is not meant if another has a field for it.
        keys = [key for key in (*value.members, *value.open_members) if any(form.declares(str(key)) for form in forms)]
        forms = [form for form in forms if all(form.declares(str(key)) for key in keys)]
    return forms[0] if len(forms) == 1 else None
