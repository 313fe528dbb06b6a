"""Finds a kernel's best config from a few measurements.

`decorator` has `tilewright.autotune`, which runs a `job` for each new key. The job reads the IR of
some configs (`sampling`, `work`), drops those that cannot run (`constraints`), and ranks the others
(`cost_model`). `forecasts` has the best of those predicted from their machine code. Then `search`
proposes configs, `scheduler` compiles them, `timers` measure them, and `store` keeps the results.
`vetting` applies the user's rules where there is no such search.
"""

__all__ = ["context", "decorator", "display", "export", "keywords", "validate"]
