"""Measurements of distrl against controls and peers. Not part of the package.

The benchmark is made of parts, which `parts.PARTS` names. A part is a module with:

    jobs()        A list of `jobs.Job`. Its function returns rows: dicts whose "table" names their
                  kind, which no other part uses. It runs in an empty working folder, on one thread.
    TABLES        {name: function(results)}. The function returns a DataFrame of text that says how
                  many runs it rests on. It fills `<!-- table: name -->` in the docs.
    GOALS         Optional: {(what is measured, the goal): function(results)}. The function returns
                  the figure as text, the number of runs, and whether the goal is met.
    quick_jobs()  Optional: its jobs on the tuning targets, for `--quick`.
    PACKAGES      Optional: what its figures depend on in distrl, beside `cache.METHODS`.

`results("kind", column=value)` is a DataFrame of the present code's rows. If there are none it
raises `Unmeasured`, and the table says so. A job names the library's entries that it needs, which
are those of `sources.MAIN` and `sources.SIDE`. `small.py` is a short example.

To run one job from a script, find it by its `key` in `parts.all_jobs()`, and call its `run()`.
"""
