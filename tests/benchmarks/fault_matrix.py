"""The fault matrix, beside openai, instructor and pydantic-ai. Fails if jsonrail gets a case wrong."""

import asyncio
import logging
import sys
import time
from collections import Counter

from jsonrail import Timeouts
from jsonrail.testing import ScriptedServer
from tests.benchmarks.contenders import PEERS, jsonrail, print_table, setting
from tests.support.faults import FAULTS, GOOD, PROMPT, Note

TIMEOUTS = Timeouts(first_token=2, between_tokens=2, reasoning=2, total=5)
HANG_SECONDS = 8
CONTENDERS = {"jsonrail": jsonrail, **PEERS}
KINDS = ("right value", "error", "error, where there was a value", "hang", "wrong value")


async def run(contender, fault):
    """What came of one call, how long it took, and how many tokens the server had sent by then."""
    with ScriptedServer(GOOD, fault.reply, dialect=fault.dialect) as server:
        async with contender(server.base_url, TIMEOUTS, fault.dialect) as call:
            await call(PROMPT, Note)  # Imports and caches stay off the clock.
            started = time.monotonic()
            try:
                async with asyncio.timeout(HANG_SECONDS) as patience:
                    outcome = await call(PROMPT, Note)
            except Exception as error:
                outcome = None if patience.expired() else error
            return outcome, time.monotonic() - started, server.requests[-1].sent


def kind_of(outcome, fault):
    if outcome is None:
        return "hang"
    if isinstance(outcome, Exception):
        return "error, where there was a value" if isinstance(fault.right, Note) else "error"
    return "right value" if outcome == fault.right else "wrong value"


def main():
    logging.disable()
    rows, totals, failed = [], {name: Counter() for name in CONTENDERS}, []
    for fault in (fault for fault in FAULTS if fault.openai_style):
        rows.append([fault.name])
        for name, contender in CONTENDERS.items():
            outcome, seconds, sent = asyncio.run(run(contender, fault))
            kind = kind_of(outcome, fault)
            totals[name][kind] += 1
            cell = {"right value": "value", "hang": "**hang**", "wrong value": "**wrong value**"}.get(kind)
            cell = cell or f"`{type(outcome).__name__}`"
            if kind != "hang" and fault.stops_within:
                cell += f", {sent:,} tokens"
            elif kind != "hang" and seconds > 1.5:
                cell += f", {seconds:.0f} s"
            rows[-1].append(cell)
            right = outcome == fault.right or (kind == "error" and isinstance(outcome, fault.right))
            if contender is jsonrail and not right:
                failed.append(fault.name)
    print(setting(PEERS), "\n")
    print_table(["Client", *map(str.capitalize, KINDS)], [[n, *(totals[n][k] for k in KINDS)] for n in CONTENDERS])
    print_table(["The server sends", *CONTENDERS], rows)
    sys.exit(f"jsonrail got these wrong: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
