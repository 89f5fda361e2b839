"""The ways to run a forward pass over a key-value cache, behind the interface in `_runner`.

`Ragged` is for the CPU, `Paged` is for CUDA, and `Serial` is for the architectures that neither of them can serve.
`Recurrent` adds the states of a hybrid's recurrent layers to `Ragged`.
"""
