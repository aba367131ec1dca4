"""Tables, figures and the report, made from a folder of results and nothing else."""
