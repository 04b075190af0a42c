"""Human-readable command output.

`diff`, `analysis`, `forensics`, `agents` and `runs` build a `model.Report` from a command's results. `terminal`,
`markdown` and `junit` each render that model in one output format.
"""
