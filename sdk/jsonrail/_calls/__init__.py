"""One call, from its question to its answer.

Start at `_ask`, which runs the attempt loop in `_loop`. Each attempt is one `_exchange`, with these steps:

1. It waits for its turn at the endpoint (`throttling`).
2. Its `_job` builds a request in one of the `_modes`, with the messages that `prompting` makes.
3. The backend's reply arrives under the `deadlines`, and `judging` passes it through the guard.
4. If that fails, `recovery` decides whether to ask again, in which mode and where.

`_output_job` is the job for a question, and `tools` has the job and the reply for a `Tools` output.
"""
