"""How the guard's verdicts agree with the public corpora, and how many invalid documents it stops early."""

import json
import time
from collections import Counter

from tests.guard.corpora import DRAFTS, verdicts
from tests.guard.feeding import pieces, run
from tests.support.needs import corpus


def main():
    documents = corpus("valid-json")
    differ = [
        d["name"] for d in documents if run({}, pieces(d["text"], 4), repair=False).value != json.loads(d["text"])
    ]
    print(f"valid-json: {len(documents) - len(differ)} of {len(documents)} agree; not {differ}")
    for name in DRAFTS:
        started = time.process_time()
        found = list(verdicts(name))
        wrong = [verdict for verdict in found if verdict.valid != verdict.expected]
        invalid = [verdict for verdict in found if not verdict.expected]
        early = sum(verdict.early for verdict in invalid)
        print(
            f"{name}: {len(found) - len(wrong):,} of {len(found):,} agree ({1 - len(wrong) / len(found):.2%}); "
            f"{early:,} of {len(invalid):,} invalid stopped early ({early / len(invalid):.1%}); "
            f"{time.process_time() - started:.0f} s of CPU"
        )
        for (title, keyword), count in Counter((verdict.name, verdict.keyword) for verdict in wrong).items():
            print(f"  {count} {f'rejected by {keyword}' if keyword else 'accepted'}: {title}")


if __name__ == "__main__":
    main()
