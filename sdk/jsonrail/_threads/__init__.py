"""Where threads and event loops meet.

All logic is async, and exists once. Blocking code gets it run on a loop in a background thread, and while it waits,
its own thread runs whatever is the program's own code:

    the caller's thread                     the loop's thread
    client.structured(...)  ── start ──>    the attempt loop, deadlines, sockets
        a validator         <── on_caller ──┤
        a check, a hook     <── on_caller ──┤
    returns                 <── the result ─┘

`_loop_thread` has that loop, and `_caller` the thread that waits. `_waiting` lets any loop wait for another thread.
"""
