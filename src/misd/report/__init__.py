"""From a folder of results to tables, figures and the report. Nothing is fitted here.

Start at `sections.py`: it lists what each report shows. A function of a `*_tables.py` file turns
`Results` into `Table`s, and one of a `*figures.py` draws a figure. `build.py` calls them and writes
their files, and `page.py` joins them into report.html and report.md.
"""
