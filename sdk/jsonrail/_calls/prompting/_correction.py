"""What a retry tells the model about its last reply."""

from __future__ import annotations

from dataclasses import dataclass

from jsonrail._types._errors import ConstraintIgnored, InvalidOutput, Misquoted, OutputError, Runaway
from jsonrail._types._prompts import Message

# This is enough of a failed reply to show the model its mistake, without doubling the size of a long request.
_QUOTED_CHARACTERS = 4000


@dataclass(frozen=True)
class Correction:
    """A rejected reply, to be shown to the model with its error."""

    reply: str
    error: OutputError
    #: How many of this call's replies have been rejected, this one included.
    rejections: int
    #: The model has looped, or has given the same reply twice.
    stuck: bool
    #: The next reply should be read to its end even if it is wrong, so that one more retry can name all its errors.
    collect_all_errors: bool

    @classmethod
    def after(cls, earlier: Correction | None, reply: str, error: OutputError, *, attempts_left: int) -> Correction:
        """Make the correction for a reply that was itself an answer to `earlier`."""
        if isinstance(error, ConstraintIgnored) and isinstance(error.__cause__, InvalidOutput):
            error = error.__cause__  # The model is told of its own fault, and not of the server's.
        looped = _is_loop(error)
        repeated = earlier is not None and (earlier.stuck or earlier._is_repeated_by(reply))
        return cls(
            # A model that is shown its loop goes on with it.
            reply="" if looped else reply,
            error=error,
            rejections=earlier.rejections + 1 if earlier else 1,
            stuck=looped or repeated,
            # Reading on is worth its tokens only if an attempt is left to use what it finds.
            collect_all_errors=attempts_left > 1,
        )

    @property
    def looped(self) -> bool:
        return _is_loop(self.error)

    @property
    def is_about_a_quote(self) -> bool:
        """Whether the reply had a `Quoted` value that was not found in the source."""
        return isinstance(self.error, Misquoted)

    def _is_repeated_by(self, reply: str) -> bool:
        # The guard stopped this reply at its first error, and may have read the next one to its end.
        return reply.startswith(self.reply) if self.reply else not reply

    def messages(self) -> list[Message]:
        """Return the two turns that end the next request: the rejected reply, and what was wrong with it."""
        instruction = "Write the whole reply again, corrected."
        complaint = self.complaint("That reply", self.error.pointer, instruction)
        # A small model that is shown a value which the source lacks copies it from there, whatever it is told. So such
        # values are taken out of its reply, and are not named where there is a passage to offer. It needs to see the
        # rest of the reply, or it loses values that it had right.
        reply = self.reply
        if isinstance(self.error, Misquoted):
            for start, end, stand_in in sorted(set(self.error.misquotes), reverse=True):
                reply = reply[:start] + stand_in + reply[end:]
            if self.error.alternatives:
                fault = f"These values were not copied exactly from the text. Correct them:\n{self.error.alternatives}"
                complaint = self._with_instruction(fault, instruction)
        # Servers refuse an empty turn, and some templates refuse two user turns in a row.
        return [
            {"role": "assistant", "content": _shortened(reply.strip()) or "(omitted)"},
            {"role": "user", "content": complaint},
        ]

    def complaint(self, subject: str, pointer: str | None, instruction: str) -> str:
        """Tell the model what was rejected, where and why, and what to do about it."""
        where = f" (at {pointer})" if pointer else ""
        return self._with_instruction(f"{subject} was rejected{where}: {self.error.message}", instruction)

    def _with_instruction(self, fault: str, instruction: str) -> str:
        lines = [fault]
        if self.rejections > 1:
            # The count also makes each request differ from the last, to which a model would give the same reply.
            lines.append(f"{self.rejections} of your replies have now been rejected, so change what the error names.")
        lines.append(instruction)
        return "\n".join(lines)


def _is_loop(error: OutputError) -> bool:
    return isinstance(error, Runaway) and error.kind == "repetition"


def _shortened(reply: str) -> str:
    if len(reply) <= _QUOTED_CHARACTERS:
        return reply
    half = _QUOTED_CHARACTERS // 2
    return f"{reply[:half]}[...]{reply[-half:]}"
